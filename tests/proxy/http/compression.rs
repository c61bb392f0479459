//! One fetch serves every `Accept-Encoding`.

use std::io::{Read, read_to_string};

use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder, ZlibDecoder, ZlibEncoder};
use futures_util::future::join_all;

use super::support::{alone, lists};
use crate::lab::{Call, Lab, Reply, Request, Response, get, ok, request, status};

const TRANSCODINGS: &str = "herdgate_transcodings_total";

fn text() -> String {
    "soup of the day, ".repeat(200)
}

fn encode(coding: &str, plain: &str) -> Vec<u8> {
    let (plain, mut bytes) = (plain.as_bytes(), Vec::new());
    match coding {
        "gzip" => GzEncoder::new(plain, Compression::fast()).read_to_end(&mut bytes),
        "deflate" => ZlibEncoder::new(plain, Compression::fast()).read_to_end(&mut bytes),
        "br" => brotli::CompressorReader::new(plain, 4096, 1, 22).read_to_end(&mut bytes),
        _ => return plain.to_vec(),
    }
    .unwrap();
    bytes
}

/// A cacheable JSON reply in this coding.
fn encoded(coding: &str, plain: &str) -> Reply {
    let reply = ok(encode(coding, plain)).max_age(60).header("Content-Type", "application/json");
    match coding {
        "identity" => reply,
        _ => reply.header("Content-Encoding", coding).header("Vary", "Accept-Encoding"),
    }
}

/// Answers in gzip if it is asked to, as a framework's middleware does.
fn negotiated(call: &Call, plain: &str) -> Reply {
    let gzip = call.header("Accept-Encoding").is_some_and(|accepted| accepted.contains("gzip"));
    encoded(if gzip { "gzip" } else { "identity" }, plain)
}

fn accepting(path: &str, codings: &str) -> Request {
    if codings.is_empty() { get(path) } else { get(path).header("Accept-Encoding", codings) }
}

#[track_caller]
fn expect_coded<'a>(response: &'a Response, coding: &str, plain: &str) -> &'a Response {
    let sent = response.expect_status(200).header("Content-Encoding");
    assert_eq!(sent.as_deref().unwrap_or("identity"), coding, "{response}");
    let bytes = response.bytes();
    let decoded = match coding {
        "gzip" => read_to_string(GzDecoder::new(bytes)),
        "deflate" => read_to_string(ZlibDecoder::new(bytes)),
        "br" => read_to_string(brotli::Decompressor::new(bytes, 4096)),
        _ => read_to_string(bytes),
    };
    assert!(decoded.is_ok_and(|decoded| decoded == plain), "the wrong content: {response}");
    response
}

#[tokio::test]
async fn each_client_gets_the_best_coding_it_accepts_whatever_the_origin_sent() {
    let lab = alone("").await;
    let from_origin = ["identity", "gzip", "deflate", "br"];
    let clients = [
        ("", ["identity"; 4]),
        ("gzip, deflate", ["gzip", "gzip", "deflate", "gzip"]),
        ("gzip, deflate, br, zstd", ["br", "gzip", "deflate", "br"]),
        ("br", ["br"; 4]),
        ("GZip;q=0.5, br;q=0", ["gzip"; 4]),
        ("gzip;q=0, zstd", ["identity"; 4]),
        ("identity", ["identity"; 4]),
    ];
    for (index, stored) in from_origin.into_iter().enumerate() {
        let path = format!("/{stored}");
        lab.origin.on(&path, encoded(stored, &text()));
        for (accepted, expected) in clients {
            println!("{stored} for {accepted:?}");
            let response = lab.first().send(accepting(&path, accepted)).await;
            expect_coded(&response, expected[index], &text());
            assert!(lists(&response, "Vary", "Accept-Encoding"), "{response}");
        }
    }
    lab.origin.expect_calls(from_origin.len());
}

#[tokio::test]
async fn a_mixed_herd_costs_one_fetch_in_the_coding_that_suits_its_first_client() {
    let lab = Lab::with_nodes(2).await;
    for (path, first, asked) in [("/browser", "gzip, br", "gzip"), ("/curl", "", "identity")] {
        let gate = lab.origin.hold(path, |call: &Call| negotiated(call, &text()));
        let leader = lab.first().spawn(accepting(path, first));
        gate.reached().await;
        assert_eq!(lab.origin.last_call().header("Accept-Encoding").unwrap(), asked);
        let herds = ["identity", "gzip", "br"]
            .map(|coding| (coding, lab.spawn_herd(2, &accepting(path, coding))));
        lab.nodes[0].until_waiting(7).await;
        lab.nodes[1].until_waiting(6).await;
        gate.open();

        expect_coded(&leader.await, asked, &text());
        for (coding, herd) in herds {
            for response in join_all(herd).await {
                expect_coded(&response, coding, &text());
            }
        }
    }
    lab.origin.expect_calls(2);
}

#[tokio::test]
async fn an_entry_is_transcoded_once_for_each_coding_however_many_ask() {
    let lab = alone("").await;
    let transcodings_for_herds = async |path: &str| {
        let before = lab.first().metric(TRANSCODINGS).await;
        for coding in ["gzip", "identity", "br"] {
            for response in join_all(lab.spawn_herd(10, &accepting(path, coding))).await {
                expect_coded(&response, coding, &text());
            }
        }
        lab.first().metric(TRANSCODINGS).await - before
    };
    // A coded body may be decoded once more, to check it when it arrives.
    for (stored, expected) in [("identity", 2..=2), ("gzip", 2..=3)] {
        let path = format!("/{stored}");
        lab.origin.on(&path, encoded(stored, &text()));
        let first = transcodings_for_herds(&path).await;
        assert!(expected.contains(&first), "{first} from {stored}");
        assert_eq!(transcodings_for_herds(&path).await, 0, "from {stored}");
    }
}

#[tokio::test]
async fn only_a_textual_200_of_some_length_is_compressed() {
    let lab = alone("").await;
    let cases = [
        (200, "text/html; charset=utf-8", 256, "public", true),
        (200, "application/problem+json", 256, "public", true),
        (200, "image/svg+xml", 256, "public", true),
        (200, "text/html", 255, "public", false),
        (200, "image/png", 4096, "public", false),
        (404, "text/html", 4096, "public", false),
        (200, "text/html", 4096, "no-transform", false),
    ];
    for (index, case @ (code, kind, length, directive, compressed)) in cases.into_iter().enumerate()
    {
        let path = format!("/{index}");
        let reply = status(code).body("a".repeat(length)).header("Content-Type", kind);
        lab.origin.on(&path, reply.max_age(60).cache_control(directive));
        lab.first().get(&path).await.expect_stored();
        let hit = lab.first().send(accepting(&path, "gzip")).await;
        assert_eq!(hit.header("Content-Encoding").is_some(), compressed, "{case:?}");
    }
}

#[tokio::test]
async fn each_coding_has_a_strong_etag_of_its_own_and_a_weak_one_is_shared() {
    let lab = alone("").await;
    let cases = [
        ("identity", "\"x\"", "identity", "\"x\""),
        ("identity", "\"x\"", "gzip", "\"x-hg-gzip\""),
        ("identity", "\"x\"", "br", "\"x-hg-br\""),
        ("gzip", "\"x\"", "gzip", "\"x\""),
        ("gzip", "\"x\"", "identity", "\"x-hg-identity\""),
        ("identity", "W/\"x\"", "gzip", "W/\"x\""),
    ];
    for (index, (stored, from_origin, coding, etag)) in cases.into_iter().enumerate() {
        let path = format!("/{index}");
        lab.origin.on(&path, encoded(stored, &text()).header("ETag", from_origin));
        let read = accepting(&path, coding);
        expect_coded(&lab.first().send(read.clone()).await, coding, &text())
            .expect_header("ETag", etag);
        let again = lab.first().send(read.header("If-None-Match", etag)).await;
        again.expect_status(304).expect_header("ETag", etag);
    }
}

#[tokio::test]
async fn the_origin_sees_its_own_etags_in_a_clients_conditions() {
    let lab = alone("").await;
    lab.origin.on("/menu", status(204));
    for name in ["If-Match", "If-None-Match"] {
        let write = request("PUT", "/menu").header(name, "\"x-hg-br\", \"y\", \"z-hg-identity\"");
        lab.first().send(write).await.expect_status(204);
        assert_eq!(lab.origin.last_call().header(name).unwrap(), "\"x\", \"y\", \"z\"");
    }
}

#[tokio::test]
async fn head_and_range_describe_the_bytes_that_a_get_would_bring() {
    let lab = alone("").await;
    lab.origin.on("/menu", encoded("gzip", &text()));
    lab.first().send(accepting("/menu", "gzip")).await.expect_stored();
    let head = lab.first().send(request("HEAD", "/menu")).await;
    head.expect_no_header("Content-Encoding");
    head.expect_header("Content-Length", &text().len().to_string());
    let part = lab.first().send(get("/menu").header("Range", "bytes=0-3")).await;
    assert_eq!(part.expect_status(206).expect_no_header("Content-Encoding").text(), "soup");
}

#[tokio::test]
async fn a_body_that_may_not_or_cannot_be_decoded_is_kept_for_clients_that_accept_it() {
    let lab = alone("max_object_size = '64KiB'").await;
    for (path, plain, directive) in
        [("/no-transform", text(), "no-transform"), ("/inflates", "a".repeat(1 << 20), "public")]
    {
        let content = plain.clone();
        lab.origin.on(path, move |call: &Call| negotiated(call, &content).cache_control(directive));
        lab.first().send(accepting(path, "gzip")).await.expect_body(encode("gzip", &plain));
        let browser = lab.first().send(accepting(path, "br, gzip")).await;
        browser.expect_body(encode("gzip", &plain)).expect_hit();
        expect_coded(&lab.first().get(path).await, "identity", &plain);
    }
    lab.origin.expect_calls(4);
}

#[tokio::test]
async fn a_corrupt_body_is_never_passed_off_as_decoded() {
    let lab = alone("").await;
    lab.origin.on("/menu", |call: &Call| match call.header("Accept-Encoding").as_deref() {
        Some("gzip") => ok("not gzip").max_age(60).header("Content-Encoding", "gzip"),
        _ => ok("soup").max_age(60),
    });
    lab.first().send(accepting("/menu", "gzip")).await.expect_body("not gzip");
    lab.first().get("/menu").await.expect_body("soup").expect_no_header("Content-Encoding");
}
