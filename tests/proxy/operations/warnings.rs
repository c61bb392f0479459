//! An origin that is of no use, a lost member and a lost Redis each get a warning.

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::lab::{Gate, Lab, ok, request, status, until};

async fn until_shown(lab: &Lab, warning: &str) {
    until(warning, async || lab.first().status().await["warnings"].to_string().contains(warning))
        .await;
}

async fn expect_state(lab: &Lab, state: &str, warning: &str) {
    until_shown(lab, warning).await;
    assert_eq!(lab.first().status().await["upstreams"][0]["state"], state);
}

#[tokio::test]
async fn an_origin_that_hangs_is_a_warning_before_any_timeout_and_a_poll_or_an_upload_is_none() {
    let routes = "routes = [{ path = '/poll', cache = false }]";
    let polled = Lab::builder().without_redis().config(routes).start().await;
    let poll_gate = polled.origin.hold("/poll", ok(""));
    let _poll = polled.first().spawn_get("/poll");
    poll_gate.reached().await;

    let _posted_poll = polled.first().spawn(request("POST", "/poll"));
    let mut upload = TcpStream::connect(polled.first().proxy_address()).await.unwrap();
    upload.write_all(b"PUT /a HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nso").await.unwrap();
    polled.first().until_metric("herdgate_origin_requests_total", 3).await;

    let streamed = Lab::builder().without_redis().config(routes).start().await;
    let stream_gate = Gate::default();
    streamed.origin.on("/poll", ok("so").wait_at(&stream_gate).body("up"));
    let _stream = streamed.first().spawn(request("POST", "/poll"));
    stream_gate.reached().await;

    let lab = Lab::builder().without_redis().start().await;
    let gate = lab.origin.hold("/a", ok("soup"));
    let read = lab.first().spawn_get("/a");
    expect_state(&lab, "not answering", "has answered nothing").await;
    gate.open();
    read.await.expect_body("soup");
    for lab in [lab, polled, streamed] {
        assert_eq!(lab.first().status().await["upstreams"][0]["state"], "up");
    }
}

#[tokio::test]
async fn so_is_one_that_hangs_on_a_post_or_in_the_middle_of_a_body() {
    let gate = Gate::default();
    let posted = Lab::builder().without_redis().start().await;
    let _held = posted.origin.hold("/a", ok(""));
    let _post = posted.first().spawn(request("POST", "/a").body("soup"));
    let stalled = Lab::builder().without_redis().start().await;
    stalled.origin.on("/a", ok("so").max_age(60).wait_at(&gate).body("up"));
    let _read = stalled.first().spawn_get("/a");
    for lab in [&posted, &stalled] {
        expect_state(lab, "not answering", "has answered nothing").await;
    }
}

#[tokio::test]
async fn one_429_or_one_cut_body_is_a_warning_until_a_whole_reply_comes() {
    for (reply, warning) in [
        (status(429).header("Retry-After", "60"), "429 Too Many Requests"),
        (ok("sou").max_age(60).cut(), "cut short"),
    ] {
        let lab = Lab::builder().without_redis().start().await;
        lab.origin.on("/a", reply);
        lab.first().send_raw("GET /a HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n").await;
        expect_state(&lab, "failing", warning).await;
        lab.origin.on("/b", ok("soup").max_age(60));
        lab.first().get("/b").await.expect_stored();
        assert_eq!(lab.first().status().await["upstreams"][0]["state"], "up");
    }
}

#[tokio::test]
async fn a_quota_that_is_used_up_is_a_warning() {
    let limits = "upstreams.origin = { quota = '1/h', queue_timeout = '100ms' }";
    let lab = Lab::builder().config(limits).start_ready().await;
    lab.origin.on("/*", ok("soup"));
    lab.first().get("/a").await.expect_status(200);
    lab.first().get("/b").await.expect_problem(503);
    expect_state(&lab, "quota used up", "has used up its `quota`").await;
}

#[tokio::test]
async fn members_that_have_gone_keep_their_errors_and_only_a_lost_one_is_a_warning() {
    let mut lab = Lab::builder().nodes(3).config("redis.member_ttl = '1200ms'").start_ready().await;
    lab.origin.on("/*", status(500));
    let errors =
        async |lab: &Lab| lab.first().status().await["traffic"]["last_minute"]["errors"].clone();
    lab.nodes[2].get("/a").await.expect_status(500);
    until("its report", async || errors(&lab).await == 1).await;
    lab.nodes[2].kill();
    lab.nodes[1].get("/b").await.expect_status(500);
    lab.nodes[1].terminate().await;

    until_shown(&lab, &format!("{} is lost", lab.nodes[2].proxy_address())).await;
    let status = lab.first().status().await;
    assert_eq!(status["warnings"].as_array().unwrap().len(), 1, "{status}");
    assert_eq!(errors(&lab).await, 2);
    assert_eq!(status["recent_routes"][0]["requests"], 2);

    lab.redis_mut().kill();
    until_shown(&lab, "Redis is unreachable").await;
    assert_eq!(lab.first().status().await["traffic_is_whole"], false);
}
