//! SIGTERM.

use rustix::process::Signal;

use crate::lab::{Lab, Wire, ok, request};

#[tokio::test]
async fn it_is_not_ready_finishes_its_requests_and_leaves() {
    let mut lab = Lab::builder().nodes(2).start_ready().await;
    let gate = lab.origin.hold("/menu", ok("soup").max_age(60));
    let client = lab.first().spawn_get("/menu");
    gate.reached().await;
    let idle = Wire::to(lab.first().proxy_address()).await;

    lab.first().signal(Signal::TERM);
    lab.first().until_status("stopping").await;
    assert_eq!(idle.rest().await, "");
    gate.open();
    client.await.expect_body("soup").expect_header("Connection", "close");
    assert!(lab.nodes[0].exit().await.success());
    lab.redis().until_members(1).await;
    lab.last().get("/menu").await.expect_hit_in("l2");
}

#[tokio::test]
async fn it_accepts_until_the_delay_is_over_or_it_is_asked_again() {
    let mut lab =
        Lab::builder().without_redis().config("server.shutdown_delay = '1h'").start().await;
    lab.origin.on("/menu", ok("soup"));
    lab.first().signal(Signal::TERM);
    lab.first().until_status("stopping").await;
    lab.first().get("/menu").await.expect_body("soup").expect_header("Connection", "close");
    assert!(lab.nodes[0].terminate().await.success());
}

#[tokio::test]
async fn past_the_grace_a_lock_is_handed_over_and_a_write_still_purges() {
    let mut lab =
        Lab::builder().nodes(2).config("server.shutdown_grace = '100ms'").start_ready().await;
    lab.warm_then_change("/wine", "old", "new").await;
    let (fetch, write) = (lab.origin.hold("/menu", ok("never")), lab.origin.hold("/wine", ok("")));
    let clients = [lab.first().spawn_get("/menu"), lab.first().spawn(request("PUT", "/wine"))];
    fetch.reached().await;
    write.reached().await;
    for client in clients {
        client.disconnect().await;
    }
    let waiter = lab.last().spawn_get("/menu");
    lab.last().until_remote_waits(1).await;
    lab.origin.on("/*", ok("new").max_age(60));

    assert!(lab.nodes[0].terminate().await.success());
    waiter.await.expect_body("new");
    lab.last().get("/wine").await.expect_body("new");
}

#[tokio::test]
async fn purges_that_cannot_be_handed_over_are_reported() {
    let mut lab = Lab::builder().relayed().start_ready().await;
    lab.first().link().cut();
    lab.first().until_status("degraded").await;
    lab.first().purge(serde_json::json!({ "all": true })).await.expect_status(202);
    assert!(lab.nodes[0].terminate().await.success());
    assert!(lab.first().log().contains("herdgate purge --all"));
}
