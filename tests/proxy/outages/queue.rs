//! `max_concurrent`.

use futures_util::future::join_all;

use super::support::{echo, expect_shed, store_stale};
use crate::lab::{Gate, Lab, get, ok, until};

const QUEUED: &str = "herdgate_origin_queued";

async fn lab() -> Lab {
    Lab::builder().without_redis().config("upstreams.origin.max_concurrent = 1").start().await
}

#[tokio::test]
async fn a_request_queues_until_the_body_before_it_has_ended() {
    let (lab, gate) = (lab().await, Gate::default());
    lab.origin.on("/first", ok("so").max_age(60).wait_at(&gate).body("up"));
    lab.origin.on("/second", echo);
    let first = lab.first().open(get("/first")).await;
    let second = lab.first().spawn_get("/second");
    lab.first().until_metric(QUEUED, 1).await;
    lab.origin.expect_calls(1);
    gate.open();
    first.finish().await.expect_body("soup");
    second.await.expect_body("/second");
}

#[tokio::test]
async fn the_excess_gets_stale_or_503_from_a_bounded_queue_and_hits_go_on() {
    let lab = lab().await;
    let node = lab.first();
    store_stale(&lab, "/stale").await;
    lab.origin.on("/fresh", echo);
    node.get("/fresh").await.expect_stored();
    let gate = lab.origin.hold("/*", echo);
    let holder = node.spawn_get("/slow");
    gate.reached().await;

    let stale = node.spawn_get("/stale");
    let excess: Vec<_> = (0..100).map(|number| node.spawn_get(&format!("/{number}"))).collect();
    until("one to be shed", async || excess.iter().any(|one| one.is_answered())).await;
    assert!(node.metric(QUEUED).await <= 64);
    node.get("/fresh").await.expect_hit();
    stale.await.expect_body("stale").expect_says("detail=stale-if-error");
    join_all(excess).await.iter().for_each(|response| expect_shed(response, "origin-busy"));
    lab.origin.expect_calls(3);

    gate.open();
    holder.await.expect_body("/slow");
    node.get("/0").await.expect_stored();
    assert_eq!(node.metric(QUEUED).await, 0);
}
