//! SIGHUP and `POST /reload`.

use rustix::process::Signal;

use crate::lab::{Lab, Origin, get, numbered, ok, status, until};

fn route(keys: &str) -> String {
    format!("[[routes]]\npath = '/{{*rest}}'\n{keys}")
}

#[tokio::test]
async fn the_cache_and_a_fetch_under_way_outlive_a_reload() {
    let lab = Lab::builder().without_redis().catch_all("ttl = '10m'").start().await;
    let node = lab.first();
    lab.origin.on("/menu", ok("soup"));
    node.get("/menu").await.expect_stored();
    let gate = lab.origin.hold("/slow", ok("stew"));
    let before = node.spawn_get("/slow");
    gate.reached().await;

    node.edit(&format!(
        "memory.max_size = '32MiB'\n{}",
        route("ttl = '1h'\nresponse_headers.set.X-New = 'yes'")
    ));
    node.signal(Signal::HUP);
    node.until_metric("herdgate_reloads_total{result=\"applied\"}", 1).await;
    let after = node.spawn_get("/slow");
    node.until_waiting(2).await;
    gate.open();
    before.await.expect_body("stew");
    after.await.expect_body("stew").expect_collapsed();
    node.get("/menu").await.expect_hit_in("l1").expect_header("X-New", "yes");
    assert_eq!(node.metric("herdgate_memory_limit_bytes").await, 32 << 20);
}

#[tokio::test]
async fn a_changed_scope_or_key_finds_no_old_entry() {
    let lab = Lab::builder().catch_all("scope = 'public'").start().await;
    lab.origin.on("/*", numbered);
    let read = get("/me").header("Authorization", "Bearer ann");
    lab.first().send(read.clone()).await.expect_body("1");
    for (keys, body) in [("scope = 'user'", "2"), ("scope = 'user'\nkey.ignore_query = ['a']", "3")]
    {
        lab.first().reload(&route(keys)).await.expect_status(200);
        lab.first().send(read.clone()).await.expect_body(body).expect_stored();
    }
}

#[tokio::test]
async fn a_bad_file_leaves_the_old_one_in_force() {
    for (change, cause) in [
        (route("tll = '1s'"), "did you mean `ttl`"),
        ("server.listen = '127.0.0.1:1'".into(), "server.listen has changed"),
        ("redis.namespace = 'other'".into(), "[redis] has changed"),
    ] {
        let lab = Lab::builder().catch_all("ttl = '10m'").start().await;
        let refusal = lab.first().reload(&change).await;
        assert!(refusal.expect_admin_problem(400).text().contains(cause), "{refusal}");
        lab.origin.on("/menu", ok("soup"));
        lab.first().get("/menu").await.expect_stored();
    }
}

#[tokio::test]
async fn breakers_and_limits_keep_their_state_unless_they_change() {
    let config = "upstreams.origin.breaker = { failures = 1, cooldown = '1h' }";
    let lab = Lab::builder()
        .without_redis()
        .config(config)
        .catch_all("rate_limit.misses = '3/h'")
        .start()
        .await;
    let node = lab.first();
    lab.origin.on("/*", status(503));
    node.get("/1").await.expect_status(503);
    node.reload("").await.expect_status(200);
    node.get("/1").await.expect_says("detail=breaker-open");

    let other = Origin::start();
    other.on("/*", ok("soup"));
    node.reload(&format!("upstreams.origin.url = '{}'", other.url())).await.expect_status(200);
    assert_eq!(node.metric("herdgate_breaker_open").await, 0);
    node.get("/3").await.expect_body("soup");
    node.get("/4").await.expect_problem(429);
}

#[tokio::test]
async fn the_background_work_of_an_old_file_ends() {
    let lab = Lab::builder().without_redis().start().await;
    lab.origin.on("/*", numbered);
    let urls = Vec::from_iter((0..50).map(|number| format!("/{number}")));
    lab.first().reload(&route(&format!("keep_warm = {urls:?}"))).await.expect_status(200);
    until("all to be warm", async || lab.origin.calls().len() == 50).await;
    for _ in 0..5 {
        lab.first().reload("").await.expect_status(200);
    }
    lab.origin.expect_calls(50);
    lab.first().reload(&route("")).await.expect_status(200);
    until("the tasks to end", async || lab.first().metric("herdgate_tasks").await < 50).await;
}
