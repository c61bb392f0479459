//! A failed fetch is shared with its waiters, and then forgotten.

use futures_util::future::join_all;

use crate::lab::{ClosedPort, Lab, Reply, Response, get, ok, raw, reset, status};

#[tokio::test]
async fn an_unreachable_origin_gives_502() {
    let closed = ClosedPort::reserve();
    let upstream = format!("upstreams.origin.url = 'http://{}'", closed.address());
    let lab = Lab::builder().config(&upstream).start().await;
    lab.nodes[0].get("/menu").await.expect_problem(502);
    lab.until_idle().await;
}

#[tokio::test]
async fn a_slow_origin_gives_504_on_every_instance() {
    let mut lab = Lab::builder().config("upstreams.origin.timeout = '2s'").start().await;
    // This one would wait past the test's deadline, so its 504 can only be the other's.
    lab.add_node("upstreams.origin.timeout = '60s'").await;
    let never = lab.origin.hold("/menu", ok("too late"));
    let first = lab.nodes[0].spawn_get("/menu");
    never.reached().await;
    let second = lab.nodes[1].spawn_get("/menu");

    first.await.expect_problem(504);
    second.await.expect_problem(504);
    lab.origin.expect_calls(1);
    lab.until_idle().await;
}

#[tokio::test]
async fn a_reset_gives_all_waiters_502_without_a_stampede() {
    let lab = Lab::with_nodes(2).await;
    for response in herd_meets(&lab, 100, reset()).await {
        response.expect_problem(502);
    }
    let calls = lab.origin.calls().len();
    assert!(calls <= 3, "{calls} calls");
    expect_recovery(&lab).await;
}

#[tokio::test]
async fn a_malformed_reply_gives_all_waiters_502() {
    let lab = Lab::with_nodes(2).await;
    for response in herd_meets(&lab, 5, raw("this is not HTTP\r\n\r\n")).await {
        response.expect_problem(502);
    }
    expect_recovery(&lab).await;
}

#[tokio::test]
async fn an_error_reply_is_shared_across_instances() {
    let lab = Lab::with_nodes(3).await;
    for response in herd_meets(&lab, 10, status(503).body("closed for lunch")).await {
        response.expect_status(503);
    }
    lab.origin.expect_calls(1);
    expect_recovery(&lab).await;
}

#[tokio::test]
async fn an_error_reply_that_sets_a_cookie_gives_waiters_its_status_only() {
    let lab = Lab::with_nodes(2).await;
    let reply = status(500).header("Set-Cookie", "id=personal").body("a personal trace");
    let (own, others): (Vec<_>, Vec<_>) = herd_meets(&lab, 5, reply)
        .await
        .into_iter()
        .partition(|response| response.text().contains("personal"));

    assert_eq!(own.len(), 1);
    own[0].expect_status(500).expect_header("Set-Cookie", "id=personal");
    for response in others {
        response.expect_status(500).expect_no_header("Set-Cookie");
    }
    lab.origin.expect_calls(1);
    assert!(!lab.redis().contains("personal").await);
}

async fn herd_meets(lab: &Lab, per_node: usize, reply: Reply) -> Vec<Response> {
    let gate = lab.origin.hold("/menu", reply);
    let herd = lab.spawn_herd(per_node, &get("/menu"));
    lab.until_herd_waits(per_node).await;
    gate.open();
    join_all(herd).await
}

async fn expect_recovery(lab: &Lab) {
    lab.origin.on("/menu", ok("soup").max_age(60));
    for node in &lab.nodes {
        node.get("/menu").await.expect_body("soup");
    }
    lab.until_idle().await;
}
