//! Clients' conditional requests, answered from the store (RFC 9111, section 4.3.2).

use super::support::{Fields, alone, date, get_with, reply_with};
use crate::lab::{get, ok, request, status};

const MATCH: &str = "If-None-Match";
const SINCE: &str = "If-Modified-Since";

#[tokio::test]
async fn a_client_that_holds_the_stored_response_gets_304() {
    let lab = alone("").await;
    let (before, changed, after) = (date(-900), date(-600), date(-300));
    let validators: Fields = &[("ETag", "\"a,b\""), ("Last-Modified", &changed)];
    lab.origin.on("/menu", reply_with(ok("soup").max_age(60), validators));
    lab.first().get("/menu").await.expect_stored();

    let cases: &[(Fields, u16)] = &[
        (&[(MATCH, "\"a,b\"")], 304),
        (&[(MATCH, "W/\"a,b\"")], 304),
        (&[(MATCH, "\"x\", \"a,b\" ,\"y\"")], 304),
        (&[(MATCH, "*")], 304),
        (&[(MATCH, "\"a\", \"b\"")], 200),
        (&[(MATCH, "\"A,B\"")], 200),
        (&[(SINCE, &changed)], 304),
        (&[(SINCE, &after)], 304),
        (&[(SINCE, &before)], 200),
        (&[(SINCE, "lunchtime")], 200),
        // An entity tag is the more exact, so the date is then ignored.
        (&[(MATCH, "\"x\""), (SINCE, &after)], 200),
        (&[(MATCH, "\"a,b\""), (SINCE, &before)], 304),
        (&[(MATCH, "\"a,b\""), ("Range", "bytes=0-1")], 304),
    ];
    for &(fields, code) in cases {
        let response = lab.first().send(get_with("/menu", fields)).await;
        assert_eq!(response.expect_hit().status(), code, "{fields:?}");
    }
    lab.first().send(request("HEAD", "/menu").header(MATCH, "*")).await.expect_status(304);
    lab.origin.expect_calls(1);
}

#[tokio::test]
async fn a_304_carries_what_the_client_needs_to_update_its_copy() {
    let lab = alone("").await;
    let fields: Fields = &[
        ("ETag", "W/\"v1\""),
        ("Cache-Control", "max-age=600"),
        ("Content-Location", "/menu.en"),
        ("Date", &date(0)),
        ("Expires", &date(600)),
        ("Vary", "Accept-Language"),
    ];
    lab.origin.on("/menu", reply_with(ok("soup"), fields));
    lab.first().get("/menu").await.expect_stored();
    let response = lab.first().send(get("/menu").header(MATCH, "\"v1\"")).await;
    for (name, value) in fields {
        response.expect_status(304).expect_header(name, value);
    }
}

#[tokio::test]
async fn date_stands_in_for_a_missing_last_modified() {
    let lab = alone("").await;
    lab.origin.on("/menu", ok("soup").max_age(600).header("Date", &date(-100)));
    lab.first().get("/menu").await.expect_stored();
    lab.first().send(get("/menu").header(SINCE, &date(-50))).await.expect_status(304);
    lab.first().send(get("/menu").header(SINCE, &date(-150))).await.expect_body("soup");
}

#[tokio::test]
async fn conditions_do_not_turn_a_stored_error_into_304() {
    let lab = alone("").await;
    lab.origin.on("/gone", status(404).max_age(60).header("ETag", "\"v1\""));
    lab.first().get("/gone").await.expect_stored();
    lab.first().send(get("/gone").header(MATCH, "\"v1\"")).await.expect_status(404).expect_hit();
}

#[tokio::test]
async fn preconditions_that_only_the_origin_can_judge_bypass_the_cache() {
    let lab = alone("").await;
    lab.origin.on("/menu", ok("soup").max_age(60).header("ETag", "\"v1\""));
    lab.first().get("/menu").await.expect_stored();
    lab.origin.on("/menu", status(412).max_age(60));
    for (name, value) in [("If-Match", "\"v1\""), ("If-Unmodified-Since", &date(0))] {
        let response = lab.first().send(get("/menu").header(name, value)).await;
        response.expect_status(412).expect_not_stored("precondition");
        assert_eq!(lab.origin.last_call().header(name).unwrap(), value);
    }
    lab.first().get("/menu").await.expect_body("soup").expect_hit();
}
