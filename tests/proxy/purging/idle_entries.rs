//! Purges of other labels cost an entry nothing, in either tier, however long it is idle.

use serde_json::json;

use crate::lab::{Lab, Node, on_each_backend, until};

/// What the log and the table of tombstones each hold, in purges of the largest size.
const BATCHES: usize = 100;

async fn purge_batch(node: &Node, batch: usize) {
    let tags: Vec<_> = (0..1000).map(|item| format!("{batch}-{item}")).collect();
    node.purge(json!({ "tags": tags })).await;
}

async fn repeat_more_than_the_log_holds(node: &Node) {
    for _ in 0..BATCHES + 10 {
        purge_batch(node, 0).await;
    }
}

/// The first node has stored `/idle` and `/purged`, and the second of these has then been purged.
async fn lab() -> Lab {
    let lab = Lab::builder().relayed().start_ready().await;
    for path in ["/idle", "/purged"] {
        lab.warm_then_change(path, "old", "new").await;
    }
    lab
}

#[tokio::test]
async fn repeated_labels_cost_no_entry_in_l1_or_l2() {
    let mut lab = lab().await;
    lab.add_node("").await;
    repeat_more_than_the_log_holds(lab.first()).await;
    lab.first().get("/idle").await.expect_body("old").expect_hit_in("l1");
    lab.last().get("/idle").await.expect_body("old").expect_hit_in("l2");
}

#[tokio::test]
async fn nor_for_an_instance_that_starts_later_or_was_cut_off() {
    let mut lab = lab().await;
    lab.add_node("").await;
    for path in ["/idle", "/purged"] {
        lab.last().get(path).await.expect_hit_in("l2");
    }
    lab.last().link().cut();
    lab.first().purge_until_confirmed("/purged").await;
    repeat_more_than_the_log_holds(lab.first()).await;

    lab.add_node("").await;
    lab.last().get("/idle").await.expect_body("old").expect_hit_in("l2");
    lab.last().get("/purged").await.expect_body("new");

    let cut_off = &lab.nodes[1];
    cut_off.link().restore();
    // The sweep waits for the summary, and then removes only what was purged.
    cut_off.until_metric("herdgate_memory_entries", 1).await;
    cut_off.get("/idle").await.expect_body("old").expect_hit();
    cut_off.get("/purged").await.expect_body("new");
}

#[tokio::test]
async fn nor_while_redis_is_away() {
    let lab = lab().await;
    lab.first().link().cut();
    lab.first().until_status("degraded").await;
    repeat_more_than_the_log_holds(lab.first()).await;
    lab.first().link().restore();
    lab.first().purge_until_confirmed("/purged").await;
    lab.first().get("/idle").await.expect_body("old").expect_hit_in("l1");
}

#[tokio::test]
async fn the_sweep_carries_an_idle_entry_past_any_number_of_different_labels() {
    on_each_backend("", async |lab| {
        let node = lab.first();
        lab.warm_then_change("/idle", "old", "new").await;
        for half in 0..3 {
            lab.warm_then_change("/marker", "old", "new").await;
            node.until_metric("herdgate_memory_entries", 2).await;
            for batch in 0..BATCHES / 2 {
                purge_batch(node, half * BATCHES + batch).await;
            }
            // A sweep has run once this is gone.
            node.purge_until_confirmed("/marker").await;
            node.until_metric("herdgate_memory_entries", 1).await;
        }
        node.get("/idle").await.expect_body("old").expect_hit_in("l1");
    })
    .await;
}

#[tokio::test]
async fn a_read_from_l2_carries_the_entry_there_past_them_too() {
    let mut lab = lab().await;
    for half in 0..3 {
        for batch in 0..BATCHES / 2 {
            purge_batch(lab.first(), half * BATCHES + batch).await;
        }
        let notes = async |lab: &Lab| {
            let mut notes = Vec::new();
            for key in lab.redis().entries().await {
                let fields: Vec<(String, Vec<u8>)> = lab.redis().query("HGETALL", key).await;
                notes.extend(fields.into_iter().filter(|(name, _)| name.starts_with("checked:")));
            }
            notes
        };
        let before = notes(&lab).await;
        lab.add_node("").await;
        lab.last().get("/idle").await.expect_body("old").expect_hit_in("l2");
        until("the check to be noted", async || notes(&lab).await != before).await;
    }
    // No one has looked at this one.
    lab.last().get("/purged").await.expect_body("new");
}
