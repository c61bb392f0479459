//! `max_concurrent`, and the queue before it.

use futures_util::future::join_all;

use crate::lab::{Gate, Lab, get, ok, request};
use crate::outages::support::{echo, expect_shed, store_stale};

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
async fn stale_copies_and_hits_go_out_at_once_and_the_rest_wait_their_turn() {
    let lab = lab().await;
    let node = lab.first();
    store_stale(&lab, "/stale").await;
    lab.origin.on("/fresh", echo);
    node.get("/fresh").await.expect_stored();
    let gate = lab.origin.hold("/*", echo);
    let misses: Vec<_> = (0..200).map(|number| node.spawn_get(&format!("/{number}"))).collect();
    node.until_metric(QUEUED, 199).await;
    node.get("/fresh").await.expect_hit();
    node.get("/stale").await.expect_body("stale").expect_says("detail=stale-if-error");

    gate.open();
    for response in join_all(misses).await {
        response.expect_stored();
    }
    node.get("/stale").await.expect_body("/stale");
    assert_eq!(node.metric(QUEUED).await, 0);
}

#[tokio::test]
async fn a_request_whose_turn_does_not_come_in_time_gets_503() {
    let lab = lab().await;
    lab.first().reload("upstreams.origin.queue_timeout = '100ms'").await.expect_status(200);
    let gate = lab.origin.hold("/*", echo);
    let _holder = lab.first().spawn_get("/slow");
    gate.reached().await;
    expect_shed(&lab.first().get("/read").await, "origin-busy");
    expect_shed(&lab.first().send(request("PUT", "/write")).await, "origin-busy");
    lab.origin.expect_calls(1);
}

#[tokio::test]
async fn reads_and_writes_take_turns_whichever_came_first() {
    for (many, one) in [("GET", "PUT"), ("PUT", "GET")] {
        let lab = lab().await;
        let (node, gate) = (lab.first(), lab.origin.hold("/*", echo));
        let mut all: Vec<_> =
            (0..20).map(|n| node.spawn(request(many, &format!("/{n}")))).collect();
        node.until_metric(QUEUED, 19).await;
        all.push(node.spawn(request(one, "/late")));
        node.until_metric(QUEUED, 20).await;
        gate.open();
        join_all(all).await;
        assert_eq!(lab.origin.calls()[2].method, one);
    }
}

#[tokio::test]
async fn a_fetch_begins_when_its_turn_has_come() {
    let lab = lab().await;
    let gate = lab.origin.hold("/*", echo);
    let _holder = lab.first().spawn_get("/slow");
    gate.reached().await;
    let queued = lab.first().spawn_get("/queued");
    lab.first().until_metric(QUEUED, 1).await;
    // This purge comes before the fetch, so it must not cover it.
    lab.first().purge(serde_json::json!({ "urls": ["/queued"] })).await.expect_status(200);
    gate.open();
    queued.await.expect_stored();
    lab.first().get("/queued").await.expect_hit();
}

#[tokio::test]
async fn write_through_needs_only_one_slot_at_a_time() {
    let lab = lab().await;
    let node = lab.first();
    node.reload("routes = [{ path = '/{id}', write_through = true }]").await.expect_status(200);
    lab.origin.on("/small", echo);
    node.send(request("PUT", "/small")).await.expect_body("/small");
    node.get("/small").await.expect_hit();

    lab.origin.on("/large", ok([b'x'; 100_000]).max_age(60));
    node.send(request("PUT", "/large")).await.expect_body([b'x'; 100_000]);
    assert_eq!(node.metric("herdgate_origin_shed_total").await, 0);
}

#[tokio::test]
async fn a_read_that_was_queued_before_a_429_keeps_to_its_retry_after() {
    let lab =
        Lab::builder().without_redis().config("upstreams.origin.max_concurrent = 1").start().await;
    lab.origin.on("/a", ok("soup").cache_control("no-store"));
    lab.first().get("/a").await.expect_not_stored("no-store");
    let gate = lab.origin.hold("/a", crate::lab::status(429).header("Retry-After", "60"));
    let herd = lab.spawn_herd(10, &crate::lab::get("/a"));
    lab.first().until_metric(r#"herdgate_origin_queued{upstream="origin"}"#, 9).await;
    gate.open();
    for client in herd {
        client.await.expect_status(429);
    }
    // The slot is free a moment before the pause is known.
    assert!(lab.origin.calls().len() <= 3);
}
