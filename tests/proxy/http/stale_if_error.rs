//! An expired entry stands in for a failing origin (RFC 5861, section 4).

use futures_util::future::join_all;
use serde_json::json;

use super::support::{alone, calls_to, expect_stale, expiring, until_expired};
use crate::lab::{ClosedPort, Gate, Lab, get, ok, raw, reset, status};

const RULE: &str = "stale-if-error";
const WINDOW: &str = "stale-if-error=600";

#[tokio::test]
async fn every_kind_of_failure_gives_the_stale_entry_and_never_replaces_it() {
    let mut lab = Lab::builder().config("upstreams.origin.timeout = '2s'").start().await;
    let failures = [
        ("/500", status(500)),
        ("/502", status(502)),
        ("/503", status(503).max_age(60)),
        ("/504", status(504)),
        ("/reset", reset()),
        ("/garbage", raw("this is not HTTP\r\n\r\n")),
        ("/cut", ok("sal").max_age(60).cut()),
        ("/cut-chunks", ok("sal").max_age(60).chunked().cut()),
    ];
    lab.origin.on("/*", expiring("soup", WINDOW));
    for path in failures.iter().map(|(path, _)| path).chain(&["/silent"]) {
        lab.first().get(path).await.expect_stored();
    }
    until_expired(&lab).await;

    lab.origin.hold("/silent", ok("late"));
    expect_stale(&lab.first().get("/silent").await, "soup", RULE);
    lab.origin.on("/healthy", ok(""));
    for (path, failure) in &failures {
        println!("{path}");
        // Failures in a row would open the breaker.
        lab.first().get("/healthy").await.expect_status(200);
        lab.origin.on(path, failure.clone());
        expect_stale(&lab.first().get(path).await, "soup", RULE);
    }
    lab.until_idle().await;

    // This one has only what Redis kept, and its connections are refused.
    let closed = ClosedPort::reserve();
    lab.add_node(&format!("upstreams.origin.url = 'http://{}'", closed.address())).await;
    for (path, _) in &failures {
        expect_stale(&lab.last().get(path).await, "soup", RULE);
    }
}

#[tokio::test]
async fn a_body_that_fails_well_after_its_head_gives_the_stale_entry_too() {
    let lab =
        Lab::builder().without_redis().config("upstreams.origin.timeout = '1s'").start().await;
    lab.origin.on("/menu", expiring("soup", WINDOW));
    lab.first().get("/menu").await.expect_stored();
    until_expired(&lab).await;
    lab.origin.on("/menu", ok("sal").wait_at(&Gate::default()).body("ad").max_age(60));
    expect_stale(&lab.first().get("/menu").await, "soup", RULE);
}

#[tokio::test]
async fn all_waiters_on_all_instances_get_the_stale_entry_until_the_origin_recovers() {
    let lab = Lab::with_nodes(2).await;
    lab.origin.on("/menu", expiring("soup", WINDOW));
    lab.first().get("/menu").await.expect_stored();
    until_expired(&lab).await;

    let gate = lab.origin.hold("/menu", status(503));
    let herd = lab.spawn_herd(5, &get("/menu"));
    lab.until_herd_waits(5).await;
    gate.open();
    for response in join_all(herd).await {
        expect_stale(&response, "soup", RULE);
    }
    assert_eq!(calls_to(&lab, "/menu").len(), 2);

    lab.origin.on("/menu", ok("salad").max_age(60));
    for node in &lab.nodes {
        node.get_until("/menu", |got| got.text() != "soup").await.expect_body("salad");
    }
}

#[tokio::test]
async fn the_origins_directives_win_over_the_default_window() {
    let lab = alone("").await;
    let cases = [
        ("", 200),
        ("must-revalidate", 500),
        ("proxy-revalidate", 500),
        ("s-maxage=60", 500),
        ("s-maxage=60, stale-if-error=600", 200),
        ("must-revalidate, stale-if-error=600", 500),
        ("no-cache, stale-if-error=600", 500),
        ("stale-if-error=0", 500),
        ("stale-if-error=1", 500),
    ];
    for (index, (directives, _)) in cases.iter().enumerate() {
        lab.origin.on("/*", expiring("soup", directives).header("ETag", "\"v1\""));
        lab.first().get(&format!("/{index}")).await.expect_body("soup");
    }
    // The second wait takes the shortest window past its end.
    until_expired(&lab).await;
    until_expired(&lab).await;

    lab.origin.on("/*", status(500));
    for (index, (directives, code)) in cases.into_iter().enumerate() {
        assert_eq!(lab.first().get(&format!("/{index}")).await.status(), code, "{directives}");
    }
}

#[tokio::test]
async fn a_route_can_close_the_window_but_not_the_origins() {
    let lab = alone("stale_if_error = '0s'").await;
    for (path, directives) in [("/silent", ""), ("/stated", WINDOW)] {
        lab.origin.on(path, expiring("soup", directives));
        lab.first().get(path).await.expect_stored();
    }
    until_expired(&lab).await;
    lab.origin.on("/*", reset());
    lab.first().get("/silent").await.expect_problem(502);
    expect_stale(&lab.first().get("/stated").await, "soup", RULE);
}

#[tokio::test]
async fn only_a_failure_brings_back_an_entry_and_never_one_that_was_hard_purged() {
    let lab = alone("").await;
    for (path, soft, answer, expected) in [
        ("/soft", true, 500, 200),
        ("/hard", false, 500, 500),
        ("/gone", true, 404, 404),
        ("/forbidden", true, 403, 403),
    ] {
        lab.origin.on(path, ok("soup").max_age(600).cache_control(WINDOW));
        lab.first().get(path).await.expect_stored();
        lab.first().purge(json!({ "urls": [path], "soft": soft })).await.expect_status(200);
        lab.origin.on(path, status(answer));
        assert_eq!(lab.first().get(path).await.status(), expected, "{path}");
    }
}
