//! More data than there is room for in Redis.

use futures_util::{StreamExt, stream};
use serde_json::json;

use super::support::{expect_one_cache, until_logged};
use crate::lab::{Call, Lab, ok, until};

const MIB: usize = 1 << 20;

#[tokio::test]
async fn every_eviction_policy_leaves_requests_and_purges_working() {
    // A short membership, because an evicted list confirms nothing for two heartbeats.
    let lab = Lab::builder().nodes(2).config("redis.member_ttl = '1800ms'").start_ready().await;
    let (redis, body) = (lab.redis(), |path: &str| format!("{path}{}", " ".repeat(32 << 10)));
    lab.origin.on("/*", move |call: &Call| ok(body(call.path())).max_age(600));
    let policies = "noeviction allkeys-lru allkeys-lfu allkeys-random \
                    volatile-lru volatile-lfu volatile-random volatile-ttl";
    for policy in policies.split(' ') {
        println!("{policy}");
        let (kept, evicted) = (format!("/{policy}"), redis.info("evicted_keys").await);
        lab.warm_then_change(&kept, "old", "new").await;
        let limit = redis.info("used_memory").await + MIB / 4;
        let () =
            redis.query("CONFIG", ("SET", "maxmemory-policy", policy, "maxmemory", limit)).await;
        for path in (0..30).map(|number| format!("/{policy}/{number}")) {
            lab.expect_everywhere(&path, &body(&path)).await;
        }
        assert_eq!(redis.info("evicted_keys").await > evicted, policy != "noeviction");
        lab.first().purge(json!({ "urls": [kept] })).await.expect_status(200);
        lab.expect_everywhere(&kept, "new").await;
        let () = redis.query("CONFIG", ("SET", "maxmemory", 0)).await;
    }
    until_logged(lab.first(), "Redis is full", 1).await;
    expect_one_cache(&lab, "/after").await;
}

#[tokio::test]
async fn waves_of_short_lived_urls_under_one_tag_leave_nothing_behind() {
    let route = "ttl = '1s'\nstale_if_error = '0s'\ntags = ['shared']";
    let lab = Lab::builder().catch_all(route).start_ready().await;
    let (node, redis) = (lab.first(), lab.redis());
    lab.origin.on("/*", ok("soup"));
    let keys = async || redis.query::<usize>("DBSIZE", None::<u8>).await;
    let own_keys = keys().await;
    for wave in 0..2 {
        let fill = async |number| _ = node.get(&format!("/{wave}/{number}")).await.expect_stored();
        stream::iter(0..500).for_each_concurrent(16, fill).await;
        node.purge(json!({ "tags": ["shared"] })).await.expect_status(200);
        until("Redis to drain", async || keys().await <= own_keys).await;
        node.until_metric("herdgate_memory_bytes", 0).await;
    }
    let commands: String = redis.query("INFO", "commandstats").await;
    assert!(!commands.contains("cmdstat_scan") && !commands.contains("cmdstat_keys"), "{commands}");
}
