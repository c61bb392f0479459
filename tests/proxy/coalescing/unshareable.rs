//! A response that may not be shared reaches one client, and the others do not queue behind it.

use std::collections::HashSet;

use futures_util::future::join_all;

use crate::lab::{Call, Lab, Reply, Response, get, ok};

const PER_NODE: usize = 25;
const CLIENTS: usize = 2 * PER_NODE;

#[tokio::test]
async fn a_response_that_sets_a_cookie_is_not_shared() {
    each_client_gets_its_own("set-cookie", |call| {
        personal(call).max_age(60).header("Set-Cookie", &format!("id=personal-{}", call.number))
    })
    .await;
}

#[tokio::test]
async fn a_private_response_is_not_shared() {
    each_client_gets_its_own("private", |call| personal(call).cache_control("private, max-age=60"))
        .await;
}

#[tokio::test]
async fn a_no_store_response_is_not_shared() {
    each_client_gets_its_own("no-store", |call| personal(call).cache_control("no-store")).await;
}

#[tokio::test]
async fn a_response_that_is_expired_on_arrival_is_not_shared() {
    each_client_gets_its_own("expired", |call| personal(call).max_age(0)).await;
}

#[tokio::test]
async fn a_response_that_varies_on_everything_is_not_shared() {
    each_client_gets_its_own("vary-star", |call| personal(call).max_age(60).header("Vary", "*"))
        .await;
}

#[tokio::test]
async fn a_route_ttl_does_not_override_the_origins_refusal() {
    let lab = Lab::builder().catch_all("ttl = '60s'").start().await;
    for (reason, name, value) in [
        ("private", "Cache-Control", "private"),
        ("no-store", "Cache-Control", "no-store"),
        ("set-cookie", "Set-Cookie", "id=1"),
    ] {
        let path = format!("/{reason}");
        lab.origin.on(&path, ok("mine").header(name, value));
        lab.nodes[0].get(&path).await.expect_header(name, value).expect_not_stored(reason);
        lab.nodes[0].get(&path).await.expect_body("mine");
    }
    lab.origin.expect_calls(6);
}

fn personal(call: &Call) -> Reply {
    ok(format!("personal-{}", call.number))
}

async fn each_client_gets_its_own(reason: &str, script: fn(&Call) -> Reply) {
    let lab = Lab::with_nodes(2).await;

    // The first herd cannot know, so it waits for one fetch. Then all the others fetch at once.
    let leader = lab.origin.hold("/me", script);
    let herd = lab.spawn_herd(PER_NODE, &get("/me"));
    leader.reached().await;
    lab.until_herd_waits(PER_NODE).await;
    let others = lab.origin.hold("/me", script);
    leader.open();
    others.reached_by(CLIENTS - 1).await;
    others.open();
    let responses = join_all(herd).await;
    expect_all_different(&responses);
    let first = responses.iter().find(|response| response.text() == "personal-1");
    first.expect("the first reply went to nobody").expect_not_stored(reason);

    // The next herd knows, and waits for nobody.
    let everyone = lab.origin.hold("/me", script);
    let herd = lab.spawn_herd(PER_NODE, &get("/me"));
    everyone.reached_by(CLIENTS).await;
    everyone.open();
    expect_all_different(&join_all(herd).await);

    lab.origin.expect_calls(2 * CLIENTS);
    assert!(!lab.redis().contains("personal-").await);
    lab.until_idle().await;
}

#[track_caller]
fn expect_all_different(responses: &[Response]) {
    let bodies: HashSet<_> = responses.iter().map(|each| each.expect_status(200).text()).collect();
    assert_eq!(bodies.len(), responses.len());
}
