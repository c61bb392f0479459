//! Trouble with Redis costs extra fetches, never a request.

use futures_util::future::join_all;

use crate::lab::{Call, Lab, get, ok};

/// Two nodes that give up on Redis quickly, the first with `/warm` in its L1.
async fn impatient_lab() -> Lab {
    let lab = Lab::builder().nodes(2).relayed().config("redis.timeout = '500ms'").start().await;
    lab.origin.on("/*", |call: &Call| ok(call.path()).max_age(600));
    lab.nodes[0].get("/warm").await.expect_body("/warm");
    lab
}

#[tokio::test]
async fn a_killed_redis_fails_no_request() {
    let mut lab = impatient_lab().await;
    lab.redis_mut().kill();
    expect_service_without_redis(&lab).await;
    lab.redis_mut().restart().await;
    expect_one_cache_again(&lab).await;
}

#[tokio::test]
async fn a_frozen_redis_fails_no_request() {
    let lab = impatient_lab().await;
    lab.redis().pause();
    expect_service_without_redis(&lab).await;
    assert!(lab.total("herdgate_redis_errors_total").await > 0);
    lab.redis().resume();
    expect_one_cache_again(&lab).await;
}

#[tokio::test]
async fn a_cut_or_silent_link_fails_no_request() {
    let lab = impatient_lab().await;
    lab.nodes[0].link().cut();
    lab.nodes[1].link().black_hole();
    expect_service_without_redis(&lab).await;
    for node in &lab.nodes {
        node.link().restore();
    }
    expect_one_cache_again(&lab).await;
}

#[tokio::test]
async fn an_instance_starts_without_redis_and_joins_when_it_appears() {
    let mut lab = Lab::builder().nodes(0).start().await;
    lab.origin.on("/*", |call: &Call| ok(call.path()).max_age(600));
    lab.redis_mut().kill();
    lab.add_node("").await;
    lab.add_node("").await;
    lab.nodes[0].get("/warm").await.expect_body("/warm");
    expect_service_without_redis(&lab).await;
    lab.redis_mut().restart().await;
    expect_one_cache_again(&lab).await;
}

/// L1 still answers, and a cold key costs one fetch per instance.
async fn expect_service_without_redis(lab: &Lab) {
    lab.nodes[0].get("/warm").await.expect_body("/warm").expect_hit();
    let gate = lab.origin.hold("/cold", ok("soup").max_age(600));
    let herd = lab.spawn_herd(10, &get("/cold"));
    gate.reached_by(2).await;
    for node in &lab.nodes {
        node.until_waiting(10).await;
    }
    gate.open();
    for response in join_all(herd).await {
        response.expect_body("soup");
    }

    for node in &lab.nodes {
        node.get("/cold").await.expect_body("soup").expect_hit();
        node.until_status("degraded").await;
        assert_eq!(node.metric("herdgate_redis_up").await, 0);
    }
    lab.origin.expect_calls(3);
}

async fn expect_one_cache_again(lab: &Lab) {
    for node in &lab.nodes {
        node.until_status("ready").await;
        assert_eq!(node.metric("herdgate_redis_up").await, 1);
    }
    lab.nodes[0].get("/after").await.expect_stored();
    lab.nodes[1].get("/after").await.expect_body("/after").expect_hit_in("l2");
}

#[tokio::test]
async fn losing_redis_during_a_fetch_fails_neither_the_holder_nor_the_waiters() {
    let mut lab = Lab::builder().nodes(2).config("redis.timeout = '500ms'").start().await;
    let gate = lab.origin.hold("/menu", ok("soup").max_age(60));
    let herd = lab.spawn_herd(10, &get("/menu"));
    lab.until_herd_waits(10).await;
    lab.redis_mut().kill();
    gate.reached_by(2).await;
    gate.open();

    for response in join_all(herd).await {
        response.expect_body("soup");
    }
    lab.origin.expect_calls(2);
}

#[tokio::test]
async fn a_full_redis_fails_no_request_and_keeps_no_lock() {
    let lab = Lab::with_nodes(2).await;
    let gate = lab.origin.hold("/menu", ok("soup").max_age(60));
    let herd = lab.spawn_herd(5, &get("/menu"));
    lab.until_herd_waits(5).await;
    let () = lab.redis().query("CONFIG", ("SET", "maxmemory", 1)).await;
    gate.open();

    for response in join_all(herd).await {
        response.expect_body("soup");
    }
    lab.until_idle().await;
}

#[tokio::test]
async fn a_value_that_cannot_be_decoded_is_a_miss_and_is_replaced() {
    type Damage = fn(&[u8]) -> Vec<u8>;
    let damages: [(&str, Damage); 4] = [
        ("/garbage", |_| b"not an entry at all, whatever its length may suggest".to_vec()),
        ("/empty", |_| Vec::new()),
        ("/truncated", |value| value[..value.len() - 1].to_vec()),
        ("/unknown-version", |value| [&[0xff], &value[1..]].concat()),
    ];
    let lab = Lab::with_nodes(3).await;
    let redis = lab.redis();
    for (path, damage) in damages {
        let key = store_old(&lab, path).await;
        let fields: Vec<(String, Vec<u8>)> = redis.query("HGETALL", &key).await;
        let (field, value) = fields.iter().find(|(field, _)| field.starts_with("entry:")).unwrap();
        let () = redis.query("HSET", (&key, field, damage(value))).await;
        expect_replacement(&lab, path).await;
    }
}

#[tokio::test]
async fn foreign_data_under_an_entrys_key_is_a_miss_and_is_replaced() {
    let lab = Lab::with_nodes(3).await;
    let redis = lab.redis();
    for path in ["/garbled-hash", "/string"] {
        let key = store_old(&lab, path).await;
        if path == "/string" {
            let () = redis.query("SET", (&key, "garbage")).await;
        } else {
            for field in redis.query::<Vec<String>>("HKEYS", &key).await {
                let () = redis.query("HSET", (&key, field, b"\xff garbage")).await;
            }
        }
        expect_replacement(&lab, path).await;
    }
}

/// Stores `path` through node 0, and returns its key in Redis.
async fn store_old(lab: &Lab, path: &str) -> String {
    let earlier = lab.redis().entries().await;
    lab.origin.on(path, ok("old").max_age(60));
    lab.nodes[0].get(path).await.expect_stored();
    lab.redis().entries().await.into_iter().find(|key| !earlier.contains(key)).unwrap()
}

async fn expect_replacement(lab: &Lab, path: &str) {
    lab.origin.on(path, ok("new").max_age(60));
    lab.nodes[1].get(path).await.expect_body("new").expect_stored();
    lab.nodes[2].get(path).await.expect_body("new").expect_hit_in("l2");
}

#[tokio::test]
async fn a_body_that_outlasts_the_timeout_is_no_outage() {
    let lab = Lab::builder().nodes(2).config("redis.timeout = '500ms'").relayed().start().await;
    let body = vec![b'x'; 1 << 20];
    lab.origin.on("/large", ok(&body).max_age(600));
    lab.first().get("/large").await.expect_stored();

    lab.last().link().delay_large_frames(std::time::Duration::from_secs(1));
    lab.last().get("/large").await.expect_body(&body).expect_hit_in("l2");
}

#[tokio::test]
async fn a_distant_redis_gets_every_large_body() {
    // One body in each round trip would take 12 s, where a body waits for 8 s at most.
    let lab = Lab::builder().nodes(2).config("redis.timeout = '1s'").relayed().start_ready().await;
    lab.origin.on("/*", ok(vec![b'x'; 600_000]).max_age(600));
    lab.first().link().delay(std::time::Duration::from_millis(150));
    let paths: Vec<_> = (0..80).map(|number| format!("/{number}")).collect();
    futures_util::future::join_all(paths.iter().map(|path| lab.first().get(path))).await;
    for path in &paths {
        lab.last().get(path).await.expect_hit_in("l2");
    }
}
