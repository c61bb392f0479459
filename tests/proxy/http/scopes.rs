//! Scopes `public` and `user`.

use futures_util::future::join_all;

use super::support::{alone, expiring, get_with, lists, until_expired};
use crate::lab::{Call, Lab, Reply, Request, get, ok, request, status};

const PUBLIC: &str = "ttl = '60s'\nscope = 'public'\nidentity = ['header:X-Member']";
const USER: &str = "ttl = '60s'\nscope = 'user'\nidentity = ['header:X-Member']";
const CREDENTIALS: [&str; 4] = ["Authorization", "X-API-Key", "Cookie", "X-Member"];

fn whoever_asks(call: &Call) -> Reply {
    match CREDENTIALS.iter().find_map(|name| call.header(name)) {
        Some(credential) => ok(credential.replace("id=secret-of-", "")),
        None => status(401),
    }
}

fn as_user(path: &str, name: &str) -> Request {
    get(path).header("Authorization", &format!("id=secret-of-{name}"))
}

#[tokio::test]
async fn a_public_route_shares_one_entry_among_all_users() {
    let lab = alone(PUBLIC).await;
    lab.origin.on("/menu", ok("soup"));
    lab.first().send(as_user("/menu", "ann")).await.expect_stored();
    lab.first().send(as_user("/menu", "bob")).await.expect_body("soup").expect_hit();
    lab.first().get("/menu").await.expect_hit();
}

#[tokio::test]
async fn a_private_page_mislabelled_public_answers_401_but_writes_keep_their_credentials() {
    let lab = alone(PUBLIC).await;
    lab.origin.on("/me", whoever_asks);
    for name in CREDENTIALS {
        lab.first().send(get("/me").header(name, "id=secret-of-ann")).await.expect_status(401);
        let write = request("PUT", "/me").header(name, "id=secret-of-ann");
        lab.first().send(write).await.expect_body("ann");
    }
}

#[tokio::test]
async fn each_user_has_a_private_entry_across_the_fleet() {
    let lab = Lab::builder().nodes(2).catch_all(USER).start().await;
    lab.origin.on("/me", whoever_asks);
    for (node, outcome) in lab.nodes.iter().zip(["stored", "hit"]) {
        for name in CREDENTIALS {
            for user in ["ann", "bob"] {
                let me = get_with("/me", &[(name, &format!("id=secret-of-{user}"))]);
                let response = node.send(me).await;
                response.expect_body(user).expect_says(outcome);
                assert!(lists(&response, "Cache-Control", "private"), "{response}");
            }
        }
        node.get("/me").await.expect_status(401).expect_not_stored("no-credentials");
    }
    assert!(!lab.redis().contains("secret-of").await);
}

#[tokio::test]
async fn users_fetch_in_parallel_and_each_only_once() {
    let lab = alone(USER).await;
    let gate = lab.origin.hold("/me", whoever_asks);
    let herds = ["ann", "bob"].map(|user| (user, lab.spawn_herd(5, &as_user("/me", user))));
    lab.first().until_waiting(10).await;
    gate.reached_by(2).await;
    gate.open();
    for (user, herd) in herds {
        for response in join_all(herd).await {
            response.expect_body(user);
        }
    }
    lab.origin.expect_calls(2);
}

#[tokio::test]
async fn nothing_invites_a_later_cache_to_share_a_users_entry() {
    let lab = alone(USER).await;
    lab.origin.on("/me", ok("ann").cache_control("public, max-age=60"));
    for _miss_then_hit in 0..2 {
        let response = lab.first().send(as_user("/me", "ann")).await;
        assert!(lists(&response, "Cache-Control", "private"), "{response}");
        assert!(!lists(&response, "Cache-Control", "public"), "{response}");
    }
}

#[tokio::test]
async fn the_origins_private_holds_under_scope_user_until_it_is_ignored() {
    for (ignored, outcome) in [("", "detail=private"), ("'private'", "stored")] {
        let lab = alone(&format!("{USER}\nignore_origin = [{ignored}]")).await;
        lab.origin.on("/me", |call: &Call| whoever_asks(call).cache_control("private"));
        lab.first().send(as_user("/me", "ann")).await.expect_says(outcome);
        lab.first().send(as_user("/me", "bob")).await.expect_body("bob");
    }
}

#[tokio::test]
async fn a_refusal_on_refresh_evicts_the_users_entry() {
    let mut lab = Lab::builder().catch_all(USER).start().await;
    lab.origin.on("/*", expiring("ann", "stale-while-revalidate=600, stale-if-error=600"));
    for path in ["/401", "/403"] {
        lab.first().send(as_user(path, "ann")).await.expect_stored();
    }
    until_expired(&lab).await;
    lab.add_node("").await;

    // A 401 would also end the other entry.
    for code in [403, 401] {
        let path = format!("/{code}");
        let refresh = lab.origin.hold(&path, status(code));
        lab.first().send(as_user(&path, "ann")).await.expect_body("ann");
        refresh.reached().await;
        refresh.open();
        lab.until_idle().await;

        // An entry that was still there would now be served stale.
        lab.origin.on(&path, status(500));
        for node in &lab.nodes {
            node.send(as_user(&path, "ann")).await.expect_status(500);
        }
    }
}

#[tokio::test]
async fn a_users_entry_is_not_served_stale_by_default() {
    let lab = alone(USER).await;
    lab.origin.on("/me", expiring("ann", ""));
    lab.first().send(as_user("/me", "ann")).await.expect_stored();
    until_expired(&lab).await;
    lab.origin.on("/me", status(503));
    lab.first().send(as_user("/me", "ann")).await.expect_status(503);
}
