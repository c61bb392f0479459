//! A request's own `Cache-Control` (RFC 9111, section 5.2.1), which counts only where a route says so.

use futures_util::future::join_all;

use super::support::{alone, expiring, get_with, until_expired};
use crate::lab::{Request, get, ok, status};

const HONOR: &str = "honor_client_cache_control = true";

fn asking(path: &str, directives: &str) -> Request {
    get(path).header("Cache-Control", directives)
}

#[tokio::test]
async fn by_default_reloads_do_not_reach_the_origin() {
    let lab = alone("").await;
    lab.origin.on("/menu", ok("soup").max_age(60).header("Age", "10"));
    lab.first().get("/menu").await.expect_stored();
    for field in [
        ("Cache-Control", "no-cache"),
        ("Cache-Control", "max-age=0"),
        ("Cache-Control", "no-store"),
        ("Pragma", "no-cache"),
    ] {
        for response in join_all(lab.spawn_herd(25, &get_with("/menu", &[field]))).await {
            response.expect_body("soup").expect_hit();
        }
    }
    lab.origin.expect_calls(1);
}

#[tokio::test]
async fn a_client_can_ask_for_something_fresher() {
    let lab = alone(HONOR).await;
    let cases = [
        ("no-cache", "new"),
        ("max-age=0", "new"),
        ("max-age=300", "new"),
        ("max-age=500", "old"),
        ("min-fresh=700", "new"),
        ("min-fresh=500", "old"),
        ("only-if-cached", "old"),
        ("flavour=mild", "old"),
    ];
    for (index, (directives, body)) in cases.into_iter().enumerate() {
        let path = format!("/{index}");
        lab.origin.on(&path, ok("old").max_age(1000).header("Age", "400"));
        lab.first().get(&path).await.expect_stored();
        lab.origin.on(&path, ok("new").max_age(1000));
        assert_eq!(lab.first().send(asking(&path, directives)).await.text(), body, "{directives}");
        lab.first().get(&path).await.expect_body(body).expect_hit();
    }
}

#[tokio::test]
async fn no_cache_revalidates_a_fresh_entry() {
    let lab = alone(HONOR).await;
    lab.origin.on("/menu", ok("soup").max_age(60).header("ETag", "\"v1\""));
    lab.first().get("/menu").await.expect_stored();
    lab.origin.on("/menu", status(304).header("ETag", "\"v1\""));
    let reload = lab.first().send(asking("/menu", "no-cache")).await;
    reload.expect_body("soup").expect_says("fwd-status=304");
    assert_eq!(lab.origin.last_call().header("If-None-Match").unwrap(), "\"v1\"");
}

#[tokio::test]
async fn max_stale_accepts_an_expired_entry_unless_the_origin_forbids_it() {
    let lab = alone(HONOR).await;
    let cases = [
        ("/any", "", "max-stale", "old"),
        ("/bounded", "", "max-stale=600", "old"),
        ("/too-old", "", "max-stale=600, max-age=30", "new"),
        ("/forbidden", "must-revalidate", "max-stale", "new"),
    ];
    for (path, from_origin, ..) in cases {
        lab.origin.on(path, expiring("old", from_origin));
        lab.first().get(path).await.expect_stored();
    }
    until_expired(&lab).await;
    lab.origin.on("/*", ok("new").max_age(60));
    for (path, _, from_client, body) in cases {
        assert_eq!(lab.first().send(asking(path, from_client)).await.text(), body, "{path}");
    }
}

#[tokio::test]
async fn no_store_leaves_nothing_behind() {
    let lab = alone(HONOR).await;
    lab.origin.on("/menu", ok("soup").max_age(60));
    lab.first().send(asking("/menu", "no-store")).await.expect_not_stored("client-no-store");
    lab.first().get("/menu").await.expect_says("fwd=uri-miss").expect_stored();
}

#[tokio::test]
async fn only_if_cached_gives_504_rather_than_a_fetch() {
    let lab = alone(HONOR).await;
    lab.first().send(asking("/menu", "only-if-cached")).await.expect_problem(504);
    lab.origin.expect_calls(0);
}
