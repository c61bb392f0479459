//! What is stored, in which tier, and for how long.

use std::collections::HashSet;

use futures_util::future::join_all;

use crate::lab::{Lab, get, ok, status};

#[tokio::test]
async fn an_entry_keeps_its_age_when_copied_from_redis_to_memory() {
    let lab = Lab::with_nodes(2).await;
    lab.origin.on("/menu", ok("soup").max_age(60));
    lab.nodes[0].get("/menu").await.expect_stored();
    lab.nodes[0].get_until("/menu", |hit| hit.age() >= 2).await.expect_hit_in("l1");

    for tier in ["l2", "l1"] {
        let copy = lab.nodes[1].get("/menu").await;
        copy.expect_body("soup").expect_hit_in(tier).expect_lifetime(60);
        // The trip to Redis and back is not counted, which can round a second off.
        assert!(copy.age() >= 1, "{copy}");
    }
    lab.origin.expect_calls(1);
}

#[tokio::test]
async fn age_gathered_before_the_proxy_counts() {
    let lab = Lab::with_nodes(2).await;
    lab.origin.on("/menu", ok("soup").max_age(600).header("Age", "500"));
    lab.nodes[0].get("/menu").await.expect_stored();
    for node in &lab.nodes {
        assert!(node.get("/menu").await.expect_lifetime(600).age() >= 500);
    }
}

#[tokio::test]
async fn a_restarted_instance_finds_its_entries_in_redis() {
    let mut lab = Lab::with_nodes(1).await;
    let reply = ok(b"\x00\xff soup").max_age(60).header("Content-Type", "image/x-soup");
    lab.origin.on("/menu", reply.header("Link", "</a>").header("Link", "</b>"));
    lab.nodes[0].get("/menu").await.expect_stored();
    lab.nodes[0].restart().await;

    lab.nodes[0]
        .get("/menu")
        .await
        .expect_hit_in("l2")
        .expect_body(b"\x00\xff soup")
        .expect_header("Content-Type", "image/x-soup")
        .expect_header("Link", "</a>, </b>");
}

#[tokio::test]
async fn an_expired_entry_is_fetched_again_once_for_the_fleet() {
    let lab = Lab::with_nodes(2).await;
    lab.origin.on("/menu", ok("soup").max_age(2));
    lab.nodes[0].get("/menu").await.expect_stored();
    lab.origin.on("/menu", ok("salad").max_age(60));
    lab.nodes[1].get("/menu").await.expect_body("soup");

    let renewals = lab.nodes.iter().map(|node| node.get_until("/menu", |got| got.text() != "soup"));
    let renewals = join_all(renewals).await;
    for response in &renewals {
        response.expect_body("salad");
    }
    let fetched = renewals.iter().find(|response| response.says("stored"));
    fetched.expect("one of them fetched it").expect_says("fwd=stale");
    lab.origin.expect_calls(2);
}

#[tokio::test]
async fn the_origins_lifetime_wins_over_the_routes_and_s_maxage_over_max_age() {
    let lab = Lab::builder().catch_all("ttl = '100s'\njitter = 0.0").start().await;
    for (path, reply, lifetime) in [
        ("/silent", ok("soup"), 100),
        ("/shorter", ok("soup").max_age(50), 50),
        ("/longer", ok("soup").max_age(200), 200),
        ("/shared", ok("soup").cache_control("max-age=0, s-maxage=300"), 300),
    ] {
        lab.origin.on(path, reply);
        lab.nodes[0].get(path).await.expect_stored();
        lab.nodes[0].get(path).await.expect_hit().expect_lifetime(lifetime);
    }
}

#[tokio::test]
async fn nothing_is_stored_without_a_lifetime_from_the_origin_or_the_route() {
    let lab = Lab::with_nodes(1).await;
    lab.origin.on("/menu", ok("soup"));
    lab.origin.on("/missing", status(404));
    lab.nodes[0].get("/menu").await.expect_body("soup").expect_not_stored("no-freshness");
    lab.nodes[0].get("/menu").await.expect_body("soup");
    lab.nodes[0].get("/missing").await.expect_status(404);
    lab.nodes[0].get("/missing").await.expect_status(404);
    lab.origin.expect_calls(4);
}

#[tokio::test]
async fn absence_is_stored_for_negative_ttl() {
    let lab = Lab::builder()
        .nodes(2)
        .catch_all("ttl = '100s'\nnegative_ttl = '40s'\njitter = 0.0")
        .start()
        .await;
    for code in [404, 410] {
        let path = format!("/{code}");
        lab.origin.on(&path, status(code));
        lab.nodes[0].get(&path).await.expect_status(code).expect_stored();
        lab.nodes[1].get(&path).await.expect_status(code).expect_hit().expect_lifetime(40);
    }
    lab.origin.expect_calls(2);
}

#[tokio::test]
async fn a_route_ttl_does_not_cover_other_statuses() {
    let lab = Lab::builder().catch_all("ttl = '100s'").start().await;
    for code in [302, 401, 500] {
        let path = format!("/{code}");
        lab.origin.on(&path, status(code));
        lab.nodes[0].get(&path).await.expect_status(code);
        lab.nodes[0].get(&path).await.expect_status(code);
    }
    lab.origin.expect_calls(6);
}

#[tokio::test]
async fn an_empty_body_is_a_hit_like_any_other() {
    let lab = Lab::builder().nodes(2).catch_all("ttl = '60s'").start().await;
    for code in [200, 204] {
        let path = format!("/{code}");
        lab.origin.on(&path, status(code));
        lab.nodes[0].get(&path).await.expect_stored();
        for (node, tier) in lab.nodes.iter().zip(["l1", "l2"]) {
            assert_eq!(node.get(&path).await.expect_status(code).expect_hit_in(tier).text(), "");
        }
    }
    lab.origin.expect_calls(2);
}

#[tokio::test]
async fn jitter_spreads_the_routes_lifetime_but_not_the_origins() {
    let lab = Lab::builder().catch_all("ttl = '1000s'\njitter = 0.5").start().await;
    let node = &lab.nodes[0];
    lab.origin.on("/items/*", ok("soup"));
    lab.origin.on("/stated", ok("soup").max_age(1000));
    let second_get = async |path: String| {
        node.get(&path).await.expect_stored();
        node.get(&path).await
    };

    let hits = join_all((0..40).map(|key| second_get(format!("/items/{key}")))).await;
    let lifetimes: HashSet<_> = hits.iter().map(|hit| hit.lifetime()).collect();
    assert!(lifetimes.iter().all(|seconds| (499..=1000).contains(seconds)), "{lifetimes:?}");
    assert!(lifetimes.len() > 20, "{lifetimes:?}");
    second_get("/stated".to_owned()).await.expect_lifetime(1000);
}

#[tokio::test]
async fn every_key_in_redis_expires() {
    let lab = Lab::with_nodes(2).await;
    lab.origin.on("/stored", ok("soup").max_age(60));
    lab.origin.on("/private", ok("mine").cache_control("private"));
    lab.origin.hold("/slow", ok("stew"));
    lab.nodes[0].get("/stored").await.expect_stored();
    lab.nodes[0].get("/private").await.expect_not_stored("private");
    let _herd = lab.spawn_herd(1, &get("/slow"));
    lab.until_herd_waits(1).await;

    let keys: Vec<String> = lab.redis().query("KEYS", "herdgate:v1:*").await;
    assert!(keys.len() >= 2, "{keys:?}");
    for key in keys {
        assert_ne!(lab.redis().query::<i64>("PTTL", &key).await, -1, "{key} never expires");
    }
}
