//! Which requests count as the same.

use crate::lab::{Call, Lab, get, ok, request};

#[tokio::test]
async fn each_host_gets_its_own_response() {
    let lab = Lab::with_nodes(2).await;
    lab.origin.on("/x", |call: &Call| ok(call.header("Host").unwrap()).max_age(60));
    for node in &lab.nodes {
        for host in ["a.test", "b.test"] {
            node.send(get("/x").header("Host", host)).await.expect_body(host);
        }
    }
    lab.origin.expect_calls(2);
}

#[tokio::test]
async fn urls_that_an_origin_may_tell_apart_are_stored_apart() {
    let lab = Lab::with_nodes(1).await;
    lab.origin.on("/*", |call: &Call| ok(&call.target).max_age(60));
    for target in ["/a/b", "/a/b/", "/a%2Fb", "/A/b", "/a/b?x=1", "/a/b?x=1&x=2", "/a/b?x=2&x=1"] {
        lab.nodes[0].get(target).await.expect_body(target).expect_stored();
    }
}

#[tokio::test]
async fn dot_segments_do_not_matter() {
    let lab = Lab::with_nodes(1).await;
    lab.origin.on("/menu", ok("soup").max_age(60));
    lab.nodes[0].get("/menu?a=1&b=2").await.expect_stored();
    lab.nodes[0].get("/old/../menu?a=1&b=2").await.expect_hit();
}

#[tokio::test]
async fn under_a_route_ttl_unknown_headers_are_keyed_and_harmless_ones_are_not() {
    let lab = Lab::builder().catch_all("ttl = '60s'").start().await;
    let node = &lab.nodes[0];
    lab.origin.on("/menu", |call: &Call| ok(call.header("X-Branch").unwrap()));
    let at = |branch| get("/menu").header("X-Branch", branch);

    node.send(at("north")).await.expect_body("north").expect_stored();
    node.send(at("south")).await.expect_body("south").expect_stored();
    let browser = at("north").header("User-Agent", "Mozilla/5.0").header("X-Request-Id", "7");
    node.send(browser).await.expect_body("north").expect_hit();
}

#[tokio::test]
async fn head_and_get_share_an_entry() {
    let lab = Lab::with_nodes(1).await;
    lab.origin.on("/menu", ok("soup").max_age(60));
    lab.nodes[0].get("/menu").await.expect_body("soup");
    let head = lab.nodes[0].send(request("HEAD", "/menu")).await;
    head.expect_body("").expect_header("Content-Length", "4");
    lab.origin.expect_calls(1);
}
