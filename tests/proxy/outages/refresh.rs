//! Hot keys are renewed before they expire, once for the fleet.

use serde_json::json;

use super::support::{calls_to, echo, until_logged};
use crate::lab::{Call, Lab, get, numbered, ok, status, until};

/// The lab's clients send this `Host`.
const KEEP_WARM: &str = "keep_warm = ['http://api.test/menu']";

/// Of [`numbered`]'s ten minutes, so an entry is due after 60 ms and never expires.
const ALMOST_AT_ONCE: &str = "refresh_ahead = 0.9999";

/// Starts the nodes once the origin has its script.
async fn start(lab: &mut Lab, nodes: usize) {
    for _ in 0..nodes {
        lab.add_node("").await;
    }
    lab.until_ready().await;
}

/// Holds each refresh at the origin until every node wants it, and calls `meanwhile` as it waits.
async fn expect_twenty_single_refreshes(lab: &Lab, meanwhile: impl AsyncFn()) {
    let mut gate = lab.origin.hold("/menu", numbered);
    let mut calls = None;
    for _ in 0..20 {
        until("all nodes to want a refresh", async || {
            meanwhile().await;
            gate.is_reached() && lab.total("herdgate_remote_waits").await == lab.nodes.len() - 1
        })
        .await;
        for node in &lab.nodes {
            node.get("/menu").await.expect_hit_in("l1");
        }
        let now = calls_to(lab, "/menu");
        assert!(calls.replace(now).is_none_or(|before| now == before + 1));
        std::mem::replace(&mut gate, lab.origin.hold("/menu", numbered)).open();
    }
}

#[tokio::test]
async fn refresh_ahead_makes_no_client_wait_and_fetches_once_for_the_fleet() {
    let lab = Lab::builder().nodes(3).catch_all(ALMOST_AT_ONCE).start().await;
    lab.origin.on("/menu", numbered);
    let hit_everywhere = async || {
        for node in &lab.nodes {
            node.get("/menu").await.expect_hit();
        }
    };
    lab.first().get("/menu").await.expect_stored();
    expect_twenty_single_refreshes(&lab, hit_everywhere).await;
}

#[tokio::test]
async fn keep_warm_does_so_without_traffic() {
    let route = format!("{ALMOST_AT_ONCE}\n{KEEP_WARM}");
    let mut lab = Lab::builder().nodes(0).catch_all(&route).start().await;
    lab.origin.on("/menu", numbered);
    start(&mut lab, 3).await;
    expect_twenty_single_refreshes(&lab, async || ()).await;
}

#[tokio::test]
async fn a_refresh_takes_a_newer_entry_from_redis_and_fetches_nothing() {
    let lab = Lab::builder().nodes(2).catch_all("refresh_ahead = 0.99").start().await;
    // Due after 600 ms, and its successor only after an hour.
    lab.origin.on("/menu", ok("v1").max_age(60));
    lab.expect_everywhere("/menu", "v1").await;
    lab.origin.on("/menu", ok("v2").max_age(360_000));
    lab.first().get_until("/menu", |got| got.expect_hit().text() == "v2").await;
    let calls = calls_to(&lab, "/menu");
    lab.last().get_until("/menu", |got| got.expect_hit().text() == "v2").await;
    lab.origin.expect_calls(calls);
}

#[tokio::test]
async fn keep_warm_fetches_at_the_start_and_after_a_purge_for_the_plain_variant() {
    let mut lab = Lab::builder().nodes(0).catch_all(KEEP_WARM).start().await;
    lab.origin.on("/menu", |call: &Call| numbered(call).header("Vary", "Accept"));
    start(&mut lab, 2).await;
    for fetch in 1..=2 {
        until("a fetch", async || calls_to(&lab, "/menu") == fetch).await;
        lab.until_idle().await;
        for node in &lab.nodes {
            let response = node.send(get("/menu").header("Accept", "*/*")).await;
            response.expect_body(fetch.to_string()).expect_hit();
        }
        lab.first().purge(json!({ "urls": ["/menu"] })).await.expect_confirmed_by(2);
    }
}

#[tokio::test]
async fn keep_warm_says_once_why_it_backs_off_and_recovers() {
    let mut lab = Lab::builder().without_redis().nodes(0).catch_all(KEEP_WARM).start().await;
    lab.origin.on("/menu", |call: &Call| if call.number <= 2 { status(503) } else { echo(call) });
    start(&mut lab, 1).await;
    until_logged(lab.first(), "keep_warm works again", 1).await;
    until_logged(lab.first(), "backing off", 1).await;
    lab.first().get("/menu").await.expect_hit();
    lab.origin.expect_calls(3);
}

#[tokio::test]
async fn a_long_keep_warm_list_leaves_room_for_clients() {
    let urls: Vec<_> = (0..100).map(|number| format!("http://api.test/warm/{number}")).collect();
    let lab = Lab::builder().without_redis().nodes(0).config("upstreams.origin.max_concurrent = 4");
    let mut lab = lab.catch_all(&format!("keep_warm = {urls:?}")).start().await;
    lab.origin.on("/menu", echo);
    let gate = lab.origin.hold("/warm/*", echo);
    start(&mut lab, 1).await;
    gate.reached_by(2).await;
    lab.first().get("/menu").await.expect_stored();
    gate.open();
    gate.reached_by(urls.len()).await;
    assert_eq!(lab.first().metric("herdgate_origin_shed_total").await, 0);
}
