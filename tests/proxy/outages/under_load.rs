//! Three instances under steady load lose Redis, in each way, and get it back.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::support::{echo, expect_herd_costs, expect_one_cache, until_logged};
use crate::lab::{Builder, Lab, Topology, get, request, until};

/// For faults that only a timeout reveals.
const IMPATIENT: &str = "redis.timeout = '1s'";

/// Keeps the load steady, and leaves room for the tests beside it.
const PACE: Duration = Duration::from_millis(20);

/// On each node a client that asks for hits, misses and writes in turn. Every one must succeed.
#[derive(Default)]
struct Load {
    clients: JoinSet<()>,
    rounds: Vec<Arc<AtomicUsize>>,
    stop: CancellationToken,
}

impl Load {
    async fn on(lab: &Lab) -> Self {
        let mut load = Self::default();
        for node in &lab.nodes {
            let (proxy, stop) = (node.proxy_address(), load.stop.clone());
            let rounds = Arc::new(AtomicUsize::new(0));
            load.rounds.push(rounds.clone());
            load.clients.spawn(async move {
                while !stop.is_cancelled() {
                    let cold = format!("/load/{proxy}/{}", rounds.fetch_add(1, Ordering::Relaxed));
                    get("/load/hot").send(proxy).await.expect_body("/load/hot");
                    get(&cold).send(proxy).await.expect_body(&cold);
                    request("PUT", &cold).send(proxy).await.expect_body(&cold);
                    tokio::time::sleep(PACE).await;
                }
            });
        }
        load.goes_on().await;
        load
    }

    async fn goes_on(&self) {
        for rounds in &self.rounds {
            let goal = rounds.load(Ordering::Relaxed) + 3;
            until("the load to go on", async || rounds.load(Ordering::Relaxed) >= goal).await;
        }
    }
}

async fn loaded(lab: Builder) -> (Lab, Load) {
    let lab = lab.nodes(3).start_ready().await;
    lab.origin.on("/*", echo);
    lab.warm_then_change("/kept", "old", "new").await;
    let load = Load::on(&lab).await;
    (lab, load)
}

async fn expect_each_works_alone(lab: &Lab, load: &Load) {
    for node in &lab.nodes {
        node.until_status("degraded").await;
    }
    expect_herd_costs(lab, "/during", 3).await;
    load.goes_on().await;
}

async fn expect_recovery(lab: &Lab, load: Load, outages: usize) {
    for node in &lab.nodes {
        until_logged(node, "Redis is connected", 2).await;
    }
    expect_one_cache(lab, "/after").await;
    load.goes_on().await;
    load.stop.cancel();
    load.clients.join_all().await;
    for node in &lab.nodes {
        // It may be unproven by now, but no client waits for it.
        node.get("/kept").await.expect_hit();
        until_logged(node, "Redis is unavailable", outages).await;
    }
}

#[tokio::test]
async fn redis_is_killed_and_comes_back_empty() {
    let (mut lab, load) = loaded(Lab::builder()).await;
    lab.redis_mut().kill();
    expect_each_works_alone(&lab, &load).await;
    lab.redis_mut().restart().await;
    expect_recovery(&lab, load, 1).await;
}

#[tokio::test]
async fn redis_is_frozen() {
    let (lab, load) = loaded(Lab::builder().config(IMPATIENT)).await;
    lab.redis().pause();
    expect_each_works_alone(&lab, &load).await;
    lab.redis().resume();
    expect_recovery(&lab, load, 1).await;
}

#[tokio::test]
async fn the_links_go_silent() {
    let (lab, load) = loaded(Lab::builder().relayed().config(IMPATIENT)).await;
    lab.nodes.iter().for_each(|node| node.link().black_hole());
    expect_each_works_alone(&lab, &load).await;
    lab.nodes.iter().for_each(|node| node.link().restore());
    expect_recovery(&lab, load, 1).await;
}

#[tokio::test]
async fn the_sentinels_replace_a_dead_primary() {
    let (mut lab, load) = loaded(Lab::builder().topology(Topology::Sentinel)).await;
    lab.redis_mut().kill();
    expect_each_works_alone(&lab, &load).await;
    lab.deployment().fail_over().await;
    expect_recovery(&lab, load, 1).await;
}

#[tokio::test]
async fn the_sentinels_replace_a_primary_that_goes_on_taking_writes() {
    let (mut lab, load) = loaded(Lab::builder().topology(Topology::Sentinel)).await;
    lab.deployment().fail_over().await;
    expect_recovery(&lab, load, 0).await;
}

#[tokio::test]
async fn a_cluster_loses_a_primary() {
    let (mut lab, load) = loaded(Lab::builder().topology(Topology::Cluster)).await;
    lab.redis_mut().kill();
    expect_each_works_alone(&lab, &load).await;
    lab.deployment().fail_over().await;
    expect_recovery(&lab, load, 1).await;
}

#[tokio::test]
async fn a_cluster_replaces_a_frozen_primary() {
    let (mut lab, load) =
        loaded(Lab::builder().topology(Topology::Cluster).config(IMPATIENT)).await;
    lab.redis().pause();
    expect_each_works_alone(&lab, &load).await;
    lab.deployment().fail_over().await;
    expect_recovery(&lab, load, 1).await;
}

#[tokio::test]
async fn no_request_waits_for_a_redis_that_is_known_to_be_down() {
    // One timeout would outlast the test's deadline.
    let lab = Lab::builder().relayed().config("redis.timeout = '10m'").start_ready().await;
    lab.origin.on("/*", echo);
    lab.first().link().cut();
    lab.first().until_status("degraded").await;
    lab.first().link().black_hole();
    lab.first().get("/cold").await.expect_body("/cold");
    lab.first().send(request("PUT", "/cold")).await.expect_says("detail=purge-unconfirmed");
}
