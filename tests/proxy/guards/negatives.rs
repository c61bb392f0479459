//! A scan of missing ids takes a bounded share of each tier.

use crate::lab::{Lab, get, ok, status};

static PAGE: [u8; 20_000] = [b'x'; 20_000];

async fn scanned() -> Lab {
    let mut lab = Lab::builder().nodes(0).config("memory.max_size = '1MiB'").start().await;
    lab.redis().query::<()>("CONFIG", &["SET", "maxmemory", "8mb"]).await;
    lab.redis().query::<()>("CONFIG", &["SET", "maxmemory-policy", "allkeys-lru"]).await;
    lab.add_node("").await;
    lab.add_node("").await;
    lab.origin.on("/*", status(404).body(PAGE).max_age(600));
    lab.origin.on("/menu", ok(PAGE).max_age(600));
    lab.first().get("/menu").await.expect_stored();
    // Each is asked for more often than the real entry, which would win it a place in one shared L1.
    for number in 0..1800 {
        lab.first().get(&format!("/missing/{}", number / 3)).await.expect_status(404);
    }
    lab
}

#[tokio::test]
async fn a_scan_pushes_out_no_real_entry_and_a_herd_still_makes_one_fetch() {
    let lab = scanned().await;
    lab.first().get("/menu").await.expect_hit_in("l1");
    lab.last().get("/menu").await.expect_hit_in("l2");
    assert!((2..=42).contains(&lab.redis().entries().await.len()));

    let (calls, gate) =
        (lab.origin.calls().len(), lab.origin.hold("/gone", status(404).body(PAGE).max_age(600)));
    let leader = lab.first().spawn(get("/gone"));
    gate.reached().await;
    let waiter = lab.last().spawn(get("/gone"));
    lab.last().until_remote_waits(1).await;
    gate.open();
    leader.await.expect_status(404);
    waiter.await.expect_status(404).expect_collapsed();
    lab.origin.expect_calls(calls + 1);
}
