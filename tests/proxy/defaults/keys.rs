//! What is in the key where herdgate supplies the lifetime. The addresses are only header values.

use serde_json::json;

use super::{INIT, TTL, call_number, fleet};
use crate::lab::{Call, Request, admin_post, get, ok, request, status};

const PUBLIC: &str = "198.51.100.77";

fn from(address: &str, path: &str) -> Request {
    get(path).header("X-Forwarded-For", address)
}

#[tokio::test]
async fn what_an_origin_chooses_a_reply_by_is_keyed_without_vary() {
    for keys in [TTL, INIT] {
        let lab = fleet(keys).await;
        lab.origin.on("/*", call_number);
        for (index, (name, one, same, other)) in [
            ("Accept", "text/csv", "text/csv", "application/json"),
            ("Accept", "application/json; version=1", "application/json; version=1", "*/*"),
            ("Accept-Language", "fi, en", "FI,en", "pt"),
            ("User-Agent", "Kites/2.1 PearOS", "Kites/2.1 PearOS", "Kites/2.1 RobotOS"),
            ("Referer", "https://paying.test/a", "https://paying.test/b", "https://other.test/a"),
            ("X-Envoy-Internal", "true", "true", "false"),
            ("X-Forwarded-For", "10.1.2.3", "192.168.0.9", PUBLIC),
            ("X-Forwarded-For", PUBLIC, "2001:db8::1", "fd00::1"),
            ("X-Forwarded-For", "10.1.2.3", "10.1.2.4, 10.0.0.1", "198.51.100.77, 10.0.0.1"),
            ("X-Forwarded-For", "198.51.100.1, 10.0.0.7", "unknown, 10.0.0.8", PUBLIC),
            ("Forwarded", "for=10.0.0.7", "for=10.0.0.8", "for=198.51.100.1, for=10.0.0.1"),
            ("CF-Connecting-IP", "10.1.2.3", "10.1.2.4", PUBLIC),
            ("Range", "items=0-9", "items=0-9", "items=20-29"),
            ("Range", "0-9", "0-9", "20-29"),
        ]
        .into_iter()
        .enumerate()
        {
            println!("{name}: {one}");
            let with = |value| get(&format!("/{index}")).header(name, value);
            let body = lab.first().send(with(one)).await.expect_stored().text();
            assert!(lab.origin.last_call().header(name).unwrap().starts_with(one));
            lab.last().send(with(other)).await.expect_stored();
            for node in &lab.nodes {
                node.send(with(same)).await.expect_body(&body).expect_hit();
            }
        }
    }
}

#[tokio::test]
async fn the_usual_clients_share_what_is_warmed_wherever_they_are() {
    let lab = fleet(TTL).await;
    lab.origin.on("/*", call_number);
    // What an insider has fetched is not yet for everyone.
    lab.first().get("/albums").await.expect_body("1");
    let warm = admin_post("/warm", &json!({ "urls": ["http://api.test/albums"] }));
    lab.first().admin(warm).await.expect_status(200);

    for (agent, accept) in [
        ("curl/8.5.0", "*/*"),
        ("axios/1.7.2", "application/json, text/plain, */*"),
        ("Mozilla/5.0 (X11; rv:128.0) Gecko/20100101 Firefox/128.0", "application/json"),
    ] {
        for address in [PUBLIC, "10.1.2.3"] {
            let read =
                from(address, "/albums").header("User-Agent", agent).header("Accept", accept);
            for node in &lab.nodes {
                node.send(read.clone()).await.expect_body("2").expect_hit();
            }
        }
    }
}

#[tokio::test]
async fn what_explain_fetches_is_not_for_the_public() {
    let lab = fleet(TTL).await;
    lab.origin.on("/*", call_number);
    lab.first().command(&["explain", "http://api.test/metrics", "--fetch"]).await;
    lab.first().send(from(PUBLIC, "/metrics")).await.expect_body("2");
}

#[tokio::test]
async fn only_json_is_shared_with_clients_that_ask_for_json() {
    let lab = fleet(TTL).await;
    lab.origin.on("/*", |call: &Call| match call.header("Accept").as_deref() {
        Some("application/json") => ok("{}").header("Content-Type", "application/json"),
        _ => ok("<p>").header("Content-Type", "text/html"),
    });
    let accepting = |accept| get("/albums").header("Accept", accept);
    for node in [lab.first(), lab.last(), lab.first()] {
        node.send(accepting("*/*")).await.expect_body("<p>");
        node.send(accepting("application/json")).await.expect_body("{}");
        node.get("/albums").await.expect_body("<p>").expect_hit();
    }
    lab.origin.expect_calls(2);
}

#[tokio::test]
async fn a_query_keeps_its_order_and_a_purge_covers_every_order() {
    let lab = fleet("").await;
    lab.origin.on("/*", crate::lab::numbered);
    let orders = ["/list?by_name=1&by_year=1", "/list?by_year=1&by_name=1"];
    lab.first().get(orders[0]).await.expect_body("1");
    lab.first().get(orders[1]).await.expect_body("2");
    assert_eq!(lab.purged_by(&orders, &json!({ "urls": [orders[1]] })).await, orders);
}

#[tokio::test]
async fn a_head_that_misses_goes_on_as_it_came_and_one_that_can_hits() {
    let lab = fleet(TTL).await;
    lab.origin.on("/*", call_number);
    let head = request("HEAD", "/file").header("Cookie", "_ga=1");
    lab.first().send(head.clone()).await.expect_not_stored("as-sent");
    let call = lab.origin.last_call();
    assert_eq!((&*call.method, call.header("Cookie").as_deref()), ("HEAD", Some("_ga=1")));

    lab.first().get("/file").await.expect_stored();
    lab.last().send(head).await.expect_hit_in("l2");
}

#[tokio::test]
async fn if_range_goes_with_a_range_of_items() {
    let lab = fleet(TTL).await;
    lab.origin.on("/*", |call: &Call| ok(call.header("If-Range").unwrap_or_default()));
    for version in ["\"1\"", "\"2\""] {
        let read = get("/rows").header("Range", "items=0-9").header("If-Range", version);
        lab.first().send(read).await.expect_body(version);
    }
}

#[tokio::test]
async fn an_analytics_cookie_does_not_stop_revalidation() {
    let lab = fleet(TTL).await;
    lab.origin.on("/*", ok("soup").cache_control("no-cache").header("ETag", "\"1\""));
    for _ in 0..2 {
        lab.first().send(get("/menu").header("Cookie", "_ga=1")).await.expect_body("soup");
    }
    assert_eq!(lab.origin.last_call().header("If-None-Match").as_deref(), Some("\"1\""));
}

#[tokio::test]
async fn a_key_that_is_only_revalidated_does_not_cost_a_caller_the_credential() {
    let lab = fleet("ttl = '60s'\nscope = 'public'").await;
    lab.origin.on("/*", |call: &Call| {
        let user = call.header("Authorization").unwrap_or("nobody".into());
        ok(user).cache_control("no-cache").header("ETag", "\"1\"")
    });
    lab.first().get("/me").await.expect_body("nobody");
    lab.first().send(get("/me").header("Authorization", "ann")).await.expect_body("ann");
    lab.first().get("/me").await.expect_body("nobody");
}

#[tokio::test]
async fn a_private_page_on_a_public_route_is_each_users_own_and_so_is_its_429() {
    let lab = fleet("ttl = '60s'\nscope = 'public'").await;
    lab.origin.on("/*", |call: &Call| match call.header("Authorization").as_deref() {
        Some("Bearer greedy") => status(429).header("Retry-After", "60"),
        user => ok(user.unwrap_or("nobody")).cache_control("private"),
    });
    let read = async |user| lab.first().send(get("/me").header("Authorization", user)).await;
    read("Bearer ann").await.expect_body("Bearer ann").expect_not_stored("private");
    read("Bearer greedy").await.expect_status(429);
    read("Bearer greedy").await.expect_says("detail=origin-throttled");
    read("Bearer ben").await.expect_body("Bearer ben");
}

#[tokio::test]
async fn a_request_for_an_uncacheable_key_goes_on_with_all_that_it_had() {
    let ignoring = format!("{TTL}\nkey.ignore_query = ['utm']");
    for (keys, cookie) in
        [(ignoring.clone(), "_ga=1"), (ignoring + "\nscope = 'public'", "_ga=1; id=2")]
    {
        let lab = fleet(&keys).await;
        lab.origin.on("/*", ok("counted").cache_control("no-store"));
        let read = get("/track?utm=1").header("Cookie", cookie);
        lab.first().send(read.clone()).await;
        for node in &lab.nodes {
            node.send(read.clone()).await.expect_body("counted");
            let call = lab.origin.last_call();
            assert_eq!(
                (&*call.target, call.header("Cookie").as_deref()),
                ("/track?utm=1", Some(cookie))
            );
        }

        // The origin has seen more than the key holds, so that reply is nobody else's.
        lab.origin.on("/*", call_number);
        lab.first().send(read).await.expect_not_stored("as-sent");
        lab.first().get("/track").await.expect_stored();
    }
}
