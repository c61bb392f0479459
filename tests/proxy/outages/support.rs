//! Steps that many of these tests share.

use futures_util::future::join_all;
use serde_json::json;

use crate::lab::{Call, Lab, Node, Reply, Response, get, ok, until};

pub fn echo(call: &Call) -> Reply {
    ok(call.path()).max_age(600)
}

pub fn calls_to(lab: &Lab, path: &str) -> usize {
    lab.origin.calls().iter().filter(|call| call.path() == path).count()
}

pub async fn until_logged(node: &Node, text: &str, times: usize) {
    until(&format!("`{text}` in the log"), async || node.log().matches(text).count() >= times)
        .await;
    assert_eq!(node.log().matches(text).count(), times, "`{text}` in the log");
}

/// Sends a herd for the cold `path` to every node, and expects it to cost this many fetches.
pub async fn expect_herd_costs(lab: &Lab, path: &str, fetches: usize) {
    let gate = lab.origin.hold(path, echo);
    let herd = lab.spawn_herd(5, &get(path));
    gate.reached_by(fetches).await;
    until("every node to fetch or wait", async || {
        lab.total("herdgate_waiting_requests").await >= herd.len()
            && lab.total("herdgate_remote_waits").await >= lab.nodes.len() - fetches
    })
    .await;
    gate.open();
    for response in join_all(herd).await {
        response.expect_body(path);
    }
    assert_eq!(calls_to(lab, path), fetches, "fetches of {path}");
}

/// One fetch for the fleet, and a purge that all confirm. `path` must be cold.
pub async fn expect_one_cache(lab: &Lab, path: &str) {
    lab.until_ready().await;
    // A node that has yet to notice a failover is ready too, but cannot confirm.
    lab.first().purge(json!({ "tags": ["none"] })).await.expect_confirmed_by(lab.nodes.len());
    expect_herd_costs(lab, path, 1).await;
    lab.origin.on(path, ok("new").max_age(600));
    lab.last().purge(json!({ "urls": [path] })).await.expect_confirmed_by(lab.nodes.len());
    lab.expect_everywhere(path, "new").await;
}

/// Leaves `path` expired, with the body `stale`.
pub async fn store_stale(lab: &Lab, path: &str) {
    lab.origin.on(path, ok("stale").max_age(600));
    lab.expect_everywhere(path, "stale").await;
    lab.first().purge(json!({ "urls": [path], "soft": true })).await.expect_status(200);
}

#[track_caller]
pub fn expect_shed(response: &Response, reason: &str) {
    response.expect_problem(503).expect_says(&format!("detail={reason}"));
    let seconds = response.header("Retry-After").and_then(|seconds| seconds.parse::<u32>().ok());
    assert!(seconds >= Some(1), "no Retry-After: {response}");
}
