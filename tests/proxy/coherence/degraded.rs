//! What an instance without a read lease answers, and what it says about it.

use serde_json::json;

use crate::lab::{Call, Lab, admin_post, get, ok, request, status};

#[tokio::test]
async fn with_bypass_an_instance_that_is_cut_off_gives_no_old_data() {
    let lab = Lab::builder().nodes(2).relayed().catch_all("when_degraded = 'bypass'");
    let lab = lab.config("redis.timeout = '1s'").start_ready().await;
    lab.warm_then_change("/menu", "old", "new").await;
    lab.last().link().black_hole();
    lab.first().send(request("PUT", "/menu")).await.expect_confirmed_write();
    for _ in 0..2 {
        let response = lab.last().get("/menu").await;
        response.expect_body("new").expect_says("fwd=bypass").expect_not_stored("no-read-lease");
    }

    lab.last().link().restore();
    lab.last().get_until("/menu", |response| response.says("detail=l1")).await.expect_body("new");
}

#[tokio::test]
async fn a_degraded_reply_is_still_counted_as_stale_and_is_not_warm() {
    let mut lab = Lab::builder().catch_all("ttl = '10m'").start_ready().await;
    let read = get("/menu").header("Accept", "*/*");
    lab.origin.on("/menu", ok("old"));
    lab.first().send(read.clone()).await.expect_stored();
    lab.first().purge(json!({ "all": true, "soft": true })).await.expect_status(200);
    lab.origin.on("/menu", status(503));
    lab.redis_mut().kill();
    lab.first().until_status("degraded").await;

    lab.first().send(read).await.expect_body("old").expect_says("detail=degraded");
    for (series, expected) in [
        (r#"herdgate_requests_total{outcome="stale"}"#, 1),
        (r#"herdgate_requests_total{outcome="l1"}"#, 0),
        ("herdgate_degraded_replies_total", 1),
    ] {
        assert_eq!(lab.first().metric(series).await, expected, "{series}");
    }
    let warm = admin_post("/warm", &json!({ "urls": ["http://api.test/menu"] }));
    assert_eq!(lab.first().admin(warm).await.json()["warmed"], 0);
}

#[tokio::test]
async fn a_page_says_degraded_whatever_became_of_its_part() {
    let routes = "routes = [
        { path = '/parts/{id}', ttl = '10m', negative_ttl = '10m' },
        { path = '/required/{id}', compose.part = { path = '/parts/{id}' } },
        { path = '/optional/{id}', compose.part = { path = '/parts/{id}', optional = true } },
    ]";
    let mut lab = Lab::builder().config(routes).start_ready().await;
    lab.origin.on("/parts/json", ok("1"));
    lab.origin.on("/parts/text", ok("soup"));
    lab.origin.on("/parts/none", status(404));
    let pages = [
        ("/required/json", 200),
        ("/required/text", 502),
        ("/required/none", 404),
        ("/optional/text", 200),
        ("/optional/none", 200),
    ];
    for (page, code) in pages {
        assert!(!lab.first().get(page).await.expect_status(code).says("detail=degraded"));
    }
    let warm = admin_post("/warm", &json!({ "urls": ["http://api.test/required/none"] }));
    lab.first().admin(warm.clone()).await.expect_status(200);
    lab.redis_mut().kill();
    lab.first().until_status("degraded").await;

    for (page, code) in pages {
        lab.first().get(page).await.expect_status(code).expect_says("detail=degraded");
    }
    assert_eq!(lab.first().metric(r#"herdgate_requests_total{outcome="composed"}"#).await, 6);
    let warmed = lab.first().admin(warm).await.json();
    assert_eq!(warmed["results"][0]["cache_status"], "herdgate; detail=degraded");
}

#[tokio::test]
async fn without_a_read_lease_an_entry_is_fetched_whole_and_not_revalidated() {
    let lab = Lab::builder().nodes(2).relayed().start_ready().await;
    lab.origin.on("/menu", ok("old").header("ETag", "\"same\"").max_age(600));
    lab.last().get("/menu").await.expect_stored();
    lab.first().purge(json!({ "all": true, "soft": true })).await.expect_status(200);
    lab.last().link().cut();
    // The origin's validator misses the change, as a date does within one second.
    lab.origin.on("/menu", |call: &Call| match call.header("If-None-Match") {
        Some(_) => status(304),
        None => ok("new"),
    });
    lab.first().purge_until_confirmed("/menu").await;
    lab.last().get("/menu").await.expect_body("new");
}
