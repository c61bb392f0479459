//! Refreshes that no client waits for (RFC 5861, section 3).

use futures_util::future::join_all;
use serde_json::json;

use super::support::{alone, calls_to, expect_stale, expiring, until_expired};
use crate::lab::{Lab, Wire, get, ok, status};

const RULE: &str = "stale-while-revalidate";
const WINDOW: &str = "stale-while-revalidate=600";

async fn expired_menu(lab: &Lab) {
    lab.origin.on("/menu", expiring("v1", WINDOW).header("ETag", "\"v1\""));
    for node in &lab.nodes {
        node.get("/menu").await.expect_body("v1");
    }
    until_expired(lab).await;
}

#[tokio::test]
async fn a_herd_gets_stale_hits_while_the_fleet_refreshes_once() {
    let lab = Lab::with_nodes(2).await;
    expired_menu(&lab).await;
    let refresh = lab.origin.hold("/menu", ok("v2").max_age(60));
    for response in join_all(lab.spawn_herd(20, &get("/menu"))).await {
        expect_stale(&response, "v1", RULE);
    }
    refresh.reached().await;
    refresh.open();

    for node in &lab.nodes {
        node.get_until("/menu", |got| got.text() == "v2").await;
    }
    lab.until_idle().await;
    assert_eq!(calls_to(&lab, "/menu").len(), 2);
}

#[tokio::test]
async fn an_instance_takes_anothers_refresh_from_redis() {
    let lab = Lab::with_nodes(2).await;
    expired_menu(&lab).await;
    lab.origin.on("/menu", ok("v2").max_age(60));
    lab.nodes[0].get_until("/menu", |got| got.text() == "v2").await;
    lab.until_idle().await;

    lab.nodes[1].get_until("/menu", |got| got.text() == "v2").await.expect_hit();
    assert_eq!(calls_to(&lab, "/menu").len(), 2);
}

#[tokio::test]
async fn a_refresh_outlives_the_client_that_started_it_and_carries_none_of_its_wishes() {
    let lab = Lab::with_nodes(1).await;
    expired_menu(&lab).await;
    let refresh = lab.origin.hold("/menu", status(304).header("ETag", "\"v1\"").max_age(600));
    let mut client = Wire::to(lab.first().proxy_address()).await;
    client.send("HEAD /menu HTTP/1.1\r\nHost: api.test\r\nRange: bytes=0-0\r\n\r\n").await;
    refresh.reached().await;
    drop(client);
    refresh.open();
    lab.until_idle().await;

    lab.first().get("/menu").await.expect_body("v1").expect_hit_in("l1").expect_lifetime(600);
    let [_, call] = &calls_to(&lab, "/menu")[..] else { panic!("not one refresh") };
    assert_eq!((call.method.as_str(), call.header("Range")), ("GET", None));
    assert_eq!(call.header("If-None-Match").unwrap(), "\"v1\"");
}

#[tokio::test]
async fn another_instance_takes_over_a_refresh_from_a_killed_one() {
    let mut lab = Lab::builder().nodes(2).config("redis.lease_ttl = '1s'").start().await;
    expired_menu(&lab).await;
    let never = lab.origin.hold("/menu", ok("lost").max_age(60));
    expect_stale(&lab.nodes[0].get("/menu").await, "v1", RULE);
    never.reached().await;
    expect_stale(&lab.nodes[1].get("/menu").await, "v1", RULE);

    lab.origin.on("/menu", ok("v2").max_age(60));
    lab.nodes[0].kill();
    lab.nodes[1].get_until("/menu", |got| got.text() != "v1").await.expect_body("v2");
    assert_eq!(calls_to(&lab, "/menu").len(), 3);
}

#[tokio::test]
async fn the_origins_directives_win_over_the_routes_window() {
    let lab = alone("stale_while_revalidate = '10m'").await;
    let cases = [
        ("", true),
        ("must-revalidate", false),
        ("proxy-revalidate", false),
        ("s-maxage=60", false),
        ("s-maxage=60, stale-while-revalidate=600", true),
        ("must-revalidate, stale-while-revalidate=600", false),
        ("no-cache, stale-while-revalidate=600", false),
        ("stale-while-revalidate=0", false),
        ("stale-while-revalidate=1", false),
    ];
    for (index, (directives, _)) in cases.iter().enumerate() {
        lab.origin.on("/*", expiring("v1", directives).header("ETag", "\"v1\""));
        lab.first().get(&format!("/{index}")).await.expect_body("v1");
    }
    // The second wait takes the shortest window past its end.
    until_expired(&lab).await;
    until_expired(&lab).await;

    lab.origin.on("/*", ok("v2").max_age(60));
    for (index, (directives, stale)) in cases.into_iter().enumerate() {
        let response = lab.first().get(&format!("/{index}")).await;
        assert_eq!(response.text(), if stale { "v1" } else { "v2" }, "{directives}");
    }
}

#[tokio::test]
async fn a_soft_purge_leaves_an_entry_to_be_served_stale_and_a_hard_one_does_not() {
    let lab = alone("").await;
    lab.origin.on("/*", ok("v1").max_age(600).cache_control(WINDOW));
    for (path, soft) in [("/soft", true), ("/hard", false)] {
        lab.first().get(path).await.expect_stored();
        lab.first().purge(json!({ "urls": [path], "soft": soft })).await.expect_status(200);
    }
    lab.origin.on("/*", ok("v2").max_age(600));
    expect_stale(&lab.first().get("/soft").await, "v1", RULE);
    lab.first().get_until("/soft", |got| got.text() == "v2").await;
    lab.first().get("/hard").await.expect_body("v2");
}

#[tokio::test]
async fn a_failed_refresh_keeps_the_entry() {
    let lab = Lab::with_nodes(1).await;
    expired_menu(&lab).await;
    let refresh = lab.origin.hold("/menu", status(500).max_age(60));
    expect_stale(&lab.first().get("/menu").await, "v1", RULE);
    refresh.reached().await;
    refresh.open();
    lab.until_idle().await;
    expect_stale(&lab.first().get("/menu").await, "v1", RULE);
}

#[tokio::test]
async fn a_refresh_whose_reply_is_unshareable_drops_the_entry() {
    let mut lab = Lab::with_nodes(1).await;
    expired_menu(&lab).await;
    let refresh = lab.origin.hold("/menu", ok("mine").cache_control("private"));
    expect_stale(&lab.first().get("/menu").await, "v1", RULE);
    refresh.reached().await;
    refresh.open();
    lab.until_idle().await;

    lab.add_node("").await;
    for node in &lab.nodes {
        node.get("/menu").await.expect_body("mine");
    }
}
