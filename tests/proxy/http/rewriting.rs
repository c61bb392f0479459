//! What a route or an upstream changes on the way: paths, headers and `Host`.

use super::support::alone;
use crate::lab::{Call, Lab, get, ok, request, status};

async fn under_v1() -> Lab {
    let route = "[[routes]]\npath = '/v1/{*rest}'\nstrip_prefix = '/v1'";
    Lab::builder().without_redis().config(route).start().await
}

#[tokio::test]
async fn a_stripped_prefix_travels_in_a_header_and_stays_in_the_key() {
    let lab = under_v1().await;
    lab.origin.on("/*", |call: &Call| {
        let prefix = call.header("X-Forwarded-Prefix").unwrap_or_default();
        ok(format!("{prefix}|{}", call.target)).max_age(60)
    });
    for (read, seen) in [
        (get("/v1/menu?page=2"), "/v1|/menu?page=2"),
        (get("/menu?page=2"), "|/menu?page=2"),
        (get("/v1/"), "/v1|/"),
        (get("/v1/v1/a%2Fb"), "/v1|/v1/a%2Fb"),
        (get("/v1/claim").header("X-Forwarded-Prefix", "/other"), "/v1|/claim"),
        (request("POST", "/v1/orders"), "/v1|/orders"),
    ] {
        lab.first().send(read).await.expect_body(seen);
    }
}

#[tokio::test]
async fn a_writes_location_is_purged_under_the_public_path() {
    let lab = under_v1().await;
    lab.origin.on("/orders/7", status(404).max_age(60));
    lab.first().get("/v1/orders/7").await.expect_stored();
    lab.origin.on("/orders", status(201).header("Location", "/orders/7"));
    lab.origin.on("/orders/7", ok("soup").max_age(60));
    lab.first().send(request("POST", "/v1/orders")).await.expect_status(201);
    lab.first().get("/v1/orders/7").await.expect_body("soup");
}

#[tokio::test]
async fn headers_are_set_and_removed_on_misses_hits_and_writes() {
    let lab = alone(
        "request_headers = { set = { X-Env = 'prod' }, remove = ['X-Debug'] }
         response_headers = { set = { X-Frame-Options = 'DENY' }, remove = ['Server'] }",
    )
    .await;
    let reply = ok("soup").max_age(60).header("Server", "kitchen");
    lab.origin.on("/menu", reply.header("X-Frame-Options", "SAMEORIGIN"));
    for method in ["GET", "GET", "POST"] {
        let sent = request(method, "/menu").header("X-Env", "test").header("X-Debug", "1");
        let response = lab.first().send(sent).await;
        response.expect_header("X-Frame-Options", "DENY").expect_no_header("Server");
        let call = lab.origin.last_call();
        assert_eq!((call.header("X-Env").as_deref(), call.header("X-Debug")), (Some("prod"), None));
    }
    lab.origin.expect_calls(2);
}

#[tokio::test]
async fn a_credential_that_the_route_sets_is_not_the_clients() {
    for scope in ["auto", "public"] {
        let set = "request_headers.set.Authorization = 'Bearer proxy'";
        let lab = alone(&format!("ttl = '60s'\nscope = '{scope}'\n{set}")).await;
        lab.origin.on("/menu", ok("soup"));
        lab.first().get("/menu").await.expect_stored();
        assert_eq!(lab.origin.last_call().header("Authorization").unwrap(), "Bearer proxy");
        lab.first().get("/menu").await.expect_hit();
    }
}

#[tokio::test]
async fn without_preserve_host_the_clients_host_is_neither_sent_nor_keyed() {
    let config = "upstreams.origin.preserve_host = false";
    let lab = Lab::builder().without_redis().config(config).start().await;
    lab.origin.on("/menu", ok("soup").max_age(60));
    lab.first().send(get("/menu").header("Host", "a.test")).await.expect_stored();
    lab.first().send(get("/menu").header("Host", "b.test")).await.expect_hit();

    let call = lab.origin.last_call();
    assert_eq!(format!("http://{}", call.header("Host").unwrap()), lab.origin.url());
    assert!(!format!("{call:?}").contains("a.test"), "{call:?}");
}

#[tokio::test]
async fn a_trusted_proxys_public_host_is_in_the_key() {
    let config = "server.trusted_proxies = ['127.0.0.0/8']";
    let lab = Lab::builder().without_redis().config(config).start().await;
    lab.origin.on("/menu", |call: &Call| ok(call.header("X-Forwarded-Host").unwrap()).max_age(60));
    for host in ["a.test", "b.test", "a.test"] {
        lab.first().send(get("/menu").header("X-Forwarded-Host", host)).await.expect_body(host);
    }
    lab.origin.expect_calls(2);
}
