//! Browsers: our own replies, and preflights.

use crate::lab::{Call, Lab, Request, get, ok, request, reset, status};

const ALLOW: &str = "Access-Control-Allow-Origin";
const APP: &str = "https://app.test";

async fn lab(origins: &str) -> Lab {
    let config = format!(
        "server.cors_origins = {origins}
         routes = [
            {{ path = '/int/{{id}}', params.id.type = 'int' }},
            {{ path = '/fallback', fallback.body = '[]' }},
            {{ path = '/page', compose.menu.path = '/menu' }},
         ]"
    );
    let lab = Lab::builder().without_redis().config(&config).start().await;
    lab.origin.on("/*", reset());
    lab.origin.on("/menu", ok("[]"));
    lab
}

fn preflight(path: &str, origin: &str, method: &str) -> Request {
    request("OPTIONS", path)
        .header("Origin", origin)
        .header("Access-Control-Request-Method", method)
}

#[tokio::test]
async fn a_listed_origin_can_read_every_reply_of_ours_and_the_origins_are_left_alone() {
    let lab = lab("['HTTPS://App.test:443/']").await;
    for path in ["/int/x", "/%zz", "/down", "/fallback", "/page"] {
        let allowed = lab.first().send(get(path).header("Origin", APP)).await;
        allowed.expect_header(ALLOW, APP).expect_header("Access-Control-Allow-Credentials", "true");
        let stranger = lab.first().send(get(path).header("Origin", "https://else.test")).await;
        stranger.expect_no_header(ALLOW).expect_header("Vary", "Origin");
    }
    lab.first().send(get("/menu").header("Origin", APP)).await.expect_no_header(ALLOW);
}

#[tokio::test]
async fn a_preflight_that_we_answer_succeeds_for_a_listed_origin() {
    let lab = lab(&format!("['{APP}', '*']")).await;
    for path in ["/page", "/down"] {
        let asked =
            preflight(path, APP, "PUT").header("Access-Control-Request-Headers", "authorization");
        let response = lab.first().send(asked).await;
        response.expect_status(204).expect_header("Access-Control-Allow-Headers", "authorization");
    }
    let stranger = |method| lab.first().send(preflight("/page", "https://else.test", method));
    stranger("PUT").await.expect_status(405);
    let read = stranger("GET").await;
    read.expect_status(204)
        .expect_header(ALLOW, "*")
        .expect_no_header("Access-Control-Allow-Credentials");
}

#[tokio::test]
async fn preflights_are_cached_by_what_they_ask_also_behind_a_login() {
    let route = "cache_methods = ['GET', 'options']\nscope = 'user'";
    let lab = Lab::builder().without_redis().catch_all(route).start().await;
    lab.origin.on("/*", |call: &Call| {
        status(204).max_age(60).header(ALLOW, &call.header("Origin").unwrap_or_default())
    });
    for (origin, method) in [(APP, "PUT"), (APP, "DELETE"), ("https://else.test", "PUT")] {
        let ask = || lab.first().send(preflight("/menu", origin, method));
        ask().await.expect_stored();
        ask().await.expect_hit().expect_header(ALLOW, origin);
    }
    assert_eq!(lab.origin.last_call().method, "OPTIONS");
    lab.first().get("/menu").await.expect_not_stored("no-credentials");
}
