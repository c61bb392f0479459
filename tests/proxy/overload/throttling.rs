//! An origin that says 429, or refuses in some other way.

use std::time::{Duration, SystemTime};

use futures_util::future::join_all;

use crate::lab::{Call, Lab, Reply, Request, Response, get, ok, on_each_backend, request, status};
use crate::outages::support::{calls_to, echo, store_stale};

fn slow_down() -> Reply {
    status(429).header("Retry-After", "600").body("slow down")
}

fn as_user(name: &str) -> Request {
    get("/menu").header("Authorization", name)
}

#[track_caller]
fn expect_throttled(response: &Response) {
    response.expect_problem(429).expect_says("detail=origin-throttled");
    let seconds: u32 = response.header("Retry-After").unwrap().parse().unwrap();
    assert!((500..=600).contains(&seconds), "{response}");
}

#[tokio::test]
async fn a_herd_shares_one_429() {
    for (route, reply) in [("ttl = '1m'", slow_down()), ("", slow_down()), ("", status(429))] {
        let lab = Lab::builder().nodes(3).catch_all(route).start().await;
        let gate = lab.origin.hold("/menu", reply);
        let herd = lab.spawn_herd(5, &get("/menu"));
        lab.until_herd_waits(5).await;
        gate.open();
        for response in join_all(herd).await {
            assert!(route.is_empty() || response.text() == "slow down", "{response}");
            response.expect_status(429);
        }
        lab.origin.expect_calls(1);
    }
}

#[tokio::test]
async fn the_fleet_keeps_to_retry_after_for_that_url_and_never_for_a_write() {
    on_each_backend("", async |lab| {
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(590));
        lab.origin.on("/seconds", slow_down().max_age(600));
        lab.origin.on("/date", status(429).header("Retry-After", &date));
        lab.origin.on("/fraction", status(429).header("Retry-After", "590.5"));
        for path in ["/seconds", "/date", "/fraction"] {
            lab.first().get(path).await.expect_status(429);
            expect_throttled(&lab.last().get(path).await);
            expect_throttled(&lab.first().get(path).await);
            lab.last().send(request("PUT", path)).await.expect_status(429);
            assert_eq!(calls_to(lab, path), 2);
        }
        lab.last().get("/other").await.expect_stored();
    })
    .await;
}

#[tokio::test]
async fn it_is_asked_again_once_that_time_is_over() {
    let lab = Lab::with_nodes(2).await;
    lab.origin.on("/menu", status(429).header("Retry-After", "1"));
    lab.first().get("/menu").await.expect_status(429);
    lab.origin.on("/menu", echo);
    lab.last().get_until("/menu", |response| response.status() == 200).await;
    lab.origin.expect_calls(2);
}

#[tokio::test]
async fn stale_or_the_fallback_stands_in_for_it() {
    let lab = Lab::builder().nodes(2).catch_all("fallback.body = '[]'").start_ready().await;
    store_stale(&lab, "/warm").await;
    lab.origin.on("/*", slow_down());
    for node in &lab.nodes {
        node.get("/warm").await.expect_body("stale").expect_says("detail=stale-if-error");
        node.get("/cold").await.expect_body("[]").expect_says("detail=fallback");
    }
    lab.origin.expect_calls(1 + 2);
}

#[tokio::test]
async fn one_callers_429_holds_for_that_caller_alone() {
    for route in ["", "scope = 'user'"] {
        let lab = Lab::builder().nodes(2).catch_all(route).start().await;
        lab.origin.on("/menu", |call: &Call| match call.header("Authorization").as_deref() {
            Some("ann-hush") => slow_down(),
            _ => ok("soup"),
        });
        // Each node now has a hit-for-miss marker, and takes no lock.
        for node in &lab.nodes {
            node.send(as_user("ben")).await.expect_body("soup");
        }
        lab.first().send(as_user("ann-hush")).await.expect_status(429);
        for node in &lab.nodes {
            expect_throttled(&node.send(as_user("ann-hush")).await);
            node.send(as_user("ben")).await.expect_body("soup");
            node.get("/menu").await.expect_body("soup");
        }
        assert!(!lab.redis().contains("hush").await);
    }
}

#[tokio::test]
async fn a_caller_with_credentials_does_not_inherit_the_429_of_an_anonymous_one() {
    let lab = Lab::with_nodes(2).await;
    let gate = lab.origin.hold("/menu", |call: &Call| {
        call.header("Authorization").map_or_else(slow_down, |_| ok("soup"))
    });
    let anonymous = lab.first().spawn_get("/menu");
    gate.reached().await;
    let users = lab.spawn_herd(1, &as_user("ann"));
    lab.first().until_waiting(2).await;
    lab.last().until_remote_waits(1).await;
    gate.open();
    anonymous.await.expect_status(429);
    for response in join_all(users).await {
        response.expect_body("soup");
    }
}

#[tokio::test]
async fn after_two_refusals_that_cannot_be_shared_the_instances_stop_taking_turns() {
    let lab = Lab::with_nodes(5).await;
    let mut gate = lab.origin.hold("/menu", status(403));
    let herd = lab.spawn_herd(1, &get("/menu"));
    for (waiting, next_calls) in [(4, 1), (3, 3)] {
        lab.until_listed_as_waiting(waiting).await;
        gate.reached().await;
        std::mem::replace(&mut gate, lab.origin.hold("/menu", status(403))).open();
        gate.reached_by(next_calls).await;
    }
    gate.open();
    for response in join_all(herd).await {
        response.expect_status(403);
    }
    lab.origin.expect_calls(5);
}
