//! Scope `user`, with no `auth` on the route.

use futures_util::future::join_all;
use serde_json::json;

use super::shop::{Shop, claims, now, post_as, read_as, until_past};
use crate::lab::{Lab, Request, get, ok, request, status};

const ROUTES: &str = "
    [[routes]]
    path = '/{*rest}'
    scope = 'user'
    ttl = '10m'
    stale_while_revalidate = '10m'
    stale_if_error = '10m'
    honor_client_cache_control = true
    [[routes]]
    path = '/uncached'
    cache = false
    [[routes]]
    path = '/logout'
    logout = true";

const PURGES: &str = "herdgate_purges_total{result=\"confirmed\"}";

async fn expect_everywhere(lab: &Lab, read: &Request, status: u16) {
    for node in &lab.nodes {
        node.send(read.clone()).await.expect_status(status);
    }
}

#[tokio::test]
async fn an_entry_ends_with_its_token_and_is_not_served_stale() {
    let (lab, shop) = Shop::open(2, ROUTES).await;
    let exp = now() + 3.0;
    let token = shop.token(json!({ "exp": exp }));
    let in_cookie = get("/me").header("Cookie", &format!("theme=dark; session={token}"));
    let reads = [read_as(&token, "/me"), in_cookie];
    for read in &reads {
        lab.first().send(read.clone()).await.expect_stored();
        lab.last().send(read.clone()).await.expect_hit();
    }
    until_past(exp).await;
    for read in &reads {
        expect_everywhere(&lab, &read.clone().header("Cache-Control", "max-stale"), 401).await;
    }
    lab.origin.on("/me", status(503));
    lab.last().send(reads[0].clone()).await.expect_status(503).expect_not_stored("token-expired");
    assert_eq!(lab.total(PURGES).await, 0);
}

#[tokio::test]
async fn the_first_401_on_any_route_and_instance_ends_all_entries_of_that_credential() {
    let (lab, shop) = Shop::open(3, ROUTES).await;
    let bystander = read_as(&shop.session(json!({ "sub": "ben" })), "/me");
    lab.first().send(bystander.clone()).await.expect_stored();
    for (method, path) in [("GET", "/new"), ("GET", "/uncached"), ("POST", "/orders")] {
        let session = shop.session(json!({}));
        let cookie = |other| format!("session={session}; csrftoken={other}");
        for (header, stored, refused) in [
            ("Authorization", format!("Bearer {session}"), format!("Bearer {session}")),
            ("Cookie", cookie(1), cookie(2)),
        ] {
            shop.accept(session.clone(), claims(json!({})));
            let reads = ["/me", "/products"].map(|path| get(path).header(header, &stored));
            for (read, node) in reads.iter().zip(&lab.nodes) {
                node.send(read.clone()).await.expect_stored();
            }
            shop.revoke(&session);
            lab.last()
                .send(request(method, path).header(header, &refused))
                .await
                .expect_status(401);
            for read in &reads {
                expect_everywhere(&lab, read, 401).await;
            }
        }
    }
    lab.first().send(bystander).await.expect_hit();
}

#[tokio::test]
async fn a_credential_that_is_accepted_again_can_be_refused_again() {
    let (lab, shop) = Shop::open(2, ROUTES).await;
    for path in ["/first", "/second"] {
        let key = shop.accept("key".into(), claims(json!({})));
        lab.first().send(read_as(&key, path)).await.expect_stored();
        shop.revoke(&key);
        lab.last().send(read_as(&key, "/uncached")).await.expect_status(401);
        lab.first().send(read_as(&key, path)).await.expect_status(401);
    }
}

#[tokio::test]
async fn a_logout_route_ends_the_credential_whatever_its_method() {
    let (lab, shop) = Shop::open(2, ROUTES).await;
    for logout in [post_as, read_as] {
        let session = shop.session(json!({}));
        expect_everywhere(&lab, &read_as(&session, "/me"), 200).await;
        lab.first().send(logout(&session, "/logout")).await.expect_confirmed_write();
        lab.last().send(read_as(&session, "/me")).await.expect_status(401);
    }
}

#[tokio::test]
async fn a_logout_ends_other_spellings_of_its_token_and_the_session_beside_it() {
    let (lab, _) = Shop::open(1, ROUTES).await;
    lab.origin.on(
        "/*",
        ok("ann").header("X-Accel-Expires", "60").header("Fastly-CDN-Cache-Control", "max-age=60"),
    );
    let (token, cookie) = (("Authorization", "Bearer t"), ("Cookie", "session=s"));
    let with = |request: Request, lines: &[(&str, &str)]| {
        lines.iter().fold(request, |request, (name, value)| request.header(name, value))
    };
    for (read, logout) in [
        (&[cookie][..], &[cookie, token][..]),
        (&[cookie, token], &[cookie]),
        (&[("Authorization", "bearer  t")], &[token]),
    ] {
        lab.first().send(with(get("/me"), read)).await.expect_stored();
        lab.first().send(with(request("POST", "/logout"), logout)).await.expect_status(200);
        let again = lab.first().send(with(get("/me"), read)).await;
        again
            .expect_stored()
            .expect_no_header("X-Accel-Expires")
            .expect_no_header("Fastly-CDN-Cache-Control");
    }
}

#[tokio::test]
async fn made_up_credentials_cannot_fill_the_purge_log_or_shield_a_real_one() {
    let (lab, shop) = Shop::open(1, ROUTES).await;
    let (node, session, began) = (lab.first(), shop.session(json!({})), now());
    node.send(read_as(&session, "/me")).await.expect_stored();
    shop.revoke(&session);
    for round in 0..15 {
        let guess = |number| node.spawn(read_as(&format!("guess-{round}-{number}"), "/uncached"));
        join_all((0..50).map(guess)).await;
    }
    node.send(read_as(&session, "/uncached")).await.expect_status(401);
    node.send(read_as(&session, "/me")).await.expect_status(401);
    let purges = node.metric(PURGES).await;
    assert!(purges as f64 <= 203.0 + 20.0 * (now() - began), "{purges}");
}
