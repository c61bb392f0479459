//! Parts of a stored body (RFC 9110, section 14).

use super::support::{Fields, alone, date, get_with, reply_with};
use crate::lab::{Request, get, ok, request, status};

const DIGITS: &str = "0123456789";

fn part(path: &str, range: &str) -> Request {
    get(path).header("Range", range)
}

#[tokio::test]
async fn one_fetch_of_the_whole_serves_every_range() {
    let lab = alone("").await;
    lab.origin.on("/digits", ok(DIGITS).max_age(60).header("X-Kept", "1"));
    for (range, body, extent) in [
        ("bytes=2-4", "234", "2-4"),
        ("bytes=0-0", "0", "0-0"),
        ("bytes=7-", "789", "7-9"),
        ("bytes=-2", "89", "8-9"),
        ("bytes=8-500", "89", "8-9"),
        ("bytes=-500", DIGITS, "0-9"),
        ("Bytes=9-9", "9", "9-9"),
    ] {
        let response = lab.first().send(part("/digits", range)).await;
        assert_eq!(response.expect_status(206).text(), body, "{range}");
        response.expect_header("Content-Range", &format!("bytes {extent}/10"));
        response.expect_header("Content-Length", &body.len().to_string());
        response.expect_header("X-Kept", "1");
    }
    for range in ["bytes=10-", "bytes=50-60", "bytes=-0"] {
        let response = lab.first().send(part("/digits", range)).await;
        response.expect_status(416).expect_header("Content-Range", "bytes */10");
    }
    for range in ["bytes=0-1,4-5", "bytes=5-2", "bytes=a-b", "bytes="] {
        let response = lab.first().send(part("/digits", range)).await;
        response.expect_body(DIGITS).expect_no_header("Content-Range");
    }
    lab.origin.expect_calls(1);
    assert_eq!(lab.origin.last_call().header("Range"), None);
}

#[tokio::test]
async fn if_range_gives_the_whole_unless_it_matches_strongly() {
    let lab = alone("").await;
    let changed = date(-600);
    for (path, etag) in [("/strong", "\"v1\""), ("/weak", "W/\"v1\"")] {
        let fields: Fields = &[("ETag", etag), ("Last-Modified", &changed), ("Date", &date(0))];
        lab.origin.on(path, reply_with(ok(DIGITS).max_age(600), fields));
        lab.first().get(path).await.expect_stored();
    }
    for (path, validator, body) in [
        ("/strong", "\"v1\"", "01"),
        ("/strong", "\"v0\"", DIGITS),
        ("/strong", "W/\"v1\"", DIGITS),
        ("/weak", "\"v1\"", DIGITS),
        ("/weak", "W/\"v1\"", DIGITS),
        ("/strong", &changed, "01"),
        ("/strong", &date(-300), DIGITS),
    ] {
        let resume = get_with(path, &[("Range", "bytes=0-1"), ("If-Range", validator)]);
        assert_eq!(lab.first().send(resume).await.expect_hit().text(), body, "{path} {validator}");
    }
}

#[tokio::test]
async fn a_range_applies_only_to_a_get_of_a_200() {
    let lab = alone("").await;
    lab.origin.on("/digits", ok(DIGITS).max_age(60));
    lab.origin.on("/gone", status(404).body("not here").max_age(60));
    for _miss_then_hit in 0..2 {
        let head = lab.first().send(request("HEAD", "/digits").header("Range", "bytes=0-1")).await;
        head.expect_body("").expect_header("Content-Length", "10");
        let error = lab.first().send(part("/gone", "bytes=0-1")).await;
        assert_eq!(error.expect_status(404).text(), "not here");
    }
}

#[tokio::test]
async fn a_partial_reply_is_never_taken_for_the_whole() {
    let lab = alone("").await;
    let partial = status(206).body("01").header("Content-Range", "bytes 0-1/10").max_age(60);
    lab.origin.on("/digits", partial);
    lab.first().send(part("/digits", "bytes=0-1")).await.expect_status(206);
    lab.origin.on("/digits", ok(DIGITS).max_age(60));
    lab.first().get("/digits").await.expect_body(DIGITS);
}
