//! A route's `key`: what it adds, and what it leaves out of both the key and the fetch.

use serde_json::json;

use super::support::alone;
use crate::lab::{Call, get, ok};

const QUERY_RULES: [&str; 2] = ["key.ignore_query = ['utm_*', 'ref']", "key.only_query = ['page']"];

#[tokio::test]
async fn a_parameter_outside_the_key_does_not_reach_the_origin() {
    for rule in QUERY_RULES {
        let lab = alone(rule).await;
        let node = lab.first();
        lab.origin.on("/menu", |call: &Call| ok(&call.target).max_age(60));
        node.get("/menu?utm_source=a&page=1&ref=b").await.expect_body("/menu?page=1");
        node.get("/menu?page=1&utm_medium=c").await.expect_hit();
        node.get("/menu?page=2").await.expect_body("/menu?page=2");
        node.get("/menu?ref=b").await.expect_body("/menu");
        node.get("/menu").await.expect_hit();
    }
}

#[tokio::test]
async fn a_purged_url_is_read_as_a_request_for_it_would_be() {
    for rule in QUERY_RULES {
        let lab = alone(rule).await;
        let node = lab.first();
        lab.origin.on("/menu", ok("soup").max_age(60));
        node.get("/menu?page=1&utm_source=a").await.expect_stored();
        node.get("/menu?page=2").await.expect_stored();
        lab.origin.on("/menu", ok("salad").max_age(60));

        node.purge(json!({ "urls": ["/menu?ref=b&page=1"] })).await.expect_status(200);
        node.get("/menu?page=1").await.expect_body("salad");
        node.get("/menu?page=2").await.expect_body("soup");
    }
}

#[tokio::test]
async fn a_keyed_header_splits_entries_without_vary() {
    let lab = alone("key.headers = ['Accept-Language']").await;
    lab.origin.on("/menu", |call: &Call| ok(call.header("Accept-Language").unwrap()).max_age(60));
    for language in ["en", "fr", "en", "fr"] {
        let menu = get("/menu").header("Accept-Language", language);
        lab.first().send(menu).await.expect_body(language);
    }
    lab.origin.expect_calls(2);
}

#[tokio::test]
async fn an_ignored_header_neither_splits_entries_nor_reaches_the_origin() {
    let lab = alone("ttl = '60s'\nkey.ignore_headers = ['X-Nonce']").await;
    lab.origin.on("/menu", ok("soup"));
    lab.first().send(get("/menu").header("X-Nonce", "1")).await.expect_stored();
    assert_eq!(lab.origin.last_call().header("X-Nonce"), None);
    lab.first().send(get("/menu").header("X-Nonce", "2")).await.expect_hit();
    lab.first().send(get("/menu").header("Origin", "https://a.test")).await.expect_stored();
}
