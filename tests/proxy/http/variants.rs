//! When a stored response's `Vary` matches a later request (RFC 9111, section 4.1).

use super::support::{Fields, alone, get_with};
use crate::lab::ok;

#[tokio::test]
async fn every_field_that_vary_names_must_match() {
    let lab = alone("").await;
    let (a1, a2, b1, b2) = (("X-A", "1"), ("X-A", "2"), ("X-B", "1"), ("X-B", "2"));
    let cases: &[(&[&str], Fields, Fields, bool)] = &[
        (&["x-a"], &[a1], &[a1], true),
        (&["x-a"], &[a1], &[a2], false),
        (&["X-A"], &[a1, b1], &[a1, b2], true),
        (&["X-A"], &[a1], &[], false),
        (&["X-A"], &[], &[a1], false),
        (&["X-A"], &[], &[("X-A", "")], false),
        (&["X-A, X-B"], &[a1], &[a1], true),
        (&["X-A, X-B"], &[a1], &[b1], false),
        (&["X-A", "X-B"], &[a1, b1], &[b1, a1], true),
        (&["X-A", "X-B"], &[a1, b1], &[a1, b2], false),
        (&["X-A, *"], &[a1], &[a1], false),
        (&["X-A", "*"], &[a1], &[a1], false),
    ];
    for (index, &(vary, first, second, matches)) in cases.iter().enumerate() {
        let path = format!("/{index}");
        let reply = vary.iter().fold(ok("soup"), |reply, line| reply.header("Vary", line));
        lab.origin.on(&path, reply.max_age(60));
        lab.first().send(get_with(&path, first)).await.expect_body("soup");
        let hit = lab.first().send(get_with(&path, second)).await.says("hit");
        assert_eq!(hit, matches, "Vary {vary:?}: {first:?}, then {second:?}");
    }
}

#[tokio::test]
async fn a_response_that_varies_on_the_clients_address_is_never_stored() {
    let lab = alone("").await;
    lab.origin.on("/where", ok("here").max_age(60).header("Vary", "X-Forwarded-For"));
    lab.first().get("/where").await.expect_not_stored("vary-star");
    lab.first().get("/where").await.expect_body("here");
    lab.origin.expect_calls(2);
}
