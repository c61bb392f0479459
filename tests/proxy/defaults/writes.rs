//! What a write purges when no rule says.

use serde_json::json;

use super::{INIT, TTL, call_number, fleet};
use crate::auth::shop::{Shop, read_as};
use crate::lab::{Call, Lab, admin_post, get, numbered, ok, request, status, until};

/// `/stated` and all below it have the origin's own lifetime. A write answers its `X-Status`.
fn script(lab: &Lab) {
    lab.origin.on("/*", |call: &Call| match call.header("X-Status") {
        Some(code) => status(code.parse().unwrap()),
        None if call.path().starts_with("/stated") => numbered(call),
        None => call_number(call),
    });
}

async fn write(lab: &Lab, method: &str, target: &str, code: u16) {
    let write = request(method, target).header("X-Status", &code.to_string());
    lab.last().send(write).await.expect_status(code).expect_confirmed_write();
}

const URLS: [&str; 3] = ["/kites/1", "/kites", "/stated"];

#[tokio::test]
async fn a_write_with_no_rule_purges_all_that_the_origin_gave_no_lifetime() {
    for (config, target, expected) in [
        ("", "/kites/1", &URLS[..2]),
        ("", "/unmatched", &URLS[..2]),
        ("", "/stated", &URLS[..]),
        ("defaults.invalidates = []", "/kites/1", &URLS[..1]),
        ("defaults.invalidates = []", "/unmatched", &[]),
        ("defaults.invalidates.PUT = []", "/kites/1", &URLS[..1]),
        ("defaults.invalidates.DELETE = []", "/kites/1", &URLS[..2]),
        ("defaults.invalidate_on_write = false", "/kites/1", &[]),
    ] {
        let routes = "routes = [{ path = ['/kites', '/kites/{id}', '/stated'], ttl = '60s' }]";
        let lab = Lab::builder().without_redis().config(routes).config(config).start().await;
        script(&lab);
        let purged = lab.refetched_after(&URLS, async || write(&lab, "PUT", target, 200).await);
        assert_eq!(purged.await, expected, "{config}, {target}");
    }
}

#[tokio::test]
async fn a_rejected_write_purges_its_own_path_and_a_refused_one_nothing() {
    for keys in [TTL, INIT] {
        let lab = fleet(keys).await;
        script(&lab);
        for code in [400, 404, 409, 412, 422, 401, 403, 405, 429] {
            let purged =
                lab.refetched_after(&URLS, async || write(&lab, "PUT", "/kites/1", code).await);
            let expected = if [401, 403, 405, 429].contains(&code) { &[] } else { &URLS[..1] };
            assert_eq!(purged.await, expected, "{code}");
        }
    }
}

#[tokio::test]
async fn after_a_5xx_everything_is_asked_again_and_stale_copies_remain() {
    for (keys, code) in [(TTL, 500), (TTL, 504), (INIT, 503), (INIT, 502)] {
        let lab = fleet(keys).await;
        script(&lab);
        for url in ["/kites/1", "/kites", "/sails"] {
            lab.first().get(url).await.expect_stored();
        }
        write(&lab, "PUT", "/kites/1", code).await;
        lab.first().get("/sails").await.expect_body("5");

        lab.origin.on("/*", status(503));
        lab.first().get("/kites").await.expect_body("2").expect_says("detail=stale-if-error");
        lab.first().get("/kites/1").await.expect_status(503);
    }
}

#[tokio::test]
async fn what_a_5xx_has_expired_is_good_only_for_an_error() {
    let routes = "routes = [{ path = '/api/{*rest}', ttl = '60s', stale_while_revalidate = '60s', \
                  tags = ['api'], invalidates = ['api'] }]";
    let lab = Lab::builder().config(routes).start_ready().await;
    script(&lab);
    let dated = |body| ok(body).header("Last-Modified", "Tue, 03 Mar 2020 10:00:00 GMT");
    lab.origin.on("/api/list", dated("old"));
    lab.first().get("/api/list").await.expect_stored();
    write(&lab, "PUT", "/api/item", 504).await;

    lab.origin.on("/api/list", status(503));
    lab.first().get("/api/list").await.expect_says("detail=stale-if-error");
    lab.origin.on("/api/list", dated("new"));
    lab.first().get("/api/list").await.expect_body("new");
    assert_eq!(lab.origin.last_call().header("If-Modified-Since"), None);
}

#[tokio::test]
async fn a_failed_write_in_an_outage_does_not_cost_the_checks() {
    let routes =
        "routes = [{ path = '/{*rest}', ttl = '5m', auth = 'sessions', share_by = ['tenant'] }]";
    let (lab, shop) = Shop::open(1, routes).await;
    let read = read_as(&shop.session(json!({})), "/products");
    let body = lab.first().send(read.clone()).await.expect_stored().text();
    lab.origin.on("/*", status(500));
    write(&lab, "POST", "/cart", 500).await;
    lab.first().send(read.clone()).await.expect_body(body).expect_says("detail=stale-if-error");

    // An origin that answers is not in an outage.
    lab.origin.on("/*", status(404));
    lab.first().send(read).await.expect_status(404).expect_not_stored("auth-unavailable");
}

#[tokio::test]
async fn a_tag_for_everything_reaches_what_is_guessed_for_unmatched_requests() {
    let config = "defaults = { tags = ['all'], invalidates = ['all'], guess_lifetime = true }
        routes = [{ path = '/kites/{id}', ttl = '60s' }]";
    let lab = Lab::builder().without_redis().config(config).start().await;
    script(&lab);
    let long_ago = "Tue, 03 Mar 2020 10:00:00 GMT";
    lab.origin.on("/list", move |call: &Call| call_number(call).header("Last-Modified", long_ago));
    lab.first().get("/list").await.expect_stored();
    let purged =
        lab.refetched_after(&["/list"], async || write(&lab, "PUT", "/kites/1", 200).await);
    assert_eq!(purged.await, ["/list"]);
}

#[tokio::test]
async fn an_error_leaves_the_origins_own_lifetime_alone() {
    let lab = fleet(TTL).await;
    script(&lab);
    let purged =
        lab.refetched_after(&["/stated"], async || write(&lab, "PUT", "/stated", 500).await);
    assert!(purged.await.is_empty());
}

#[tokio::test]
async fn work_that_ends_after_the_reply_shows_long_before_the_ttl() {
    for (keys, code) in
        [("ttl = '1h'", 202), ("ttl = '1h'\ninvalidates = []", 202), (INIT, 504), (INIT, 500)]
    {
        let lab = fleet(keys).await;
        script(&lab);
        write(&lab, "POST", "/job", code).await;
        for state in ["running", "nearly done", "done"] {
            lab.origin.on("/job", ok(state));
            lab.first().get_until("/job", |reply| reply.text() == state).await;
        }
        lab.first().get_until("/job", |reply| reply.says("hit")).await;
    }
}

#[tokio::test]
async fn a_get_that_names_a_writing_method_is_a_write() {
    let lab = fleet(TTL).await;
    script(&lab);
    for write in [
        get("/kites/2?_method=delete"),
        get("/kites/2?a=1&%5Fmethod=PUT"),
        get("/kites/2?_method=MERGE"),
        get("/kites/2").header("X-HTTP-Method-Override", "DELETE"),
        request("HEAD", "/kites/2").header("X-Method-Override", "POST"),
    ] {
        let purged = lab.refetched_after(&URLS, async || {
            lab.last().send(write.clone()).await.expect_confirmed_write();
        });
        assert_eq!(purged.await, URLS[..2]);
    }
    lab.first().get("/kites/2?_method=GET").await.expect_stored();
    lab.first().get("/kites/2?_method=json").await.expect_stored();
}

#[tokio::test]
async fn invalidates_takes_get() {
    let routes = "defaults.ttl = '60s'\nroutes = [
        { path = '/trash/{id}', invalidates.GET = ['kites'] },
        { path = '/kites', tags = ['kites'] },
        { path = '/{*rest}' },
    ]";
    let lab = Lab::builder().config(routes).start_ready().await;
    script(&lab);
    for method in ["GET", "GET", "HEAD"] {
        let purged =
            lab.refetched_after(&URLS, async || write(&lab, method, "/trash/1", 302).await);
        assert_eq!(purged.await, ["/kites"]);
    }
}

#[tokio::test]
async fn explain_and_the_metrics_name_the_route_whose_write_purged_widely() {
    for (keys, with_redis) in [(TTL, true), (TTL, false), (INIT, true)] {
        let config =
            format!("routes = [{{ path = ['/kites', '/cart/{{id}}'] }}]\n[defaults]\n{keys}");
        let builder =
            if with_redis { Lab::builder().nodes(2) } else { Lab::builder().without_redis() };
        let lab = builder.config(&config).start_ready().await;
        let node = lab.first();
        script(&lab);
        node.get("/kites").await.expect_stored();
        write(&lab, "POST", "/cart/7", 200).await;
        until("the entry to be swept", async || node.metric("herdgate_memory_entries").await == 0)
            .await;

        let question = admin_post("/explain", &json!({ "url": "http://api.test/kites" }));
        assert_eq!(node.admin(question.clone()).await.json()["purged_by"], "/cart/{id}");
        node.get("/kites").await.expect_stored();
        node.purge(json!({ "urls": ["/kites"] })).await.expect_status(200);
        assert!(node.admin(question).await.json()["purged_by"].is_null());
        node.get("/kites").await.expect_stored();
        assert_eq!(node.metric(r#"herdgate_wide_purge_misses_total{route="/cart/{id}"}"#).await, 1);
    }
}

#[tokio::test]
async fn without_redis_what_is_read_is_refreshed_with_a_small_share_of_the_slots() {
    let builder = Lab::builder().nodes(2).config("upstreams.origin.max_concurrent = 16");
    let mut lab = builder.catch_all("ttl = '1h'").start_ready().await;
    lab.origin.on("/*", ok("old"));
    let urls = ["/a", "/b", "/c"];
    for url in urls {
        lab.first().get(url).await.expect_stored();
    }
    lab.redis_mut().kill();
    lab.first().until_status("degraded").await;

    let gate = lab.origin.hold("/*", ok("new"));
    until("a refresh", async || {
        lab.first().get("/a").await.expect_hit().expect_says("detail=degraded");
        lab.origin.calls().len() > urls.len()
    })
    .await;
    for url in urls {
        lab.first().get(url).await.expect_body("old").expect_hit();
    }
    assert_eq!(lab.first().metric("herdgate_flights").await, 1);

    gate.open();
    for url in urls {
        lab.first().get_until(url, |reply| reply.expect_hit().text() == "new").await;
    }
}
