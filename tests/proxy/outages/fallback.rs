//! The order of resort: stale, the fallback, an error.

use futures_util::future::join_all;

use super::support::{echo, store_stale};
use crate::lab::{Lab, Response, get, request, reset, status};

const ROUTE: &str = "ttl = '10m'\nfallback = { status = 200, body = '[]' }";

#[track_caller]
fn expect_fallback(response: &Response) {
    response.expect_body("[]").expect_not_stored("fallback");
    response.expect_header("Cache-Control", "no-store");
    response.expect_header("Content-Type", "application/json");
}

#[tokio::test]
async fn it_answers_a_failed_read_that_has_nothing_stale() {
    let breaker = "upstreams.origin.breaker = { failures = 4, cooldown = '10m' }";
    let lab = Lab::builder().without_redis().config(breaker).catch_all(ROUTE).start().await;
    let node = lab.first();
    store_stale(&lab, "/warm").await;
    lab.origin.on("/missing", status(404));
    node.get("/missing").await.expect_status(404);
    for failure in [status(500), reset(), status(503)] {
        lab.origin.on("/*", failure);
        node.get("/warm").await.expect_body("stale");
        expect_fallback(&node.get("/cold").await);
    }

    assert_eq!(node.metric("herdgate_breaker_open").await, 1);
    expect_fallback(&node.get("/cold").await);
    expect_fallback(&node.send(get("/cold").header("Authorization", "Bearer ann")).await);
    node.send(request("HEAD", "/cold")).await.expect_body("").expect_says("detail=fallback");
    node.send(request("POST", "/cold")).await.expect_problem(503);
}

#[tokio::test]
async fn all_waiters_get_it_and_it_is_never_stored() {
    let lab = Lab::builder().nodes(2).catch_all(ROUTE).start().await;
    let gate = lab.origin.hold("/menu", status(503));
    let herd = lab.spawn_herd(5, &get("/menu"));
    lab.until_herd_waits(5).await;
    gate.open();
    join_all(herd).await.iter().for_each(expect_fallback);
    lab.origin.expect_calls(1);

    lab.origin.on("/menu", echo);
    lab.expect_everywhere("/menu", "/menu").await;
}
