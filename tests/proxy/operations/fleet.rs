//! Any instance tells how the whole fleet is doing.

use serde_json::json;

use crate::lab::{Lab, ok, status, until};

#[tokio::test]
async fn each_instance_has_the_figures_of_all_and_a_page_counts_once() {
    let routes =
        "routes = [{ path = '/page', compose = { a.path = '/menu', b.path = '/menu?b' } }]";
    let lab = Lab::builder().nodes(2).config(routes).start_ready().await;
    lab.origin.on("/menu", ok("1").max_age(60).header("Content-Type", "application/json"));
    lab.origin.on("/broken", status(500));
    for path in ["/page", "/page", "/menu", "/broken"] {
        lab.last().get(path).await;
    }
    let expected = json!({ "requests": 4, "hits": 2, "errors": 1, "stale": 0, "wrong": 0, "origin_requests": 3 });
    until("the report", async || lab.first().status().await["traffic"]["last_minute"] == expected)
        .await;

    let text = lab.first().command(&["status"]).await;
    assert!(text.contains(&format!("address {}", lab.last().proxy_address())), "{text}");
    assert_eq!(text.matches("4 requests, 50% hits, 1 errors").count(), 2, "{text}");
}

#[tokio::test]
async fn a_killed_member_stays_visible_and_one_that_left_does_not() {
    let mut lab = Lab::builder().nodes(3).config("redis.member_ttl = '1200ms'").start_ready().await;
    let address = lab.nodes[2].proxy_address().to_string();
    lab.nodes[1].terminate().await;
    lab.nodes[2].kill();
    lab.redis().until_members(1).await;
    let lost = &lab.first().status().await["lost_members"];
    assert_eq!((lost.as_array().unwrap().len(), &lost[0]["address"]), (1, &json!(address)));
}

#[tokio::test]
async fn an_origin_that_answers_only_500_is_a_warning_until_it_recovers() {
    let lab = Lab::with_nodes(2).await;
    lab.origin.on("/*", status(500));
    for path in ["/a", "/b", "/c", "/d"] {
        lab.last().get(path).await.expect_status(500);
    }
    let warnings = lab.last().status().await["warnings"].to_string();
    assert!(warnings.contains("its last 4 requests got errors such as 500"), "{warnings}");
    until("the other to know", async || {
        lab.first().command(&["status"]).await.contains("is failing")
    })
    .await;
    lab.origin.on("/well", ok("soup"));
    lab.last().get("/well").await.expect_status(200);
    assert_eq!(lab.last().status().await["upstreams"][0]["failing"], false);
}

#[tokio::test]
async fn a_breaker_is_not_shown_as_open_once_it_would_let_a_request_through() {
    let config = "upstreams.origin.breaker = { failures = 1, cooldown = '1s' }";
    let lab = Lab::builder().without_redis().config(config).start().await;
    lab.origin.on("/*", status(503));
    lab.first().get("/a").await.expect_status(503);
    until("it to open", async || lab.first().log().contains("the breaker is open")).await;
    until("it to lapse", async || {
        lab.first().status().await["upstreams"][0]["breaker_open"] == false
    })
    .await;
}
