//! Credentials that only the origin can judge.

use futures_util::future::join_all;
use serde_json::json;

use super::shop::{Shop, calls_to, claims, post_as, read_as};
use crate::lab::{ok, reset, status, until};

const ROUTES: &str = "
    defaults = { auth = 'sessions', ttl = '10m' }
    routes = [
        { path = '/{other}', share_by = ['tenant'] },
        { path = '/me' },
        { path = '/limited', share_by = [], rate_limit = { misses = '4/h' } },
        { path = '/logout', invalidates = ['user:{claim.sub}'] },
    ]";

#[tokio::test]
async fn the_fleet_asks_once_for_a_credential_whether_it_is_valid_or_not() {
    let (lab, shop) = Shop::open(3, ROUTES).await;
    for (checks, credential, status) in
        [(1, shop.session(json!({})), 200), (2, "guess".into(), 401)]
    {
        let gate = shop.hold(&lab, "/whoami");
        let herd = lab.spawn_herd(5, &read_as(&credential, "/products"));
        lab.until_herd_waits(5).await;
        gate.open();
        for response in join_all(herd).await {
            response.expect_status(status);
        }
        lab.last().send(read_as(&credential, "/orders")).await.expect_status(status);
        assert_eq!(calls_to(&lab, "/whoami"), checks);
    }
}

#[tokio::test]
async fn a_tag_ends_the_answer_everywhere_and_leaves_the_shared_entry() {
    let (lab, shop) = Shop::open(2, ROUTES).await;
    let [ann, ben] = ["ann", "ben"].map(|sub| shop.session(json!({ "sub": sub })));
    for node in &lab.nodes {
        node.send(read_as(&ann, "/products")).await.expect_status(200);
    }
    lab.first().send(post_as(&ann, "/logout")).await.expect_confirmed_write();
    lab.last().send(read_as(&ann, "/products")).await.expect_status(401);
    lab.last().send(read_as(&ben, "/products")).await.expect_hit();

    shop.accept(ben.clone(), claims(json!({ "sub": "ben", "tenant": "south" })));
    lab.first().purge(json!({ "tags": ["user:ben"] })).await.expect_confirmed_by(2);
    lab.last().send(read_as(&ben, "/products")).await.expect_body("\"south 0\"");
}

#[tokio::test]
async fn the_answer_is_trusted_only_for_its_ttl() {
    let (lab, shop) = Shop::open(1, ROUTES).await;
    lab.first().reload("auth.sessions.check.ttl = '300ms'").await.expect_status(200);
    let session = shop.session(json!({}));
    let read = async || lab.first().send(read_as(&session, "/products")).await;
    read().await.expect_stored();
    shop.revoke(&session);
    until("the answer to expire", async || read().await.status() == 401).await;
}

#[tokio::test]
async fn without_share_by_each_credential_has_its_own_entries() {
    let (lab, shop) = Shop::open(1, ROUTES).await;
    let sessions = [(); 2].map(|()| shop.session(json!({})));
    for outcome in ["stored", "hit"] {
        for session in &sessions {
            lab.first().send(read_as(session, "/me")).await.expect_says(outcome);
        }
    }
}

#[tokio::test]
async fn the_check_gets_the_credential_and_the_host_and_nothing_else_of_the_clients() {
    let (lab, shop) = Shop::open(1, ROUTES).await;
    let read = read_as(&shop.session(json!({})), "/products?as=admin");
    let extras = ["Cookie", "X-Act-As", "X-Original-URL", "Range"];
    lab.first().send(extras.iter().fold(read.clone(), |read, name| read.header(name, "a=1"))).await;
    let check = &lab.origin.calls()[0];
    assert_eq!((check.target.as_str(), check.header("Host")), ("/whoami", Some("api.test".into())));
    assert!(extras.iter().all(|name| check.header(name).is_none()), "{check:?}");

    lab.first().send(read.header("Host", "other.test")).await;
    assert_eq!(calls_to(&lab, "/whoami"), 2);
}

#[tokio::test]
async fn a_check_that_gives_no_claims_leaves_the_request_to_the_origin() {
    let (lab, shop) = Shop::open(1, ROUTES).await;
    lab.first().send(read_as(&shop.session(json!({})), "/products")).await.expect_stored();
    let too_large = json!({ "sub": "ann", "tenant": "north", "more": "x".repeat(70_000) });
    for (answer, reason) in [
        (status(403), "credential-refused"),
        (status(302).header("Location", "/login"), "credential-refused"),
        (ok(r#"{"authenticated": false}"#), "claim-missing"),
        (ok(r#"{"sub": "ann", "tenant": null}"#), "claim-missing"),
        (ok("<html>"), "auth-unavailable"),
        (ok("[]"), "auth-unavailable"),
        (ok(too_large.to_string()), "auth-unavailable"),
        (status(404), "auth-unavailable"),
        (status(503), "auth-unavailable"),
        (reset(), "auth-unavailable"),
    ] {
        lab.origin.on("/whoami", answer);
        let response = lab.first().send(read_as(&shop.session(json!({})), "/products")).await;
        response.expect_body("\"north 0\"").expect_not_stored(reason);
    }
    assert_eq!(lab.first().log().matches("the check gives no claims").count(), 1);
}

#[tokio::test]
async fn an_answer_with_none_of_the_claims_admits_nobody() {
    let (lab, _) = Shop::open(1, ROUTES).await;
    lab.first().reload("auth.sessions.check.tags = []").await.expect_status(200);
    lab.origin.on("/whoami", ok("{}"));
    lab.first().send(read_as("junk", "/limited")).await.expect_not_stored("claim-missing");
}

#[tokio::test]
async fn a_reply_is_not_shared_if_its_callers_claims_changed_during_the_fetch() {
    let (lab, shop) = Shop::open(1, ROUTES).await;
    let [ann, ben] = ["ann", "ben"].map(|sub| shop.session(json!({ "sub": sub })));
    let gate = shop.hold(&lab, "/whoami");
    let moved = lab.first().spawn(read_as(&ann, "/products"));
    gate.reached().await;
    shop.accept(ann.clone(), claims(json!({ "tenant": "south" })));
    lab.first().purge(json!({ "tags": ["user:ann"] })).await.expect_confirmed_by(1);
    gate.open();
    moved.await.expect_body("\"south 0\"").expect_not_stored("claims-changed");
    lab.first().send(read_as(&ben, "/products")).await.expect_body("\"north 0\"");
}

#[tokio::test]
async fn checks_count_against_the_routes_rate_limit() {
    let (lab, _) = Shop::open(1, ROUTES).await;
    for (guess, status) in [401, 401, 429, 429].into_iter().enumerate() {
        lab.first().send(read_as(&guess.to_string(), "/limited")).await.expect_status(status);
    }
    lab.origin.expect_calls(4);
}
