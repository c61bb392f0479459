//! However many clients ask however many instances, the origin sees one request.

use std::time::Duration;

use futures_util::future::join_all;

use crate::lab::{Call, Lab, get, ok, until};

#[tokio::test]
async fn a_second_instance_waits_for_the_fetch_of_the_first() {
    let lab = Lab::with_nodes(2).await;
    let gate = lab.origin.hold("/menu", ok("soup").max_age(60));
    let first = lab.nodes[0].spawn_get("/menu");
    gate.reached().await;
    let second = lab.nodes[1].spawn_get("/menu");
    lab.nodes[1].until_remote_waits(1).await;
    gate.open();
    first.await.expect_body("soup").expect_says("fwd=uri-miss").expect_stored();
    second.await.expect_body("soup").expect_collapsed();
    lab.origin.expect_calls(1);
}

#[tokio::test]
async fn three_hundred_clients_of_three_instances_share_a_fetch_that_outlasts_its_lock() {
    let lab = Lab::builder().nodes(3).config("redis.lease_ttl = '1s'").start().await;
    let gate = lab.origin.hold("/menu", ok("soup").max_age(60));
    let herd = lab.spawn_herd(100, &get("/menu"));
    lab.until_herd_waits(100).await;
    // Three renewals make one lock.
    until("nine renewals", async || {
        lab.total(r#"herdgate_leases_total{event="renewed"}"#).await >= 9
    })
    .await;
    gate.open();

    let responses = join_all(herd).await;
    for response in &responses {
        response.expect_body("soup");
    }
    assert_eq!(responses.iter().filter(|response| response.says("collapsed")).count(), 299);
    lab.origin.expect_calls(1);
    assert_eq!(lab.total(r#"herdgate_leases_total{event="won"}"#).await, 1);
    assert_eq!(lab.total("herdgate_requests_total").await, 300);
}

#[tokio::test]
async fn the_fetch_goes_on_when_the_client_that_started_it_leaves() {
    let lab = Lab::with_nodes(2).await;
    let gate = lab.origin.hold("/menu", ok("soup").max_age(60));
    let first = lab.nodes[0].spawn_get("/menu");
    gate.reached().await;
    first.disconnect().await;
    lab.nodes[0].until_waiting(0).await;
    let herd = lab.spawn_herd(5, &get("/menu"));
    lab.until_herd_waits(5).await;
    gate.open();

    for response in join_all(herd).await {
        response.expect_body("soup").expect_collapsed();
    }
    lab.origin.expect_calls(1);
    lab.until_idle().await;
}

#[tokio::test]
async fn a_fetch_that_nobody_waits_for_any_more_is_still_stored() {
    let lab = Lab::with_nodes(2).await;
    let gate = lab.origin.hold("/menu", ok("soup").max_age(60));
    let only = lab.nodes[0].spawn_get("/menu");
    gate.reached().await;
    only.disconnect().await;
    lab.nodes[0].until_waiting(0).await;
    gate.open();
    lab.until_idle().await;

    lab.nodes[1].get("/menu").await.expect_body("soup").expect_hit_in("l2");
    lab.origin.expect_calls(1);
}

#[tokio::test]
async fn a_slow_redis_link_costs_no_extra_fetch() {
    const KEYS: u64 = 200;
    let lab = Lab::builder().nodes(2).relayed().start().await;
    lab.origin.on("/items/*", |call: &Call| ok(call.path()).max_age(60));
    lab.nodes[1].link().delay(Duration::from_millis(100));

    // The offsets order nothing: they land the slow node's look-up at every stage of the other's fill.
    let race = async |key| {
        let path = format!("/items/{key}");
        let slow = lab.nodes[1].spawn_get(&path);
        tokio::time::sleep(Duration::from_millis(key)).await;
        lab.nodes[0].get(&path).await.expect_body(&path);
        slow.await.expect_body(&path);
    };
    join_all((0..KEYS).map(race)).await;
    lab.origin.expect_calls(KEYS as usize);
}

#[tokio::test]
async fn reloading_browsers_do_not_reach_the_origin() {
    let lab = Lab::with_nodes(2).await;
    lab.origin.on("/menu", ok("soup").max_age(60));
    lab.nodes[0].get("/menu").await.expect_stored();

    let reload = get("/menu").header("Cache-Control", "no-cache").header("Pragma", "no-cache");
    for response in join_all(lab.spawn_herd(50, &reload)).await {
        response.expect_body("soup");
    }
    lab.origin.expect_calls(1);
}

#[tokio::test]
async fn a_conditional_or_partial_request_leads_a_plain_fetch() {
    let lab = Lab::with_nodes(1).await;
    let node = &lab.nodes[0];
    for (name, value) in [("If-None-Match", "\"v1\""), ("Range", "bytes=0-1")] {
        let path = format!("/{name}");
        let gate = lab.origin.hold(&path, ok("soup").max_age(60).header("ETag", "\"v1\""));
        let leader = node.spawn(get(&path).header(name, value));
        gate.reached().await;
        let plain = node.spawn_get(&path);
        node.until_waiting(2).await;
        gate.open();

        leader.await;
        plain.await.expect_body("soup").expect_collapsed();
        assert_eq!(lab.origin.last_call().header(name), None);
    }
    lab.origin.expect_calls(2);
}
