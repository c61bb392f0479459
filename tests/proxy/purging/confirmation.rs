//! Whom a purge waits for, and what it says when one of them does not answer.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;

use crate::lab::{Lab, get, request, status, until};

const CONFIRMED: &str = r#"herdgate_purges_total{result="confirmed"}"#;
const UNCONFIRMED: &str = r#"herdgate_purges_total{result="unconfirmed"}"#;

#[tokio::test]
async fn a_write_is_answered_only_once_every_instance_has_purged() {
    let lab = Lab::builder().nodes(3).relayed().start_ready().await;
    lab.warm_then_change("/menu", "old", "new").await;
    lab.last().link().black_hole();
    let write = lab.first().spawn(request("PUT", "/menu"));
    lab.nodes[1].get_until("/menu", |response| response.text() == "new").await;
    assert!(!write.is_answered());

    lab.last().link().restore();
    write.await.expect_confirmed_write();
    lab.expect_everywhere("/menu", "new").await;
    assert_eq!((lab.total(CONFIRMED).await, lab.total(UNCONFIRMED).await), (1, 0));
}

#[tokio::test]
async fn a_paused_instance_leaves_a_purge_unconfirmed_and_applies_it_when_it_resumes() {
    // Shorter than a read lease, so the writer gives up before it has waited one out.
    let lab = Lab::builder().nodes(2).config("redis.confirm_timeout = '100ms'").start_ready().await;
    for path in ["/purged", "/written", "/kept"] {
        lab.warm_then_change(path, "old", "new").await;
    }
    lab.last().pause();
    let (purge, write) = tokio::join!(
        lab.first().purge(json!({ "urls": ["/purged"] })),
        lab.first().send(request("PUT", "/written")),
    );
    purge.expect_status(202).expect_counts(1, 2);
    write.expect_status(200).expect_says("detail=purge-unconfirmed");
    assert_eq!(lab.first().metric(UNCONFIRMED).await, 2);
    // By then its lease has ended, so it must catch up before it answers.
    lab.first().purge_until_confirmed("/other").await;

    let reads = ["/purged", "/written"].map(|path| lab.last().spawn_get(path));
    lab.last().resume();
    for response in join_all(reads).await {
        response.expect_body("new");
    }
    lab.last().get("/kept").await.expect_body("old").expect_hit_in("l1");
}

#[tokio::test]
async fn an_instance_that_is_silent_past_its_membership_is_not_waited_for() {
    let lab = Lab::builder().nodes(2).config("redis.member_ttl = '900ms'").start_ready().await;
    lab.warm_then_change("/menu", "old", "new").await;
    lab.last().pause();
    lab.first().purge(json!({ "urls": ["/menu"] })).await.expect_confirmed_by(1);

    let read = lab.last().spawn_get("/menu");
    lab.last().resume();
    read.await.expect_body("new");
}

#[tokio::test]
async fn an_instance_counts_from_its_start_until_sigterm() {
    let mut lab = Lab::builder().start_ready().await;
    lab.add_node("").await;
    lab.first().purge(json!({ "all": true })).await.expect_confirmed_by(2);

    assert!(lab.nodes[1].terminate().await.success());
    lab.redis().until_members(1).await;
    lab.first().purge(json!({ "all": true })).await.expect_confirmed_by(1);
}

#[tokio::test]
async fn a_new_fleet_is_not_ready_before_it_can_confirm() {
    let lab = Lab::builder().config("redis.confirm_timeout = '20ms'").start().await;
    let purge = lab.first().purge(json!({ "all": true })).await;
    let readiness = lab.first().admin(get("/readyz")).await;
    // A slow machine may be past the start already.
    if readiness.status() != 200 {
        assert_eq!(readiness.expect_status(503).json(), json!({ "status": "starting" }));
        purge.expect_status(202);
    }
    lab.until_ready().await;
    until("a purge to be confirmed", async || {
        lab.first().purge(json!({ "all": true })).await.status() == 200
    })
    .await;
}

#[tokio::test]
async fn lost_messages_do_not_keep_a_purge_from_being_confirmed() {
    let lab = Lab::builder().nodes(2).relayed().start_ready().await;
    lab.warm_then_change("/menu", "old", "new").await;
    for node in &lab.nodes {
        node.link().drop_messages();
    }
    lab.first().purge(json!({ "urls": ["/menu"] })).await.expect_confirmed_by(2);
    lab.last().get("/menu").await.expect_body("new");
    until("a message to be lost", async || lab.last().link().dropped_messages() > 0).await;
}

#[tokio::test]
async fn concurrent_writes_share_round_trips() {
    const WRITES: usize = 50;
    let lab = Lab::builder().nodes(2).relayed().start_ready().await;
    let records = lab.redis().log_records().await;
    let gate = lab.origin.hold("/items/*", status(204));
    let write = |item| lab.first().spawn(request("PUT", &format!("/items/{item}")));
    let writes: Vec<_> = (0..WRITES).map(write).collect();
    gate.reached_by(WRITES).await;
    lab.first().link().delay(Duration::from_millis(100));
    gate.open();

    for response in join_all(writes).await {
        response.expect_confirmed_write();
    }
    let appended = lab.redis().log_records().await - records;
    assert!(appended < WRITES / 2, "{WRITES} writes took {appended} records");
}
