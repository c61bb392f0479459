//! Requests that are too large, or whose end is in doubt, are refused.

use super::support::alone;
use crate::lab::{Lab, Wire, ok, request};

const SMALL_BODIES: &str = "server.max_request_body = '1KiB'";

/// Sends a request made of these parts, and returns the status of the first reply.
async fn status_of(lab: &Lab, line: &str, fields: &str, body: &str) -> u16 {
    let mut client = Wire::to(lab.first().proxy_address()).await;
    client.send(format!("{line} HTTP/1.1\r\nHost: api.test\r\n{fields}\r\n{body}")).await;
    client.expect_head("HTTP/1.1 ").await[9..12].parse().unwrap()
}

#[tokio::test]
async fn a_url_over_8192_bytes_gets_414() {
    let lab = alone("").await;
    lab.origin.on("/*", ok("soup"));
    let url = |length: usize| format!("/menu?{}", "a".repeat(length - "/menu?".len()));
    lab.first().get(&url(8192)).await.expect_body("soup");
    lab.first().get(&url(8193)).await.expect_problem(414);
    lab.origin.expect_calls(1);
}

#[tokio::test]
async fn a_head_over_64_kib_or_1000_fields_gets_431() {
    let lab = alone("").await;
    lab.origin.on("/menu", ok("soup"));
    let long = |length| format!("X-Long: {}\r\n", "a".repeat(length));
    // `Host` is one more.
    let many = |count| (0..count).map(|index| format!("X-{index}: 1\r\n")).collect::<String>();
    for (fields, code) in
        [(long(63 * 1024), 200), (long(65 * 1024), 431), (many(999), 200), (many(1000), 431)]
    {
        assert_eq!(status_of(&lab, "GET /menu", &fields, "").await, code, "{} bytes", fields.len());
    }
    lab.origin.expect_calls(2);
}

#[tokio::test]
async fn a_body_over_the_limit_gets_413_whether_declared_or_chunked() {
    let lab = Lab::builder().without_redis().config(SMALL_BODIES).start().await;
    lab.origin.on("/orders", ok("thanks"));
    for upload in [
        request("POST", "/orders"),
        request("POST", "/orders").header("Transfer-Encoding", "chunked"),
    ] {
        lab.first().send(upload.clone().body([b'a'; 1024])).await.expect_body("thanks");
        lab.first().send(upload.body([b'a'; 1025])).await.expect_problem(413);
    }
    // The client is not invited to send what will be refused.
    let asking = "Content-Length: 1025\r\nExpect: 100-continue\r\n";
    assert_eq!(status_of(&lab, "POST /orders", asking, "").await, 413);
    lab.origin.expect_calls(2);
}

#[tokio::test]
async fn ambiguous_framing_gets_400_and_nothing_reaches_the_origin() {
    let lab = alone("").await;
    for fields in [
        "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n",
        "Transfer-Encoding: chunked\r\nContent-Length: 5\r\n",
        "Content-Length: 5\r\nContent-Length: 0\r\n",
        "Content-Length: 5, 0\r\n",
        "Content-Length: +5\r\n",
        "Transfer-Encoding : chunked\r\n",
    ] {
        let mut client = Wire::to(lab.first().proxy_address()).await;
        let next = "GET /next HTTP/1.1\r\nHost: api.test\r\nConnection: close\r\n\r\n";
        let first = format!("POST /orders HTTP/1.1\r\nHost: api.test\r\n{fields}\r\n0\r\n\r\n");
        client.send(first + next).await;
        let replies = client.rest().await;
        assert!(replies.starts_with("HTTP/1.1 400"), "{fields:?} got {replies}");
        assert_eq!(replies.matches("HTTP/1.1 ").count(), 1, "{fields:?} got {replies}");
    }
    lab.origin.expect_calls(0);
}

#[tokio::test]
async fn ambiguous_framing_is_refused_later_on_a_connection_too() {
    let lab = alone("").await;
    lab.origin.on("/orders", ok("thanks"));
    let mut client = Wire::to(lab.first().proxy_address()).await;
    let start = "POST /orders HTTP/1.1\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\n";
    client.send(format!("{start}\r\n4\r\nsoup\r\n0\r\n\r\n")).await;
    client.read_through("thanks").await;
    client.send(format!("{start}Content-Length: 5\r\n\r\n0\r\n\r\n")).await;
    client.expect_head("HTTP/1.1 400").await;
    lab.origin.expect_calls(1);
}

#[tokio::test]
async fn a_transfer_coding_other_than_chunked_is_refused() {
    let lab = alone("").await;
    lab.origin.on("/orders", ok("thanks"));
    for codings in ["gzip", "gzip, chunked", "chunked, gzip", "chunked, chunked", "identity"] {
        let field = format!("Transfer-Encoding: {codings}\r\n");
        let code = status_of(&lab, "POST /orders", &field, "0\r\n\r\n").await;
        assert!(matches!(code, 400 | 501), "{codings} got {code}");
    }
    lab.origin.expect_calls(0);
}
