//! No purge is lost with a link, with Redis's data or off the end of the log.

use serde_json::json;

use crate::lab::{Lab, Node, on_each_backend, request, until};

/// What the log and the table of tombstones each hold.
const CAPACITY: usize = 100_000;
const MAX_ITEMS: usize = 1000;

const SHORT_MEMBERSHIP: &str = "redis.member_ttl = '900ms'";

/// Two nodes that hold `/menu` and `/kept` as `old`, while the origin has `new`.
async fn warm_lab(config: &str) -> Lab {
    let lab = Lab::builder().nodes(2).relayed().config(config).start_ready().await;
    for path in ["/menu", "/kept"] {
        lab.warm_then_change(path, "old", "new").await;
    }
    lab
}

async fn cut_off(node: &Node) {
    node.link().cut();
    node.until_status("degraded").await;
}

async fn reconnect(node: &Node) {
    node.link().restore();
    node.until_status("ready").await;
}

async fn until_new(node: &Node, path: &str) {
    node.get_until(path, |response| response.text() == "new").await;
}

async fn purge_unrelated_tags(node: &Node, batch: usize) {
    let tags: Vec<_> = (0..MAX_ITEMS).map(|item| format!("{batch}-{item}")).collect();
    node.purge(json!({ "tags": tags })).await.expect_status(200);
}

#[tokio::test]
async fn a_cut_off_instance_says_degraded_and_drops_the_entry_on_reconnecting() {
    let lab = warm_lab("").await;
    cut_off(lab.last()).await;
    lab.first().purge(json!({ "urls": ["/menu"] })).await.expect_confirmed_by(1);
    lab.first().get("/menu").await.expect_body("new");
    lab.last().get("/menu").await.expect_body("old").expect_hit().expect_says("detail=degraded");

    reconnect(lab.last()).await;
    lab.last().get("/menu").await.expect_body("new");
    lab.last().get("/kept").await.expect_body("old").expect_hit_in("l1");
}

#[tokio::test]
async fn purges_made_while_cut_off_apply_locally_and_are_replayed() {
    let lab = warm_lab("").await;
    lab.warm_then_change("/written", "old", "new").await;
    cut_off(lab.last()).await;
    lab.last().purge(json!({ "urls": ["/menu"] })).await.expect_status(202);
    let write = lab.last().send(request("PUT", "/written")).await;
    write.expect_status(200).expect_says("detail=purge-unconfirmed");
    lab.last().get("/menu").await.expect_body("new");

    reconnect(lab.last()).await;
    // L2 still has the old one.
    lab.last().get("/written").await.expect_body("new");
    until_new(lab.first(), "/menu").await;
    until_new(lab.first(), "/written").await;
    lab.expect_everywhere("/kept", "old").await;
}

#[tokio::test]
async fn a_purge_made_while_redis_is_down_is_replayed_into_the_new_one() {
    let mut lab = Lab::builder().nodes(2).start_ready().await;
    for path in ["/menu", "/kept"] {
        lab.warm_then_change(path, "old", "new").await;
    }
    lab.redis_mut().kill();
    lab.first().purge(json!({ "urls": ["/menu"] })).await.expect_status(202);
    lab.first().get("/menu").await.expect_body("new");

    lab.redis_mut().restart().await;
    until_new(lab.last(), "/menu").await;
    // No one else has read it, so no refresh has replaced it.
    lab.last().get("/kept").await.expect_body("old").expect_hit();
}

#[tokio::test]
async fn flushall_keeps_l1_warm_for_members_that_never_lapsed() {
    let lab = warm_lab("").await;
    // Not read again before the flush, so its tombstone has to outlive the epoch.
    lab.first().purge(json!({ "urls": ["/menu"] })).await.expect_confirmed_by(2);
    lab.redis().flush().await;
    lab.first().purge(json!({ "tags": ["other"] })).await.expect_confirmed_by(2);

    for node in &lab.nodes {
        node.get("/kept").await.expect_body("old").expect_hit_in("l1");
    }
    lab.expect_everywhere("/menu", "new").await;
}

#[tokio::test]
async fn flushall_leaves_l1_unproven_for_a_member_that_lapsed() {
    let lab = warm_lab(SHORT_MEMBERSHIP).await;
    cut_off(lab.last()).await;
    lab.first().purge(json!({ "urls": ["/menu"] })).await.expect_confirmed_by(1);
    lab.redis().flush().await;

    reconnect(lab.last()).await;
    for path in ["/menu", "/kept"] {
        lab.last().get(path).await.expect_new_or_degraded();
        until_new(lab.last(), path).await;
    }
}

#[tokio::test]
async fn a_lease_from_a_lost_list_is_waited_out() {
    let lab = warm_lab("").await;
    lab.last().link().black_hole();
    lab.redis().flush().await;
    lab.first().purge(json!({ "urls": ["/menu"] })).await.expect_confirmed_by(1);
    lab.last().get("/menu").await.expect_body("old").expect_says("detail=degraded");
}

#[tokio::test]
async fn an_unconfirmed_purge_is_appended_again_in_a_new_epoch() {
    let lab = warm_lab("").await;
    lab.last().link().black_hole();
    let records = lab.redis().log_records().await;
    let write = lab.first().spawn(request("PUT", "/menu"));
    until("it to be appended", async || lab.redis().log_records().await > records).await;
    lab.redis().flush().await;

    write.await.expect_confirmed_write();
    // The first one names the epoch.
    assert_eq!(lab.redis().log_records().await, 2);
    lab.last().link().restore();
    until_new(lab.last(), "/menu").await;
}

#[tokio::test]
async fn an_instance_that_missed_more_than_the_log_holds_drops_everything() {
    let lab = warm_lab(SHORT_MEMBERSHIP).await;
    cut_off(lab.last()).await;
    lab.first().purge(json!({ "urls": ["/menu"] })).await.expect_confirmed_by(1);
    for batch in 0..=CAPACITY / MAX_ITEMS {
        purge_unrelated_tags(lab.first(), batch).await;
    }

    reconnect(lab.last()).await;
    for path in ["/menu", "/kept"] {
        lab.last().get(path).await.expect_body("new");
    }
}

#[tokio::test]
async fn a_full_table_forgets_no_purge_and_keeps_entries_that_are_in_use() {
    on_each_backend("", async |lab| {
        for path in ["/menu", "/hot"] {
            lab.warm_then_change(path, "old", "new").await;
        }
        lab.last().purge(json!({ "urls": ["/menu"] })).await.expect_status(200);
        for batch in 0..=CAPACITY / MAX_ITEMS {
            purge_unrelated_tags(lab.last(), batch).await;
            lab.first().get("/hot").await.expect_body("old").expect_hit_in("l1");
        }

        lab.expect_everywhere("/menu", "new").await;
        for node in &lab.nodes {
            let tombstones = node.metric("herdgate_purge_marks").await;
            assert!((1..=CAPACITY).contains(&tombstones), "{tombstones} tombstones");
        }
    })
    .await;
}
