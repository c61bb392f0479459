//! A primary that has been replaced, or has lost its data, grants and confirms nothing.

use futures_util::future::join_all;

use crate::lab::{Lab, Node, Redis, Relay, Topology, ok, request, status, until};
use crate::outages::support::{calls_to, expect_one_cache, until_logged};

/// Nodes hold `/menu` as `old` and count on the replica, while the origin has `new`.
async fn warm(lab: &Lab) {
    lab.until_ready().await;
    lab.redis().until_replica_is_required().await;
    lab.warm_then_change("/menu", "old", "new").await;
}

async fn expect_unconfirmed_write(node: &Node) {
    node.send(request("PUT", "/menu")).await.expect_says("detail=purge-unconfirmed");
}

async fn until_new_everywhere(lab: &Lab) {
    for node in &lab.nodes {
        node.get_until("/menu", |response| response.text() == "new" && response.says("detail=l1"))
            .await;
    }
}

fn sentinels_at<const N: usize>(addresses: [std::net::SocketAddr; N]) -> String {
    format!("redis.sentinels = {:?}", addresses.map(|at| format!("redis://{at}")))
}

#[tokio::test]
async fn a_switchover_behind_one_address_loses_no_write() {
    let lab = Lab::builder().nodes(2).topology(Topology::Replicated).relayed();
    let mut lab = lab.start().await;
    warm(&lab).await;
    lab.deployment().fail_over().await;
    // It starts on the new primary and fetches, while the others are still with the old one.
    lab.origin.on("/menu", ok("old").max_age(600));
    lab.add_node("").await;
    lab.last().get("/menu").await.expect_stored();
    lab.origin.on("/menu", ok("new").max_age(600));
    expect_unconfirmed_write(lab.first()).await;
    lab.nodes[1].until_warned("may have been promoted").await;

    // The old primary is never told, and their connections to it stay open.
    lab.nodes.iter().for_each(|node| node.link().lead_to(lab.redis().address()));
    until_logged(lab.first(), "address leads to a new primary", 1).await;
    until_new_everywhere(&lab).await;
    expect_one_cache(&lab, "/after").await;
}

#[tokio::test]
async fn an_instance_that_starts_on_a_replaced_primary_does_not_trust_it() {
    let mut lab = Lab::builder().topology(Topology::Replicated).start().await;
    warm(&lab).await;
    let old = lab.redis().address();
    lab.nodes[0].kill();
    lab.deployment().fail_over().await;
    lab.add_node(&format!("redis.url = 'redis://{old}'")).await;
    expect_unconfirmed_write(lab.last()).await;
}

#[tokio::test]
async fn a_replaced_primary_confirms_nothing_however_long_the_sentinels_are_out_of_reach() {
    let lab = Lab::builder().topology(Topology::Sentinel).config("redis.member_ttl = '1800ms'");
    let mut lab = lab.start().await;
    let to_sentinel = Relay::to(lab.deployment().other().address());
    lab.add_node(&sentinels_at([to_sentinel.address()])).await;
    warm(&lab).await;
    to_sentinel.cut();
    lab.deployment().fail_over().await;
    // This is the warning that follows once the replica has been missing for `member_ttl`.
    lab.last().until_warned("too few Sentinels").await;
    lab.origin.on("/menu", ok("old").max_age(600));
    lab.first().get_until("/menu", |response| response.says("detail=l1")).await;
    lab.origin.on("/menu", ok("new").max_age(600));
    expect_unconfirmed_write(lab.last()).await;

    to_sentinel.restore();
    until_new_everywhere(&lab).await;
}

#[tokio::test]
async fn a_lagging_sentinel_does_not_speak_for_a_replaced_primary() {
    let mut lab = Lab::builder().topology(Topology::Sentinel).start().await;
    // It is never told of the failover.
    let lagging = lab.deployment().deaf_sentinel().await;
    lab.add_node(&sentinels_at([lagging.address()])).await;
    warm(&lab).await;
    lab.last().pause();
    lab.deployment().fail_over().await;
    lab.first().purge_until_confirmed("/menu").await;

    let reads: Vec<_> = (0..10).map(|_| lab.last().spawn_get("/menu")).collect();
    lab.last().resume();
    for response in join_all(reads).await {
        response.expect_new_or_degraded();
    }
    lab.last().until_status("degraded").await;
    lab.last().get("/menu").await.expect_new_or_degraded();
}

#[tokio::test]
async fn sentinels_that_are_set_to_watch_another_server_are_followed() {
    let mut lab = Lab::builder().nodes(0).topology(Topology::Sentinel).start().await;
    let only_sentinel = sentinels_at([lab.deployment().other().address()]);
    lab.add_node(&only_sentinel).await;
    // After a failover the config epoch is above the 0 that it is about to go back to.
    lab.deployment().fail_over().await;
    until_logged(lab.first(), "Redis is connected", 2).await;
    lab.warm_then_change("/menu", "old", "new").await;
    let (elsewhere, sentinel) = (Redis::start().await, lab.deployment().other());
    let () = sentinel.query("SENTINEL", &["REMOVE", "main"]).await;
    let () =
        sentinel.query("SENTINEL", ("MONITOR", "main", "127.0.0.1", elsewhere.port(), 1)).await;
    lab.add_node(&only_sentinel).await;
    lab.last().purge_until_confirmed("/menu").await;

    lab.first().get("/menu").await.expect_new_or_degraded();
    elsewhere.until_members(2).await;
    until_new_everywhere(&lab).await;
}

#[tokio::test]
async fn an_instance_that_was_frozen_with_a_cluster_primary_does_not_believe_it() {
    let lab = Lab::builder().nodes(2).topology(Topology::Cluster);
    let mut lab = lab.config("redis = { timeout = '1s', member_ttl = '3s' }").start().await;
    warm(&lab).await;
    lab.last().pause();
    lab.redis().pause();
    lab.deployment().fail_over().await;
    lab.first().purge_until_confirmed("/menu").await;

    // With the others frozen in turn, nothing tells the old primary when it wakes.
    lab.redis().pause();
    lab.deployment().other().pause();
    let reads: Vec<_> = (0..10).map(|_| lab.last().spawn_get("/menu")).collect();
    lab.deployment().replica().resume();
    lab.last().resume();
    for response in join_all(reads).await {
        response.expect_new_or_degraded();
    }
}

#[tokio::test]
async fn restarts_from_an_old_snapshot_hide_no_purge_from_an_instance_that_is_cut_off() {
    let mut lab = Lab::builder().nodes(2).relayed().start_ready().await;
    lab.warm_then_change("/menu", "old", "new").await;
    let snapshot = lab.redis().snapshot().await;
    lab.last().link().cut();
    lab.redis_mut().restart_from(Some(&snapshot)).await;
    lab.first().purge_until_confirmed("/menu").await;
    // So that no one is left to append it again.
    lab.nodes[0].kill();
    lab.redis_mut().restart_from(Some(&snapshot)).await;

    lab.last().link().restore();
    lab.last().until_status("ready").await;
    lab.last().get("/menu").await.expect_new_or_degraded();
}

#[tokio::test]
async fn a_dead_replica_costs_member_ttl() {
    let lab = Lab::builder().topology(Topology::Replicated).config("redis.member_ttl = '6s'");
    let mut lab = lab.start().await;
    warm(&lab).await;
    // A degraded read refreshes its entry, which is not what this is about.
    lab.origin.on("/menu", status(500));
    lab.deployment().replica.take();
    lab.first().until_warned("does not acknowledge").await;
    lab.first().get("/menu").await.expect_body("old").expect_says("detail=degraded");
    assert_eq!(lab.first().status().await["redis"], "up");

    lab.first().purge_until_confirmed("/other").await;
    lab.first().get("/menu").await.expect_body("old").expect_hit_in("l1");
    // One that starts later does not wait for it again.
    lab.add_node("").await;
    lab.origin.on("/menu", ok("new"));
    lab.last().send(request("PUT", "/menu")).await.expect_confirmed_write();
}

#[tokio::test]
async fn a_read_from_l2_does_not_wait_for_the_log() {
    let config = "redis.timeout = '1m'";
    let lab = Lab::builder().nodes(2).config(config).relayed().start_ready().await;
    // As an exchange does that waits for a dead replica.
    lab.last().link().hold_the_log();
    lab.first().purge_until_confirmed("/menu").await;
    lab.origin.on("/menu", ok("soup").max_age(600));
    lab.first().get("/menu").await.expect_stored();
    lab.last().get("/menu").await.expect_body("soup").expect_hit();

    // That purge is older than the entry, though this node gets it later.
    lab.last().link().restore();
    lab.last().purge_until_confirmed("/other").await;
    lab.last().get("/menu").await.expect_hit_in("l1");
    lab.origin.expect_calls(1);
}

#[tokio::test]
async fn nor_does_one_that_finds_an_entry_of_a_lost_epoch() {
    let config = "redis.timeout = '1m'";
    let lab = Lab::builder().nodes(2).config(config).relayed().start_ready().await;
    lab.origin.on("/menu", ok("old").max_age(600));
    lab.first().get("/menu").await.expect_stored();
    lab.origin.on("/menu", ok("new").max_age(600));
    let () = lab.redis().query("DEL", crate::lab::STATE).await;
    lab.last().purge_until_confirmed("/other").await;
    lab.last().link().hold_the_log();
    lab.last().get("/menu").await.expect_body("new");
}

/// Two nodes that have been through a crash of the primary, and hold `/menu` from before it.
async fn after_a_crash(config: &str) -> Lab {
    let mut lab = Lab::builder().nodes(2).topology(Topology::Sentinel).config(config).start().await;
    warm(&lab).await;
    lab.last().pause();
    // It ends the paused one's lease, which a quick failover might not.
    lab.first().purge_until_confirmed("/other").await;
    lab.redis_mut().kill();
    lab.deployment().fail_over().await;
    lab.last().resume();
    until_logged(lab.last(), "memory_kept=false", 1).await;
    lab
}

#[tokio::test]
async fn after_a_failover_no_client_waits_for_what_was_in_memory() {
    let lab = after_a_crash("").await;
    let gate = lab.origin.hold("/menu", ok("new").max_age(600));
    for _ in 0..3 {
        lab.last()
            .get("/menu")
            .await
            .expect_body("old")
            .expect_hit()
            .expect_says("detail=degraded");
    }
    gate.open();
    lab.last().get_until("/menu", |response| response.says("detail=l1")).await.expect_body("new");
    assert_eq!(calls_to(&lab, "/menu"), 2);
}

#[tokio::test]
async fn that_holds_for_a_key_that_is_first_read_late_in_member_ttl() {
    let lab = after_a_crash("redis.member_ttl = '9s'").await;
    let uptime = async || lab.last().status().await["uptime"].as_u64().unwrap();
    let after_failover = uptime().await;
    // `uptime` is rounded down to seconds, so a rise of four proves that over three have passed.
    until("a third of `member_ttl` to pass", async || uptime().await >= after_failover + 4).await;
    let _gate = lab.origin.hold("/menu", ok("new"));
    lab.last().get("/menu").await.expect_body("old").expect_says("detail=degraded");
}

#[tokio::test]
async fn after_member_ttl_an_unproven_entry_only_stands_in_for_errors() {
    let lab = after_a_crash("redis.member_ttl = '1800ms'").await;
    lab.origin.on("/menu", status(500));
    let stale = r#"herdgate_requests_total{outcome="stale"}"#;
    until("requests to ask the origin first", async || {
        lab.last().get("/menu").await.expect_body("old").expect_says("detail=degraded");
        lab.last().metric(stale).await > 0
    })
    .await;
    lab.origin.on("/menu", ok("new").max_age(600));
    lab.last().get("/menu").await.expect_body("new");
}

#[tokio::test]
async fn with_bypass_an_unproven_entry_is_a_miss() {
    let lab = after_a_crash("routes = [{ path = '/{*rest}', when_degraded = 'bypass' }]").await;
    lab.last().get("/menu").await.expect_body("new");
}

#[tokio::test]
async fn refreshes_after_a_failover_leave_room_for_misses() {
    let lab = Lab::builder().relayed().config("upstreams.origin.max_concurrent = 4");
    let mut lab = lab.start_ready().await;
    let paths = Vec::from_iter((0..20).map(|number| format!("/kept/{number}")));
    for path in &paths {
        lab.warm_then_change(path, "old", "new").await;
    }
    lab.add_node("").await;
    lab.first().link().cut();
    lab.last().purge_until_confirmed("/other").await;
    lab.redis().flush().await;
    lab.first().link().restore();
    until_logged(lab.first(), "memory_kept=false", 1).await;

    for path in &paths {
        lab.origin.hold(path, ok("new").max_age(600));
        lab.first().get(path).await.expect_body("old");
    }
    lab.origin.on("/cold", ok("soup"));
    lab.first().get("/cold").await.expect_body("soup");
}

#[tokio::test]
async fn a_replaced_primary_that_restarts_is_not_trusted_either() {
    let mut lab = Lab::builder().topology(Topology::Replicated).start().await;
    warm(&lab).await;
    let snapshot = lab.redis().snapshot().await;
    let () = lab.deployment().replica().query("REPLICAOF", &["NO", "ONE"]).await;
    lab.redis_mut().restart_from(Some(&snapshot)).await;

    until_logged(lab.first(), "Redis is connected", 2).await;
    lab.first().until_warned("may have been promoted").await;
    expect_unconfirmed_write(lab.first()).await;
}
