//! The released version and this one, as one fleet. `scripts/test-upgrade` builds that and runs these.

use std::process::Command;

use serde_json::json;

use crate::lab::{Builder, Lab, Topology, get, numbered, ok, request, until};
use crate::outages::support::expect_one_cache;

const ROUTES: &str = "defaults.invalidates = ['albums']
routes = [
    { path = '/albums', tags = ['albums'] },
    { path = '/albums/{id}', invalidates = ['albums'] },
    { path = '/search', key.ignore_query = ['utm_*'] },
    { path = '/timed/{*rest}', ttl = '1h', invalidates = {} },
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
async fn what_the_released_version_has_shared_or_keyed_unsafely_is_a_miss() {
    let lab = mixed(Lab::builder()).await;
    let as_ann = |path| get(path).header("Cookie", "session=ann");
    for (read, later, header, value) in [
        (as_ann("/me"), "/me", "Cache-Control", "max-age=60, must-revalidate"),
        (as_ann("/home"), "/home", "Cache-Control", "public, max-age=60"),
        (get("/guessed"), "/guessed", "Last-Modified", "Tue, 03 Mar 2020 10:00:00 GMT"),
        (get("/list?b&a"), "/list?a&b", "Cache-Control", "max-age=60"),
        (get("/timed/a").header("Accept-Language", "fi"), "/timed/a", "X-Any", "1"),
    ] {
        lab.origin.on("/*", ok("old").header(header, value));
        lab.last().send(read).await.expect_stored();
        lab.origin.on("/*", ok("new"));
        lab.first().get(later).await.expect_body("new");
    }
}

#[tokio::test]
#[ignore = "needs the released binary: run scripts/test-upgrade"]
async fn a_wide_purge_reaches_the_released_version_and_its_writes_reach_this_one() {
    let lab = mixed(Lab::builder()).await;
    for (writer, reader, written) in
        [(lab.first(), lab.last(), "/timed/b"), (lab.last(), lab.first(), "/timed/a")]
    {
        lab.origin.on("/*", ok("old"));
        reader.get("/timed/a").await.expect_body("old");
        lab.origin.on("/*", ok("new"));
        writer.send(request("PUT", written)).await.expect_confirmed_write();
        reader.get("/timed/a").await.expect_body("new");
    }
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
    assert_eq!(other.unwrap()["version"], "0.2.0");
    assert_eq!(status["warnings"][0], "the members' versions differ");

    assert!(lab.nodes[1].terminate().await.success());
    until("the warning to go", async || lab.first().status().await["warnings"] == json!([])).await;
    lab.first().purge(json!({ "all": true })).await.expect_confirmed_by(1);
}
