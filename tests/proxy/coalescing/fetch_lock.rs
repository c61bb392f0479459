//! The lock lives as long as its fetch and no longer, and only its holder can use it.

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};

use crate::lab::{Call, Gate, Lab, Node, Pending, get, ok, until};

const SHORT_LOCK: &str = "redis.lease_ttl = '1s'";
const LONG_LOCK: &str = "redis.lease_ttl = '60s'";
const RENEWED: &str = r#"herdgate_leases_total{event="renewed"}"#;
const LOST: &str = r#"herdgate_leases_total{event="lost"}"#;

#[tokio::test]
async fn another_instance_takes_over_from_a_killed_holder() {
    let mut lab = Lab::builder().nodes(3).config(SHORT_LOCK).start().await;
    let never = lab.origin.hold("/menu", ok("lost").max_age(60));
    let doomed = lab.nodes[0].spawn_get("/menu");
    never.reached().await;
    doomed.disconnect().await;
    let mut holder = lab.nodes.remove(0);
    let herd = lab.spawn_herd(10, &get("/menu"));
    for node in &lab.nodes {
        node.until_waiting(10).await;
        node.until_remote_waits(1).await;
    }

    lab.origin.on("/menu", ok("soup").max_age(60));
    let lock = lab.redis().only_lock().await;
    let remaining: i64 = lab.redis().query("PTTL", lock).await;
    assert!((1..=1000).contains(&remaining), "the lock has {remaining} ms to run");
    holder.kill();

    for response in join_all(herd).await {
        response.expect_body("soup");
    }
    lab.origin.expect_calls(2);
}

#[tokio::test]
async fn a_holder_paused_past_its_lock_cannot_overwrite_its_successor() {
    let (mut lab, old_reply, old_client) = holder_paused_past_its_lock().await;
    lab.origin.on("/menu", ok("v2").max_age(60));
    lab.nodes[1].get("/menu").await.expect_body("v2").expect_stored();

    // The reply is there when it wakes, so its commit races its watchdog.
    old_reply.open();
    lab.nodes[0].resume();
    old_client.await.expect_body("v1").expect_not_stored("lease-lost");
    lab.until_idle().await;

    lab.add_node("").await;
    lab.nodes[2].get("/menu").await.expect_body("v2").expect_hit_in("l2");
    lab.origin.expect_calls(2);
}

#[tokio::test]
async fn a_holder_paused_past_its_lock_cannot_renew_or_release_its_successors() {
    let (lab, old_reply, old_client) = holder_paused_past_its_lock().await;
    let new_reply = lab.origin.hold("/menu", ok("v2").max_age(60));
    let new_client = lab.nodes[1].spawn_get("/menu");
    new_reply.reached().await;
    let lock = lab.redis().only_lock().await;
    let token_and_expiry = async || -> (Option<String>, i64) {
        (lab.redis().query("GET", &lock).await, lab.redis().query("PEXPIRETIME", &lock).await)
    };
    let before = token_and_expiry().await;

    // Its watchdog tries to renew, is refused, and gives the lock up.
    lab.nodes[0].resume();
    lab.nodes[0].until_metric("herdgate_leases_held", 0).await;
    assert_eq!(token_and_expiry().await, before);

    old_reply.open();
    old_client.await.expect_body("v1").expect_not_stored("lease-lost");
    lab.nodes[0].until_metric("herdgate_flights", 0).await;
    assert_eq!(token_and_expiry().await, before);
    assert!(lab.redis().entries().await.is_empty());
    assert_eq!(lab.nodes[0].metric(LOST).await, 1);

    new_reply.open();
    new_client.await.expect_body("v2").expect_stored();
}

/// Node 0 is paused in its fetch of `v1`. Node 1 has locks too long to be renewed during a test.
async fn holder_paused_past_its_lock() -> (Lab, Gate, Pending) {
    let mut lab = Lab::builder().config(SHORT_LOCK).start().await;
    lab.add_node(LONG_LOCK).await;
    let gate = lab.origin.hold("/menu", ok("v1").max_age(60));
    let client = lab.nodes[0].spawn_get("/menu");
    gate.reached().await;
    lab.nodes[0].pause();
    lab.redis().until_no_lock().await;
    (lab, gate, client)
}

#[tokio::test]
async fn a_commit_checks_the_token_even_if_the_watchdog_has_noticed_nothing() {
    let lab = Lab::with_nodes(1).await;
    let gate = lab.origin.hold("/menu", ok("soup").max_age(60));
    let client = lab.nodes[0].spawn_get("/menu");
    gate.reached().await;
    let lock = lab.redis().only_lock().await;
    let () = lab.redis().query("SET", (&lock, "another's token", "KEEPTTL")).await;
    gate.open();

    client.await.expect_body("soup").expect_not_stored("lease-lost");
    lab.nodes[0].until_metric("herdgate_flights", 0).await;
    assert_eq!(lab.redis().query::<String>("GET", &lock).await, "another's token");
    assert!(lab.redis().entries().await.is_empty());
}

#[tokio::test]
async fn finishing_one_fetch_leaves_the_watchdog_of_another_running() {
    let lab = Lab::builder().config(SHORT_LOCK).start().await;
    let node = &lab.nodes[0];
    let quick_gate = lab.origin.hold("/quick", ok("tea").max_age(60));
    let slow_gate = lab.origin.hold("/slow", ok("stew").max_age(60));
    let (quick, slow) = (node.spawn_get("/quick"), node.spawn_get("/slow"));
    quick_gate.reached().await;
    slow_gate.reached().await;

    quick_gate.open();
    quick.await.expect_body("tea").expect_stored();
    node.until_metric("herdgate_leases_held", 1).await;
    until_renewed_beyond_one_lock(node).await;
    slow_gate.open();
    slow.await.expect_body("stew").expect_stored();
    assert_eq!(node.metric(LOST).await, 0);
}

async fn until_renewed_beyond_one_lock(node: &Node) {
    let before = node.metric(RENEWED).await;
    until("four more renewals", async || node.metric(RENEWED).await >= before + 4).await;
}

#[tokio::test]
async fn a_waiter_whose_wake_up_is_lost_finds_the_entry_by_polling() {
    // The lock outlasts the test's deadline, so its expiry cannot be what wakes the waiter.
    let lab = Lab::builder().nodes(2).relayed().config(LONG_LOCK).start().await;
    let gate = lab.origin.hold("/menu", ok("soup").max_age(60));
    let first = lab.nodes[0].spawn_get("/menu");
    gate.reached().await;
    let second = lab.nodes[1].spawn_get("/menu");
    lab.nodes[1].until_remote_waits(1).await;
    let link = lab.nodes[1].link();
    link.drop_messages();
    gate.open();

    first.await.expect_stored();
    second.await.expect_body("soup").expect_collapsed();
    until("the wake-up to be dropped", async || link.dropped_messages() > 0).await;
    lab.origin.expect_calls(1);
}

#[tokio::test]
async fn no_lock_or_watchdog_survives_disconnects_and_an_endless_fetch() {
    const FILLS: usize = 2000;
    let mut lab = Lab::builder()
        .nodes(2)
        .config(SHORT_LOCK)
        .config("upstreams.origin.timeout = '3s'")
        .start()
        .await;
    lab.origin.on("/items/*", |call: &Call| ok(call.path()).max_age(60));
    let never = lab.origin.hold("/endless", ok("too late"));
    let endless = lab.nodes[0].spawn_get("/endless");
    never.reached().await;

    let fill = async |key: usize| {
        let path = format!("/items/{key}");
        let client = lab.nodes[key % 2].spawn_get(&path);
        let mut random = fastrand::Rng::with_seed(key as u64);
        if random.bool() {
            client.await.expect_body(&path);
        } else {
            // Leaves at some point between connecting and being answered.
            for _ in 0..random.u8(..16) {
                tokio::task::yield_now().await;
            }
            client.disconnect().await;
        }
    };
    stream::iter(0..FILLS).for_each_concurrent(16, fill).await;
    endless.await.expect_problem(504);
    lab.until_idle().await;

    // A fetch on a third node is the clock: while it renews for a whole lock, the others must not.
    let renewals = lab.total(RENEWED).await;
    lab.add_node("upstreams.origin.timeout = '60s'").await;
    let witness = lab.nodes.pop().unwrap();
    let _client = witness.spawn_get("/endless");
    until_renewed_beyond_one_lock(&witness).await;
    assert_eq!(lab.total(RENEWED).await, renewals);
    assert_eq!(lab.redis().locks().await.len(), 1);
}

#[tokio::test]
async fn thousands_of_slow_keys_need_no_more_redis_connections_or_channels() {
    // Every key is at the origin at once, so the upstream must allow this many.
    const KEYS: usize = 5000;
    // Small enough for a listener's backlog.
    const WAVE: usize = 500;
    let limit = format!("upstreams.origin.max_concurrent = {KEYS}");
    let lab = Lab::builder().nodes(2).config(&limit).start().await;
    let gate = lab.origin.hold("/items/*", |call: &Call| ok(call.path()).max_age(60));
    let footprint = async || (lab.redis().connections().await, lab.redis().channels().await);
    // A node listens before it has subscribed. Each has a channel of its own, and they share one.
    until("both nodes to subscribe", async || lab.redis().channels().await == 3).await;
    until("both nodes to watch the inbox", async || lab.redis().info("blocked_clients").await == 2)
        .await;
    let at_rest = footprint().await;

    let mut clients = Vec::new();
    for node in &lab.nodes {
        for key in 1..=KEYS {
            let path = format!("/items/{key}");
            clients.push((node.spawn_get(&path), path));
            if key % WAVE == 0 {
                node.until_waiting(key).await;
            }
        }
        gate.reached_by(KEYS).await;
    }
    lab.nodes[1].until_remote_waits(KEYS).await;
    assert_eq!(footprint().await, at_rest);

    gate.open();
    for (client, path) in clients {
        client.await.expect_body(path);
    }
    lab.origin.expect_calls(KEYS);
    lab.until_idle().await;
    assert_eq!(footprint().await, at_rest);
}

#[tokio::test]
async fn a_lock_that_redis_loses_costs_one_more_fetch() {
    // A flush also loses the log. A fetch that begins before its instance knows that is of no use to the third.
    for (loses_log, most_calls) in [(false, 2), (true, 3)] {
        let lab = Lab::with_nodes(3).await;
        let gate = lab.origin.hold("/menu", ok("soup").max_age(60));
        let herd = lab.spawn_herd(5, &get("/menu"));
        lab.until_herd_waits(5).await;
        if loses_log {
            let () = lab.redis().query("FLUSHALL", "SYNC").await;
        } else {
            let () = lab.redis().query("DEL", lab.redis().only_lock().await).await;
        }
        gate.reached_by(2).await;
        gate.open();

        for response in join_all(herd).await {
            response.expect_body("soup");
        }
        let calls = lab.origin.calls().len();
        assert!((2..=most_calls).contains(&calls), "{calls} calls to the origin");
        lab.until_idle().await;
    }
}
