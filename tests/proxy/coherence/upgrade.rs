//! The released version and this one, as one fleet. `scripts/test-upgrade` builds that and runs these.

use std::process::Command;

use serde_json::json;

use crate::lab::{Builder, Lab, Topology, get, numbered, request, until};
use crate::outages::support::expect_one_cache;

const ROUTES: &str = "routes = [
    { path = '/albums', tags = ['albums'] },
    { path = '/albums/{id}', invalidates = ['albums'] },
    { path = '/search', key.ignore_query = ['utm_*'] },
]";

/// The first node is this version, and the last is the released one.
async fn mixed(lab: Builder) -> Lab {
    let released = std::env::var("HERDGATE_TEST_RELEASED").expect("run scripts/test-upgrade");
    let mut lab = lab.config(ROUTES).start().await;
    lab.add_node_running(Command::new(released), "").await;
    lab.until_ready().await;
    lab.origin.on("/*", numbered);
    lab
}

#[tokio::test]
#[ignore = "needs the released binary: run scripts/test-upgrade"]
async fn entries_locks_and_purges_work_in_both_directions() {
    for topology in [Topology::Standalone, Topology::Sentinel, Topology::Cluster] {
        let lab = mixed(Lab::builder().topology(topology)).await;
        for (one, other, name) in
            [(lab.first(), lab.last(), "new"), (lab.last(), lab.first(), "old")]
        {
            let path = format!("/stored-by-{name}");
            let body = one.get(&path).await.expect_stored().text();
            other.get(&path).await.expect_body(&body).expect_hit_in("l2");

            let locked = format!("/locked-by-{name}");
            let gate = lab.origin.hold(&locked, numbered);
            let holder = one.spawn_get(&locked);
            gate.reached().await;
            let waiter = other.spawn_get(&locked);
            other.until_remote_waits(1).await;
            gate.open();
            waiter.await.expect_collapsed().expect_body(holder.await.text());

            let urls = ["/albums", "/albums/1", "/search?q=1", &path];
            let by_write = lab.refetched_after(&urls, async || {
                one.send(request("PUT", "/albums/1")).await.expect_confirmed_write();
            });
            assert_eq!(by_write.await, ["/albums", "/albums/1"], "{topology:?}, {name}");
            let by_purge = lab.refetched_after(&urls, async || {
                one.purge(json!({ "urls": ["/search?q=1&utm_a=2"] })).await.expect_confirmed_by(2);
            });
            assert_eq!(by_purge.await, ["/search?q=1"], "{topology:?}, {name}");
        }
        // Neither has taken the other's state for that of another primary.
        assert!(lab.nodes.iter().all(|node| !node.log().contains("new purge log")));
    }
}

#[tokio::test]
#[ignore = "needs the released binary: run scripts/test-upgrade"]
async fn the_released_version_is_waited_for_beyond_its_read_lease_and_a_lost_list() {
    let lab = mixed(Lab::builder().config("redis.confirm_timeout = '3s'")).await;
    lab.warm_then_change("/menu", "old", "new").await;
    lab.first().purge(json!({ "tags": ["none"] })).await.expect_confirmed_by(2);
    lab.last().pause();
    lab.first().purge(json!({ "urls": ["/menu"] })).await.expect_status(202).expect_counts(1, 2);
    lab.redis().flush().await;
    lab.first().purge(json!({ "tags": ["none"] })).await.expect_status(202).expect_counts(1, 2);

    lab.last().resume();
    lab.first().purge_until_confirmed("/other").await;
    lab.last().get("/menu").await.expect_body("new");
}

#[tokio::test]
#[ignore = "needs the released binary: run scripts/test-upgrade"]
async fn a_mixed_fleet_comes_through_a_failover() {
    let mut lab = mixed(Lab::builder().topology(Topology::Sentinel)).await;
    lab.redis_mut().kill();
    lab.deployment().fail_over().await;
    lab.redis().until_members(2).await;
    lab.last().purge_until_confirmed("/other").await;
    expect_one_cache(&lab, "/after").await;
}

#[tokio::test]
#[ignore = "needs the released binary: run scripts/test-upgrade"]
async fn the_fleet_shows_its_versions_until_the_upgrade_ends() {
    let mut lab = mixed(Lab::builder()).await;
    let status = lab.first().status().await;
    let other = status["members"].as_array().unwrap().iter().find(|member| member["this"] == false);
    assert_eq!(other.unwrap()["version"], "0.1.0");
    assert_eq!(status["warnings"], json!(["the members' versions differ"]));
    assert_eq!(lab.last().admin(get("/status")).await.json()["members"][1]["in_step"], true);

    assert!(lab.nodes[1].terminate().await.success());
    until("the warning to go", async || lab.first().status().await["warnings"] == json!([])).await;
    lab.first().purge(json!({ "all": true })).await.expect_confirmed_by(1);
}
