//! Sentinels that are frozen, gone or behind, and an instance that is.

use futures_util::future::join_all;
use serde_json::json;

use super::support::{expect_one_cache, until_logged};
use crate::lab::{Lab, MEMBERS, Redis, Topology, until};

#[tokio::test]
async fn one_sentinel_is_enough_to_start_and_none_to_go_on() {
    let lab = Lab::builder().topology(Topology::Sentinel).config("redis.timeout = '1s'");
    let (mut lab, frozen) = (lab.start().await, Redis::start().await);
    frozen.pause();
    let sentinels = [frozen.address(), lab.deployment().other().address()];
    lab.add_node(&format!("redis.sentinels = {:?}", sentinels.map(|at| format!("redis://{at}"))))
        .await;
    expect_one_cache(&lab, "/before").await;
    lab.deployment().other.take();
    // Longer than their last word counts for.
    let renewed = async || {
        lab.redis().query::<Vec<(String, u64)>>("ZRANGE", (MEMBERS, 0, 0, "WITHSCORES")).await[0].1
    };
    let before = renewed().await;
    until("two seconds of heartbeats", async || renewed().await > before + 2000).await;
    expect_one_cache(&lab, "/after").await;
}

#[tokio::test]
async fn a_sentinel_that_missed_a_failover_leads_no_one_back() {
    let mut lab = Lab::builder().nodes(0).topology(Topology::Sentinel).start().await;
    lab.deployment().fail_over().await;
    let lagging = lab.deployment().lagging_sentinel().await;
    let sentinels = [lagging.address(), lab.deployment().other().address()];
    lab.add_node(&format!("redis.sentinels = {:?}", sentinels.map(|at| format!("redis://{at}"))))
        .await;
    expect_one_cache(&lab, "/before").await;

    lab.deployment().other.take();
    // Each question is two commands, and each look of ours is one.
    let mut enough = lagging.info("total_commands_processed").await + 6;
    until("the node to have asked it alone", async || {
        enough += 1;
        lagging.info("total_commands_processed").await >= enough
    })
    .await;
    until_logged(lab.first(), "Redis is connected", 1).await;
}

#[tokio::test]
async fn an_instance_that_slept_through_a_failover_does_not_believe_the_old_primary() {
    let lab = Lab::builder().nodes(2).topology(Topology::Sentinel);
    let mut lab = lab.config("redis.member_ttl = '1800ms'").start_ready().await;
    lab.warm_then_change("/menu", "old", "new").await;
    lab.last().pause();
    lab.deployment().fail_over().await;
    until_logged(lab.first(), "new purge log", 1).await;
    lab.first().purge(json!({ "urls": ["/menu"] })).await.expect_confirmed_by(1);

    let reads: Vec<_> = (0..10).map(|_| lab.last().spawn_get("/menu")).collect();
    // One more round trip, after which they are waiting for it to wake.
    lab.first().get("/menu").await.expect_body("new");
    lab.last().resume();
    for response in join_all(reads).await {
        response.expect_new_or_degraded();
    }
}
