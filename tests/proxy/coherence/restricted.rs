//! Servers that refuse `INFO`, `WAIT` or channels, as managed ones may.

use serde_json::json;

use crate::lab::{Lab, Redis, Topology};
use crate::outages::support::{expect_herd_costs, expect_one_cache, until_logged};

async fn refusing(rights: &str, topology: Topology) -> Lab {
    let mut lab = Lab::builder().nodes(0).topology(topology).start().await;
    let () = lab.redis().query("ACL", &["SETUSER", "default", rights]).await;
    for _ in 0..2 {
        lab.add_node("").await;
    }
    lab
}

#[test]
fn no_script_calls_info() {
    for folder in ["src/redis/lua", "src/protocol"] {
        let files = std::fs::read_dir(format!("{}/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let scripts = files.map(|file| file.unwrap().path());
        let scripts: Vec<_> =
            scripts.filter(|path| path.extension() == Some("lua".as_ref())).collect();
        assert!(!scripts.is_empty(), "{folder}");
        for script in scripts {
            assert!(!std::fs::read_to_string(&script).unwrap().contains("'INFO'"), "{script:?}");
        }
    }
}

#[tokio::test]
async fn each_refusal_leaves_one_cache_and_is_reported_once() {
    for (rights, warning) in
        [("-info", "refuses INFO"), ("-wait", "refuses WAIT"), ("resetchannels", "no subscription")]
    {
        let lab = refusing(rights, Topology::Standalone).await;
        expect_one_cache(&lab, "/menu").await;
        lab.first().until_warned(warning).await;
        until_logged(lab.first(), "WARN", 1).await;
        assert!(lab.first().command(&["status"]).await.contains(warning));
    }
}

#[tokio::test]
async fn a_promotion_is_noticed_without_either_info_or_wait() {
    for rights in ["-info", "-wait"] {
        let mut lab = refusing(rights, Topology::Replicated).await;
        lab.redis().until_replica_is_required().await;
        lab.deployment().fail_over().await;
        lab.first().until_warned("may have been promoted").await;
        lab.first().purge(json!({ "all": true })).await.expect_status(202);
    }
}

#[tokio::test]
async fn a_restart_from_a_snapshot_is_noticed_without_info() {
    let mut lab = Lab::builder().nodes(0).start().await;
    *lab.redis_mut() = Redis::start_with(|| "rename-command INFO \"\"".into(), None).await;
    lab.add_node("").await;
    lab.warm_then_change("/menu", "old", "new").await;
    let snapshot = lab.redis().snapshot().await;
    lab.first().purge_until_confirmed("/menu").await;
    lab.nodes.clear();

    lab.redis_mut().restart_from(Some(&snapshot)).await;
    lab.add_node("").await;
    lab.first().get("/menu").await.expect_body("new");
}

#[tokio::test]
async fn without_the_log_instances_fetch_side_by_side_as_with_no_redis() {
    let lab = refusing("-xadd", Topology::Standalone).await;
    for node in &lab.nodes {
        node.until_status("degraded").await;
    }
    expect_herd_costs(&lab, "/menu", 2).await;
    lab.first().purge(json!({ "all": true })).await.expect_status(202);
}

#[tokio::test]
async fn without_info_another_fleet_does_not_hide_a_restart() {
    let mut lab = Lab::builder().nodes(0).start().await;
    *lab.redis_mut() = Redis::start_with(|| "rename-command INFO \"\"".into(), None).await;
    lab.add_node("").await;
    lab.warm_then_change("/menu", "old", "new").await;
    let snapshot = lab.redis().snapshot().await;
    lab.first().purge_until_confirmed("/menu").await;
    lab.nodes.clear();

    lab.redis_mut().restart_from(Some(&snapshot)).await;
    lab.add_node("redis.namespace = 'other'").await;
    lab.add_node(&format!("redis.url = 'redis://{}/1'", lab.redis().address())).await;
    lab.add_node("").await;
    lab.last().get("/menu").await.expect_body("new");
}
