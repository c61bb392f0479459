//! Replies that curl reads.

use std::io::Write;

use http::Version;

use crate::http::support::alone;
use crate::lab::{get, raw, status};

#[tokio::test]
async fn a_sloppy_head_is_read_in_every_version() {
    let lab = alone("").await;
    let many = format!("{}X-A: 1\r\n", "X-Many: 1\r\n".repeat(90));
    for (fields, expected) in [
        ("X-A : 1\r\n", "1"),
        ("X-A: 1\r\n 2\r\n", "1 2"),
        ("no colon\r\nX-(B): 2\r\nX-A: 1\n", "1"),
        ("Content-Length: 4, 4\r\nX-A: 1\r\n", "1"),
        (&many, "1"),
    ] {
        lab.origin.on(
            "/a",
            raw(format!(
                "HTTP/1.1 200\r\n{fields}Content-Length: 4\r\nConnection: close\r\n\r\nsoup"
            )),
        );
        for version in [Version::HTTP_11, Version::HTTP_2] {
            let response = lab.first().send(get("/a").version(version)).await;
            response
                .expect_body("soup")
                .expect_header("X-A", expected)
                .expect_header("Content-Length", "4");
        }
    }
}

#[tokio::test]
async fn a_head_may_have_hundreds_of_fields() {
    let lab = alone("").await;
    lab.origin.on("/a", raw(format!("HTTP/1.1 200 OK\r\n{}\r\nsoup", "X-Many: 1\r\n".repeat(900))));
    let reply = lab.first().send_raw("GET /a HTTP/1.0\r\n\r\n").await;
    assert_eq!(reply.matches("x-many").count(), 900);
}

#[tokio::test]
async fn a_204_loses_its_length_and_its_body_is_not_taken_for_the_next_reply() {
    let lab = alone("").await;
    lab.origin.on("/a", status(204).body("HTTP/1.1 500 Oops\r\n\r\n"));
    for _ in 0..3 {
        let response = lab.first().send(get("/a").version(Version::HTTP_2)).await;
        response.expect_status(204).expect_no_header("Content-Length");
    }
}

#[tokio::test]
async fn a_transfer_coding_is_undone_or_refused() {
    let lab = alone("ttl = '1m'").await;
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(b"soup").unwrap();
    let zipped = zipped.finish().unwrap();
    let reply = |coding| {
        let head = format!(
            "HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: {coding}, chunked\r\n\r\n{:x}\r\n",
            zipped.len()
        );
        raw([head.as_bytes(), &zipped, b"\r\n0\r\n\r\n"].concat())
    };
    lab.origin.on("/gzip", reply("GZIP"));
    lab.first().get("/gzip").await.expect_body("soup");
    lab.first().get("/gzip").await.expect_body("soup").expect_hit();
    lab.origin.on("/other", reply("compress"));
    lab.first().get("/other").await.expect_problem(502);
}

#[tokio::test]
async fn a_426_keeps_its_upgrade() {
    let lab = alone("").await;
    lab.origin.on("/a", status(426).header("Upgrade", "websocket").header("Connection", "Upgrade"));
    lab.first()
        .get("/a")
        .await
        .expect_header("Upgrade", "websocket")
        .expect_header("Connection", "upgrade");
    lab.first().send(get("/a").version(Version::HTTP_2)).await.expect_status(426);
}
