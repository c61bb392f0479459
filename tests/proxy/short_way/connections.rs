//! What holds for any connection holds for one that only ever hits.

use rustix::process::Signal;
use serde_json::json;

use crate::lab::{Lab, Wire, get, ok, until};

const CHARGED: &str = "herdgate_memory_charged_bytes";

fn read_of(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: api.test\r\n\r\n")
}

/// With a connection that has had a hit.
async fn after_a_hit(config: &str) -> (Lab, Wire) {
    let lab = Lab::builder().without_redis().config(config).catch_all("").start().await;
    lab.origin.on("/*", ok("soup.").max_age(600));
    lab.first().get("/a").await.expect_stored();
    let mut wire = Wire::to(lab.first().proxy_address()).await;
    wire.send(read_of("/a")).await;
    assert!(wire.read_through("soup.").await.contains("; hit"));
    (lab, wire)
}

#[tokio::test]
async fn it_is_closed_when_idle_and_refused_when_a_head_is_slow() {
    let (_lab, idle) = after_a_hit("server.client_timeout = '500ms'").await;
    assert_eq!(idle.rest().await, "");
    let (_lab, mut slow) = after_a_hit("server.client_timeout = '500ms'").await;
    slow.send("GET /a HTTP/1.1\r\n").await;
    slow.expect_head("HTTP/1.1 408").await;
}

#[tokio::test]
async fn it_sees_a_reload_and_a_purge() {
    let (lab, mut wire) = after_a_hit("").await;
    let routes = "routes = [{ path = '/{*rest}', response_headers.set.X-New = '1' }]";
    lab.first().reload(routes).await.expect_status(200);
    wire.send(read_of("/a")).await;
    assert!(wire.read_through("soup.").await.contains("x-new: 1"));
    lab.first().purge(json!({ "all": true })).await.expect_status(200);
    wire.send(read_of("/a")).await;
    assert!(wire.read_through("soup.").await.contains("stored"));
}

#[tokio::test]
async fn a_shutdown_closes_it_after_the_response_that_is_under_way() {
    let (mut lab, mut wire) = after_a_hit("").await;
    let body = "x".repeat(8_000_000) + "end";
    lab.origin.on("/large", ok(&body).max_age(600));
    lab.first().get_until("/large", |response| response.says("hit")).await;
    let mut idle = Wire::to(lab.first().proxy_address()).await;
    idle.send(read_of("/a")).await;
    idle.read_through("soup.").await;
    wire.send(read_of("/large")).await;
    wire.expect_head("HTTP/1.1 200").await;

    lab.first().signal(Signal::TERM);
    assert_eq!(idle.rest().await, "");
    assert!(wire.rest().await == body);
    assert!(lab.nodes[0].exit().await.success());
}

#[tokio::test]
async fn a_hit_that_says_close_is_the_last_on_its_connection() {
    let (lab, mut wire) = after_a_hit("server.shutdown_delay = '20s'").await;
    lab.first().signal(Signal::TERM);
    until("the stop to begin", async || lab.first().admin(get("/readyz")).await.status() == 503)
        .await;
    wire.send(read_of("/a") + "POST /a HTTP/1.1\r\nHost: api.test\r\n\r\n").await;
    let reply = wire.finish().await;
    assert!(reply.contains("connection: close") && reply.contains("max-age=600"), "{reply}");
    assert_eq!(lab.origin.calls().len(), 1);
}

#[tokio::test]
async fn a_hit_waits_behind_a_response_that_hyper_has_yet_to_send() {
    let (lab, mut wire) = after_a_hit("").await;
    let body = "x".repeat(8_000_000);
    lab.origin.on("/large", ok(&body).max_age(600));
    wire.send(["/large", "/a", "/large", "/a"].map(read_of).concat()).await;
    let replies = wire.finish().await;
    let bodies =
        replies.split("HTTP/1.1 200").skip(1).map(|reply| reply.split_once("\r\n\r\n").unwrap().1);
    assert!(bodies.eq([&body, "soup.", &body, "soup."]));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_hot_large_body_is_sent_from_a_file_that_is_charged_and_let_go() {
    let (lab, _) = after_a_hit("").await;
    let body: String = (0..100_000).map(|number| format!("{number} ")).collect();
    lab.origin.on("/large", ok(&body).max_age(600));
    until("a second copy on the account", async || {
        for _ in 0..8 {
            lab.first().get("/large").await.expect_body(&body);
        }
        lab.first().metric(CHARGED).await > 2 * body.len()
    })
    .await;
    let mut wire = Wire::to(lab.first().proxy_address()).await;
    wire.send(read_of("/large").repeat(20)).await;
    assert_eq!(wire.finish().await.matches(&body).count(), 20);

    lab.first().purge(json!({ "all": true })).await.expect_status(200);
    until("both copies to go", async || lab.first().metric(CHARGED).await < body.len()).await;
}
