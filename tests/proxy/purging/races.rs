//! A purge or a write wins against the fetches that are under way.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::lab::{Call, Gate, Lab, Node, Reply, get, ok, on_each_backend, request, setting};

const WAITERS: usize = 5;

/// Each kind of purge, with a path that it covers. `all` comes last, since it covers the others.
fn kinds() -> [(&'static str, Value); 4] {
    [
        ("/url", json!({ "urls": ["/url"] })),
        ("/prefix/1", json!({ "prefixes": ["/prefix"] })),
        ("/tag", json!({ "tags": ["late"] })),
        ("/all", json!({ "all": true })),
    ]
}

/// Only the response says which tag it has.
fn tagged(body: &str) -> Reply {
    ok(body).max_age(600).header("Cache-Tag", "late")
}

/// The origin reads v1 and stalls at `gate`; the record becomes v2; the purge is confirmed.
async fn expect_purge_to_win(lab: &Lab, path: &str, order: Value, gate: Gate) {
    let calls = lab.origin.calls().len();
    let early = lab.first().spawn_get(path);
    gate.reached().await;
    lab.origin.on(path, tagged("v2"));
    lab.last().purge(order).await.expect_confirmed_by(lab.nodes.len());

    let late = lab.spawn_herd(WAITERS, &get(path));
    lab.first().until_waiting(WAITERS + 1).await;
    for node in &lab.nodes[1..] {
        node.until_waiting(WAITERS).await;
    }
    gate.open();
    early.await.expect_status(200);
    for response in join_all(late).await {
        response.expect_body("v2");
    }
    lab.expect_everywhere(path, "v2").await;
    lab.origin.expect_calls(calls + 2);
}

#[tokio::test]
async fn each_kind_of_purge_beats_a_miss_in_flight_for_one_more_fetch() {
    on_each_backend("", async |lab| {
        for (path, order) in kinds() {
            expect_purge_to_win(lab, path, order, lab.origin.hold(path, tagged("v1"))).await;
        }
    })
    .await;
}

#[tokio::test]
async fn each_kind_of_purge_beats_a_refresh_in_flight_for_one_more_fetch() {
    on_each_backend("", async |lab| {
        lab.origin.on("/*", ok("v0").max_age(1));
        for (path, _) in kinds() {
            lab.expect_everywhere(path, "v0").await;
        }
        // Stored last, so it expires last.
        lab.first().get("/clock").await.expect_stored();
        lab.first().get_until("/clock", |response| !response.says("hit")).await;

        for (path, order) in kinds() {
            expect_purge_to_win(lab, path, order, lab.origin.hold(path, tagged("v1"))).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_later_reader_does_not_join_a_body_that_was_purged_while_it_streams() {
    on_each_backend("", async |lab| {
        let gate = Gate::default();
        lab.origin.on("/menu", tagged("v").wait_at(&gate).body("1"));
        let mut early = lab.first().open(get("/menu")).await;
        early.expect_so_far("v").await;
        lab.origin.on("/menu", tagged("v2"));
        lab.last().purge(json!({ "tags": ["late"] })).await.expect_status(200);

        let late = lab.first().spawn_get("/menu");
        lab.first().until_waiting(1).await;
        gate.open();
        early.finish().await.expect_body("v1");
        late.await.expect_body("v2");
    })
    .await;
}

#[tokio::test]
async fn a_fetch_in_flight_survives_a_purge_of_something_else() {
    on_each_backend("", async |lab| {
        let gate = lab.origin.hold("/menu", tagged("v1"));
        let early = lab.first().spawn_get("/menu");
        gate.reached().await;
        lab.last().purge(json!({ "tags": ["other"] })).await.expect_status(200);
        gate.open();

        early.await.expect_stored();
        lab.expect_everywhere("/menu", "v1").await;
        lab.origin.expect_calls(1);
    })
    .await;
}

#[tokio::test]
async fn a_write_through_one_instance_is_read_from_another_while_readers_race() {
    let rounds = setting("HERDGATE_TEST_ROUNDS").unwrap_or(150);
    let lab = Lab::builder().nodes(3).start_ready().await;
    let version = AtomicU64::new(0);
    lab.origin.on("/counter", move |call: &Call| {
        version.fetch_add(u64::from(call.method == "PUT"), Ordering::Relaxed);
        ok(version.load(Ordering::Relaxed).to_string()).max_age(600)
    });

    let confirmed = Cell::new(0);
    let read = async |node: &Node| {
        let at_least = confirmed.get();
        let response = node.get("/counter").await;
        let version: u64 = response.expect_status(200).text().parse().unwrap();
        assert!(version >= at_least, "after write {at_least} was confirmed, a read got {response}");
    };
    let racers = lab.nodes.iter().map(async |node| {
        while confirmed.get() < rounds {
            read(node).await;
        }
    });
    let writer = async {
        for (round, index) in (1..=rounds).zip(0..) {
            lab.nodes[index % 3].send(request("PUT", "/counter")).await.expect_confirmed_write();
            confirmed.set(round);
            read(&lab.nodes[(index + 1 + index % 2) % 3]).await;
        }
    };
    tokio::join!(writer, join_all(racers));
}
