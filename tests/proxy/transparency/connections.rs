//! No reply is lost to the way in which a connection ends.

use crate::http::support::{alone, before_bare_origin};
use crate::lab::{Authority, BareOrigin, Lab, Wire, ok, raw, request};

/// More than the sockets on the way can buffer.
const UPLOAD: usize = 32 << 20;
const REFUSAL: &str = "HTTP/1.1 401 No\r\nContent-Length: 7\r\n\r\nsign in";

/// Sends all of it before it reads anything, as many clients do.
fn upload(lab: &Lab) -> tokio::task::JoinHandle<String> {
    let address = lab.first().proxy_address();
    tokio::spawn(async move {
        let mut client = Wire::to(address).await;
        client
            .send(format!("POST /a HTTP/1.1\r\nHost: h\r\nContent-Length: {UPLOAD}\r\n\r\n"))
            .await;
        client.send_all(vec![b'x'; UPLOAD]).await;
        client.finish().await
    })
}

#[tokio::test]
async fn an_early_refusal_reaches_a_client_that_is_still_sending() {
    let (lab, origin) = before_bare_origin("").await;
    for closes_at_once in [false, true, true, true] {
        let client = upload(&lab);
        let mut backend = origin.accept().await;
        backend.expect_head("POST").await;
        backend.send(REFUSAL).await;
        let _kept = (!closes_at_once).then_some(backend);
        let reply = client.await.unwrap();
        assert!(reply.contains("connection: close") && reply.ends_with("sign in"), "{reply}");
    }
    lab.first().reload("server.max_request_body = '1KiB'").await.expect_status(200);
    assert!(upload(&lab).await.unwrap().starts_with("HTTP/1.1 413"));
}

#[tokio::test]
async fn an_upload_that_is_accepted_early_still_arrives() {
    let (lab, origin) = before_bare_origin("").await;
    let mut client = Wire::to(lab.first().proxy_address()).await;
    client.send("POST /a HTTP/1.1\r\nHost: h\r\nContent-Length: 8\r\n\r\nsoup").await;
    let mut backend = origin.accept().await;
    backend.read_through("soup").await;
    backend.send("HTTP/1.1 202 OK\r\nContent-Length: 0\r\n\r\n").await;
    // curl stops sending when it sees that.
    assert!(!client.expect_head("HTTP/1.1 202").await.contains("connection: close"));
    client.send("stewGET /next HTTP/1.1\r\nHost: h\r\n\r\n").await;
    backend.read_through("stew").await;
    origin.accept().await.expect_head("GET /next").await;
}

#[tokio::test]
async fn an_upload_goes_on_while_its_reply_waits_for_the_client() {
    let (lab, origin) = before_bare_origin("").await;
    let client = upload(&lab);
    let mut backend = origin.accept().await;
    backend.expect_head("POST").await;
    let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {UPLOAD}\r\n\r\n");
    backend.send_while_reading(head + &"y".repeat(UPLOAD), UPLOAD).await;
    assert!(client.await.unwrap().len() > UPLOAD);
}

#[tokio::test]
async fn a_reply_that_breaks_off_at_once_keeps_its_head() {
    let lab = alone("cache = false").await;
    lab.origin.on("/*", raw("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nsoup").cut());
    for method in ["GET", "POST"].repeat(10) {
        let reply = lab.first().send_raw(format!("{method} /a HTTP/1.1\r\nHost: h\r\n\r\n")).await;
        assert!(reply.starts_with("HTTP/1.1 200"), "{method}: {reply}");
    }
}

#[tokio::test]
async fn a_client_that_half_closes_gets_its_replies() {
    let lab = alone("").await;
    let gate = lab.origin.hold("/*", ok("soup"));
    let mut client = Wire::to(lab.first().proxy_address()).await;
    client.send("GET /a HTTP/1.1\r\nHost: h\r\n\r\nPUT /a HTTP/1.1\r\nHost: h\r\nContent-Length: 1\r\n\r\nx").await;
    client.half_close().await;
    gate.reached().await;
    gate.open();
    assert_eq!(client.rest().await.matches("soup").count(), 2);
}

#[tokio::test]
async fn a_client_that_has_gone_does_not_hold_a_silent_stream_for_ever() {
    let (lab, origin) = before_bare_origin("server.client_timeout = '500ms'").await;
    let mut client = Wire::to(lab.first().proxy_address()).await;
    client.send("POST /a HTTP/1.1\r\nHost: h\r\n\r\n").await;
    let mut backend = origin.accept().await;
    backend.expect_head("POST").await;
    backend.send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n").await;
    client.expect_head("HTTP/1.1 200").await;
    drop(client);
    assert_eq!(backend.rest().await, "");
}

#[tokio::test]
async fn an_idle_connection_is_reused_and_then_closed_before_the_origin_would() {
    for (config, field) in
        [("", ""), ("upstreams.origin.idle_timeout = '1h'", "Keep-Alive: max=9, timeout=2\r\n")]
    {
        let (lab, origin) = before_bare_origin(config).await;
        let mut client = lab.first().spawn(request("PUT", "/a"));
        let mut backend = origin.accept().await;
        for is_last in [false, true] {
            backend.expect_head("PUT").await;
            backend.send(format!("HTTP/1.1 200 OK\r\n{field}Content-Length: 4\r\n\r\nsoup")).await;
            (&mut client).await.expect_body("soup");
            if !is_last {
                client = lab.first().spawn(request("PUT", "/a"));
            }
        }
        assert_eq!(backend.rest().await, "");
    }
}

#[tokio::test]
async fn a_write_is_not_sent_on_a_connection_that_the_origin_has_closed() {
    let (lab, origin) = before_bare_origin("upstreams.origin.idle_timeout = '1h'").await;
    for _ in 0..3 {
        let client = lab.first().spawn(request("POST", "/a"));
        let mut backend = origin.accept().await;
        backend.expect_head("POST").await;
        backend.send(REFUSAL).await;
        client.await.expect_status(401);
        backend.half_close().await;
        lab.first().status().await;
    }
}

#[tokio::test]
async fn a_member_that_is_silent_in_the_handshake_is_passed_over() {
    let (mut lab, authority, silent) =
        (Lab::builder().nodes(0).start().await, Authority::generate(), BareOrigin::start());
    let urls = format!(
        "['https://{}', 'https://localhost:{}']",
        silent.address(),
        authority.front(&lab.origin)
    );
    lab.add_node(&format!(
        "[upstreams.origin]\nurl = {urls}\nconnect_timeout = '2s'\n{}",
        authority.setting()
    ))
    .await;
    lab.origin.on("/*", ok("soup"));
    lab.first().get("/a").await.expect_body("soup");
}

#[tokio::test]
async fn a_self_signed_certificate_can_be_its_own_authority() {
    let other = Authority::self_signed(&["localhost"], 2100, true);
    let cases = [
        (&["localhost"][..], 2100, true, 200),
        (&[], 2100, true, 200),
        (&["else.test"], 2100, true, 502),
        (&["localhost"], 2000, true, 502),
        (&["localhost"], 2100, false, 502),
    ];
    for ((names, until, is_listed, status), is_ca) in
        cases.into_iter().flat_map(|case| [(case, true), (case, false)])
    {
        let (mut lab, own) = (
            Lab::builder().without_redis().nodes(0).start().await,
            Authority::self_signed(names, until, is_ca),
        );
        let (port, ca) = (own.front(&lab.origin), if is_listed { &own } else { &other }.setting());
        lab.add_node(&format!("[upstreams.origin]\nurl = 'https://localhost:{port}'\n{ca}")).await;
        lab.origin.on("/*", ok("soup"));
        lab.first().get("/a").await.expect_status(status);
    }
}
