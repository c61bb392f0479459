//! What passes through the proxy, what stops there, and what it adds.

use crate::lab::{Call, Lab, get, ok, request, status};

#[tokio::test]
async fn each_write_to_a_warm_url_reaches_the_origin_once() {
    let lab = Lab::with_nodes(1).await;
    let node = &lab.nodes[0];
    lab.origin.on("/x", |call: &Call| ok(&call.method).max_age(60));
    node.get("/x").await.expect_stored();

    let methods = ["POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
    for method in methods {
        let response = node.send(request(method, "/x").body("payload")).await;
        response.expect_body(method).expect_says("fwd=method");
        assert_eq!(lab.origin.last_call().body, b"payload");
    }
    lab.origin.expect_calls(1 + methods.len());
    node.get("/x").await.expect_body("GET");
}

#[tokio::test]
async fn a_chunked_upload_arrives_whole() {
    let lab = Lab::builder().without_redis().start().await;
    lab.origin.on("/orders", status(201));
    let reply = lab.nodes[0]
        .send_raw(
            "POST /orders HTTP/1.1\r\nHost: api.test\r\nConnection: close\r\n\
             Transfer-Encoding: chunked\r\n\r\n4\r\nsoup\r\na\r\n and bread\r\n0\r\n\r\n",
        )
        .await;
    assert!(reply.starts_with("HTTP/1.1 201"), "{reply}");
    assert_eq!(lab.origin.last_call().body, b"soup and bread");
}

#[tokio::test]
async fn a_malformed_request_is_refused_and_goes_no_further() {
    let lab = Lab::builder().without_redis().start().await;
    for bytes in [
        "this is not HTTP\r\n\r\n",
        "GET /menu HTTP/1.1\r\nConnection: close\r\n\r\n",
        "GET /menu HTTP/1.1\r\nHost: a.test\r\nHost: b.test\r\nConnection: close\r\n\r\n",
    ] {
        let reply = lab.nodes[0].send_raw(bytes).await;
        assert!(reply.starts_with("HTTP/1.1 400"), "{bytes:?} got {reply}");
    }
    lab.origin.expect_calls(0);
}

#[tokio::test]
async fn hop_by_hop_headers_stop_at_the_proxy_in_both_directions() {
    let lab = Lab::with_nodes(1).await;
    let reply = ok("soup")
        .max_age(60)
        .header("Connection", "X-Hop")
        .header("X-Hop", "1")
        .header("Keep-Alive", "timeout=5")
        .header("X-End-To-End", "1");
    lab.origin.on("/menu", reply);

    // A miss, a hit, and a request that bypasses the cache.
    for method in ["GET", "GET", "POST"] {
        let hopping = request(method, "/menu")
            .header("Connection", "X-Hop")
            .header("X-Hop", "1")
            .header("Keep-Alive", "timeout=5")
            .header("Proxy-Connection", "keep-alive")
            .header("X-End-To-End", "1");
        lab.nodes[0]
            .send(hopping)
            .await
            .expect_header("X-End-To-End", "1")
            .expect_no_header("X-Hop")
            .expect_no_header("Keep-Alive");
    }
    lab.origin.expect_calls(2);
    for call in lab.origin.calls() {
        for name in ["X-Hop", "Keep-Alive", "Proxy-Connection"] {
            assert_eq!(call.header(name), None, "{call:?}");
        }
        assert_eq!(call.header("X-End-To-End").unwrap(), "1");
    }
}

#[tokio::test]
async fn the_proxy_appends_itself_to_via() {
    let lab = Lab::builder().without_redis().start().await;
    lab.origin.on("/menu", ok("soup"));
    lab.nodes[0].send(get("/menu").header("Via", "1.1 edge")).await.expect_body("soup");
    assert_eq!(lab.origin.last_call().header("Via").unwrap(), "1.1 edge, 1.1 herdgate");
}

#[tokio::test]
async fn forwarded_headers_from_a_stranger_are_overwritten() {
    let call = forward_claims("").await;
    assert_eq!(call.header("X-Forwarded-For").unwrap(), "127.0.0.1");
    assert_eq!(call.header("X-Forwarded-Host").unwrap(), "api.test");
    assert_eq!(call.header("X-Forwarded-Proto").unwrap(), "http");
}

#[tokio::test]
async fn forwarded_headers_from_a_trusted_proxy_are_kept() {
    let call = forward_claims("server.trusted_proxies = ['127.0.0.0/8']").await;
    assert_eq!(call.header("X-Forwarded-For").unwrap(), "192.0.2.7, 127.0.0.1");
    assert_eq!(call.header("X-Forwarded-Host").unwrap(), "public.test");
    assert_eq!(call.header("X-Forwarded-Proto").unwrap(), "https");
}

async fn forward_claims(config: &str) -> Call {
    let lab = Lab::builder().without_redis().config(config).start().await;
    lab.origin.on("/menu", ok("soup"));
    let claims = get("/menu")
        .header("X-Forwarded-For", "192.0.2.7")
        .header("X-Forwarded-Host", "public.test")
        .header("X-Forwarded-Proto", "https");
    lab.nodes[0].send(claims).await.expect_body("soup");
    lab.origin.last_call()
}

#[tokio::test]
async fn a_fetch_that_loops_back_into_the_fleet_gets_508_instead_of_waiting_for_itself() {
    let lab = Lab::with_nodes(2).await;
    let gate = lab.origin.hold("/menu", ok("soup").max_age(60));
    let outer = lab.nodes[0].spawn(get("/menu").header("CDN-Loop", "another-cdn"));
    gate.reached().await;

    let trail = lab.origin.last_call().header("CDN-Loop").unwrap();
    assert!(trail.starts_with("another-cdn, "), "{trail}");
    for node in &lab.nodes {
        node.send(get("/menu").header("CDN-Loop", &trail)).await.expect_problem(508);
    }
    gate.open();
    outer.await.expect_body("soup");
    lab.origin.expect_calls(1);
}
