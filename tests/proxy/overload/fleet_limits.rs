//! `quota` and `fleet_max_concurrent`.

use futures_util::future::join_all;

use crate::lab::{Builder, Lab, Pending, Topology, get, request, reset, until};
use crate::outages::support::{echo, expect_shed, store_stale};

const QUEUED: &str = "herdgate_origin_queued";

fn with(nodes: usize, limits: &str) -> Builder {
    Lab::builder().nodes(nodes).config(&format!("[upstreams.origin]\n{limits}"))
}

/// So many different keys from each node.
fn spawn_misses(lab: &Lab, name: &str, per_node: usize) -> Vec<Pending> {
    let nodes = lab.nodes.iter().cycle().take(per_node * lab.nodes.len());
    nodes.enumerate().map(|(number, node)| node.spawn_get(&format!("/{name}/{number}"))).collect()
}

async fn until_all_are_known(lab: &Lab) {
    for node in &lab.nodes {
        node.until_metric("herdgate_instances", lab.nodes.len()).await;
    }
}

#[tokio::test]
async fn a_quota_counts_reads_and_writes_of_all_instances_through_a_restart() {
    for topology in [Topology::default(), Topology::Cluster] {
        let mut lab = with(3, "quota = '12/h'").topology(topology).start_ready().await;
        lab.origin.on("/*", echo);
        store_stale(&lab, "/stale").await;
        lab.last().send(request("PUT", "/a")).await.expect_status(200);
        let responses = join_all(spawn_misses(&lab, "first", 10)).await;
        lab.nodes[0].restart().await;
        for response in responses.iter().filter(|response| response.status() != 200) {
            expect_shed(response, "origin-quota");
            assert!(response.header("Retry-After").unwrap().parse::<u32>().unwrap() > 3000);
        }
        for node in &lab.nodes {
            expect_shed(&node.send(request("PUT", "/a")).await, "origin-quota");
            node.get("/stale").await.expect_body("stale");
        }
        lab.origin.expect_calls(12);
    }
}

#[tokio::test]
async fn requests_wait_for_a_quota_that_has_room_in_time() {
    for builder in [with(2, "quota = '2/300ms'"), with(1, "quota = '2/300ms'").without_redis()] {
        let lab = builder.start().await;
        lab.origin.on("/*", echo);
        for response in join_all(spawn_misses(&lab, "a", 5)).await {
            response.expect_stored();
        }
    }
}

#[tokio::test]
async fn a_retry_is_another_call() {
    let lab = with(1, "quota = '3/h'").start().await;
    lab.origin.on("/*", reset());
    for _ in 0..2 {
        lab.first().get("/a").await.expect_problem(502);
    }
    lab.origin.expect_calls(3);
}

#[tokio::test]
async fn slots_are_shared_and_those_of_a_killed_instance_come_back() {
    let mut lab =
        with(3, "fleet_max_concurrent = 4").config("redis.lease_ttl = '3s'").start().await;
    let lost = lab.origin.hold("/lost/*", echo);
    let _doomed = ["/lost/1", "/lost/2", "/lost/3"].map(|path| lab.last().spawn_get(path));
    lost.reached_by(3).await;
    let mut killed = lab.nodes.pop().unwrap();
    let gate = lab.origin.hold("/a/*", echo);
    let mut waiting = spawn_misses(&lab, "a", 4);
    until("the rest to queue", async || lab.total(QUEUED).await == 7).await;
    lab.add_node("").await;
    waiting.push(lab.last().spawn_get("/a/new"));
    lab.last().until_metric(QUEUED, 1).await;
    gate.reached().await;
    lab.origin.expect_calls(4);

    killed.kill();
    gate.reached_by(4).await;
    until("five to be left", async || lab.total(QUEUED).await == 5).await;
    lab.origin.expect_calls(3 + 4);
    gate.open();
    for response in join_all(waiting).await {
        response.expect_stored();
    }
}

#[tokio::test]
async fn a_slot_that_is_held_for_long_is_kept() {
    let config = "redis.lease_ttl = '1s'\nupstreams.origin.queue_timeout = '2500ms'";
    let lab = with(2, "fleet_max_concurrent = 1").config(config).start().await;
    let gate = lab.origin.hold("/*", echo);
    let _holder = lab.first().spawn_get("/first");
    gate.reached().await;
    expect_shed(&lab.last().get("/second").await, "origin-busy");
}

#[tokio::test]
async fn an_instance_with_a_long_queue_does_not_starve_another() {
    let lab = with(2, "fleet_max_concurrent = 1").start().await;
    let gate = lab.origin.hold("/*", echo);
    let busy: Vec<_> = (0..20).map(|n| lab.first().spawn_get(&format!("/busy/{n}"))).collect();
    lab.first().until_metric(QUEUED, 19).await;
    let quiet = lab.last().spawn(get("/quiet"));
    until("both to be in line", async || {
        let lines: Vec<String> = lab.redis().query("KEYS", "*:line").await;
        !lines.is_empty() && lab.redis().query::<usize>("HLEN", &lines[0]).await == 2
    })
    .await;
    gate.open();
    join_all(busy).await;
    quiet.await.expect_stored();
    assert!(lab.origin.calls().iter().position(|call| call.path() == "/quiet") < Some(4));
}

#[tokio::test]
async fn without_redis_each_instance_keeps_to_its_share_and_reports_its_calls_later() {
    let limits = "quota = '8/h'\nfleet_max_concurrent = 4";
    let lab = with(2, limits).relayed().start_ready().await;
    until_all_are_known(&lab).await;
    lab.first().link().cut();
    lab.first().until_status("degraded").await;
    let gate = lab.origin.hold("/*", echo);
    let alone: Vec<_> = (0..6).map(|n| lab.first().spawn_get(&format!("/alone/{n}"))).collect();
    lab.first().until_metric(QUEUED, 4).await;
    gate.reached_by(2).await;
    gate.open();
    join_all(alone).await;
    lab.origin.expect_calls(4);

    lab.first().restore_link();
    lab.until_ready().await;
    lab.first().get_until("/back", |response| response.status() == 200).await;
    join_all(spawn_misses(&lab, "back", 5)).await;
    lab.origin.expect_calls(8);
}
