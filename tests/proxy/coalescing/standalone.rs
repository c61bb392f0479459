//! One instance with no Redis configured.

use futures_util::future::join_all;

use crate::lab::{Lab, get, ok};

#[tokio::test]
async fn a_herd_costs_one_fetch() {
    let lab = Lab::builder().without_redis().start().await;
    let gate = lab.origin.hold("/menu", ok("soup").max_age(60));
    let herd = lab.spawn_herd(50, &get("/menu"));
    lab.nodes[0].until_waiting(50).await;
    gate.open();

    for response in join_all(herd).await {
        response.expect_body("soup");
    }
    lab.nodes[0].get("/menu").await.expect_body("soup").expect_hit_in("l1");
    lab.origin.expect_calls(1);
}

#[tokio::test]
async fn requests_for_an_unshareable_response_do_not_queue() {
    let lab = Lab::builder().without_redis().start().await;
    let private = ok("mine").cache_control("private");
    lab.origin.on("/me", private.clone());
    lab.nodes[0].get("/me").await.expect_not_stored("private");

    let gate = lab.origin.hold("/me", private);
    let herd = lab.spawn_herd(10, &get("/me"));
    gate.reached_by(10).await;
    gate.open();
    for response in join_all(herd).await {
        response.expect_body("mine");
    }
}

#[tokio::test]
async fn it_is_healthy_and_ready_rather_than_degraded() {
    let lab = Lab::builder().without_redis().start().await;
    lab.nodes[0].admin(get("/healthz")).await.expect_status(200);
    let readiness = lab.nodes[0].admin(get("/readyz")).await.expect_status(200).json();
    assert_eq!(readiness["status"], "ready");
}
