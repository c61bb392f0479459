//! The proxy's own conditional requests, and what a 304 does to an entry (RFC 9111, section 4.3).

use futures_util::future::join_all;
use serde_json::json;

use super::support::{alone, calls_to, date, expiring, reply_with, until_expired};
use crate::lab::{Call, Lab, Reply, Response, get, ok, status};

const ETAG: &str = "\"v1\"";

fn unchanged() -> Reply {
    status(304).header("ETag", ETAG).max_age(600)
}

#[track_caller]
fn expect_revalidated(response: &Response) -> &Response {
    response.expect_body("soup").expect_says("fwd=stale").expect_says("fwd-status=304")
}

/// Stores `/menu` with these extra fields, and lets it expire.
async fn expired_menu(lab: &Lab, fields: &[(&str, &str)]) {
    lab.origin.on("/menu", reply_with(expiring("soup", "").header("ETag", ETAG), fields));
    for node in &lab.nodes {
        node.get("/menu").await.expect_body("soup");
    }
    until_expired(lab).await;
}

#[tokio::test]
async fn an_expired_entry_is_revalidated_with_its_validator_and_a_plain_get_has_the_body() {
    let lab = alone("").await;
    let changed = date(-5000);
    let cases = [
        ("/strong", "ETag", "If-None-Match", ETAG),
        ("/weak", "ETag", "If-None-Match", "W/\"v1\""),
        ("/dated", "Last-Modified", "If-Modified-Since", &changed),
    ];
    for (path, validator, _, value) in cases {
        lab.origin.on(path, expiring("soup", "").header(validator, value));
        lab.first().get(path).await.expect_stored();
    }
    until_expired(&lab).await;

    for (path, validator, condition, value) in cases {
        lab.origin.on(path, status(304).header(validator, value).max_age(600));
        expect_revalidated(&lab.first().get(path).await).expect_stored();
        assert_eq!(lab.origin.last_call().header(condition).as_deref(), Some(value));
        let hit = lab.first().get(path).await;
        assert!(hit.expect_body("soup").expect_lifetime(600).age() < 58, "{hit}");
    }
}

#[tokio::test]
async fn a_304_updates_the_fields_it_carries_for_the_whole_fleet_with_one_call() {
    let lab = Lab::with_nodes(2).await;
    expired_menu(&lab, &[("X-Kept", "old"), ("Link", "</a>"), ("Link", "</b>")]).await;
    let gate = lab.origin.hold("/menu", unchanged().header("Link", "</c>").header("X-New", "1"));
    let herd = lab.spawn_herd(5, &get("/menu"));
    lab.until_herd_waits(5).await;
    gate.open();

    for response in join_all(herd).await {
        response.expect_body("soup").expect_header("X-Kept", "old");
        response.expect_header("Link", "</c>").expect_header("X-New", "1");
        // The 304 said 0, which describes itself and not the stored body.
        response.expect_header("Content-Length", "4");
    }
    assert_eq!(calls_to(&lab, "/menu").len(), 2);
}

#[tokio::test]
async fn a_200_replaces_the_entry_whole_whatever_the_client_holds() {
    let lab = alone("").await;
    expired_menu(&lab, &[("X-Old", "1")]).await;
    lab.origin.on("/menu", ok("salad").max_age(60).header("ETag", "\"v2\""));
    lab.first().send(get("/menu").header("If-None-Match", "\"v0\"")).await.expect_body("salad");
    assert_eq!(lab.origin.last_call().header("If-None-Match").unwrap(), ETAG);
    lab.first().get("/menu").await.expect_body("salad").expect_hit().expect_no_header("X-Old");
}

#[tokio::test]
async fn a_304_keeps_the_old_tags_and_adds_its_own() {
    let lab = alone("").await;
    for tag in ["old", "new"] {
        let path = format!("/{tag}");
        lab.origin
            .on(&path, ok("soup").max_age(600).header("ETag", ETAG).header("Cache-Tag", "old"));
        lab.first().get(&path).await.expect_stored();
        lab.first().purge(json!({ "urls": [path], "soft": true })).await.expect_status(200);
        lab.origin.on(&path, unchanged().header("Cache-Tag", "new"));
        expect_revalidated(&lab.first().get(&path).await).expect_stored();

        lab.origin.on(&path, ok("salad").max_age(600));
        lab.first().purge(json!({ "tags": [tag] })).await.expect_status(200);
        lab.first().get(&path).await.expect_body("salad");
    }
}

#[tokio::test]
async fn a_hard_purged_entry_is_fetched_again_unconditionally() {
    let lab = alone("").await;
    lab.origin.on("/menu", ok("soup").max_age(600).header("ETag", ETAG));
    lab.first().get("/menu").await.expect_stored();
    lab.first().purge(json!({ "urls": ["/menu"] })).await.expect_status(200);
    lab.first().get("/menu").await.expect_says("fwd-status=200");
    assert_eq!(lab.origin.last_call().header("If-None-Match"), None);
}

#[tokio::test]
async fn a_cookie_on_a_304_reaches_only_the_client_that_caused_it() {
    let lab = Lab::with_nodes(2).await;
    expired_menu(&lab, &[]).await;
    lab.origin.on("/menu", unchanged().header("Set-Cookie", "id=personal"));
    let own = lab.first().get("/menu").await;
    own.expect_body("soup").expect_header("Set-Cookie", "id=personal");
    own.expect_not_stored("set-cookie");
    lab.until_idle().await;
    assert!(!lab.redis().contains("personal").await);

    lab.origin.on("/menu", ok("salad"));
    for node in &lab.nodes {
        node.get("/menu").await.expect_body("salad").expect_no_header("Set-Cookie");
    }
}

#[tokio::test]
async fn a_reply_that_is_never_fresh_is_revalidated_by_each_request_in_parallel() {
    let lab = Lab::with_nodes(1).await;
    for directive in ["no-cache", "max-age=0"] {
        let path = format!("/{directive}");
        let script = move |call: &Call| {
            let reply =
                if call.header("If-None-Match").is_some() { status(304) } else { ok("soup") };
            reply.header("ETag", ETAG).cache_control(directive)
        };
        lab.origin.on(&path, script);
        lab.first().get(&path).await.expect_body("soup");
        lab.until_idle().await;

        let gate = lab.origin.hold(&path, script);
        let herd = lab.spawn_herd(10, &get(&path));
        gate.reached_by(10).await;
        gate.open();
        for response in join_all(herd).await {
            expect_revalidated(&response);
        }
        assert_eq!(calls_to(&lab, &path).len(), 11);
    }
    assert!(!lab.redis().contains("soup").await);
}
