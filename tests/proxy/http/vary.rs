//! One URL with several variants.

use crate::lab::{Call, Lab, Reply, Request, get, ok};

fn translated(call: &Call) -> Reply {
    let language = call.header("Accept-Language").unwrap_or("none".to_owned());
    ok(language).max_age(60).header("Vary", "Accept-Language")
}

fn menu_in(language: &str) -> Request {
    get("/menu").header("Accept-Language", language)
}

#[tokio::test]
async fn variants_are_stored_side_by_side() {
    let lab = Lab::with_nodes(2).await;
    let first = &lab.nodes[0];
    lab.origin.on("/menu", translated);
    first.send(menu_in("en")).await.expect_says("fwd=uri-miss").expect_stored();
    first.send(menu_in("fr")).await.expect_says("fwd=vary-miss").expect_stored();
    first.get("/menu").await.expect_says("fwd=vary-miss").expect_stored();

    for node in &lab.nodes {
        node.send(menu_in("en")).await.expect_body("en").expect_hit();
        node.send(menu_in("fr")).await.expect_body("fr").expect_hit();
        node.get("/menu").await.expect_body("none").expect_hit();
    }
    lab.origin.expect_calls(3);
}

#[tokio::test]
async fn waiters_for_other_variants_regroup_and_fetch_in_parallel() {
    let lab = Lab::with_nodes(2).await;
    let first_round = lab.origin.hold("/menu", translated);
    let mut clients = vec![("en", lab.nodes[0].spawn(menu_in("en")))];
    first_round.reached().await;
    for language in ["en", "fr", "de", "it"] {
        let herd = lab.spawn_herd(3, &menu_in(language));
        clients.extend(herd.into_iter().map(|client| (language, client)));
    }
    lab.nodes[0].until_waiting(13).await;
    lab.nodes[1].until_waiting(12).await;

    let second_round = lab.origin.hold("/menu", translated);
    first_round.open();
    second_round.reached_by(3).await;
    second_round.open();
    for (language, client) in clients {
        client.await.expect_body(language);
    }
    lab.origin.expect_calls(4);
}
