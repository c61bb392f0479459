//! A client that has left keeps no one from the origin, unless it has sent a write.

use crate::lab::{Gate, Lab, ok, request};

const QUEUED: &str = "herdgate_origin_queued";
const ROUTES: &str = "routes = [{ path = '/uncached', cache = false }, { path = '/{*rest}' }]";

async fn lab(limit: &str) -> Lab {
    // No timeout frees a slot.
    let limits =
        format!("upstreams.origin = {{ {limit} = 1, timeout = '1h', queue_timeout = '1h' }}");
    let config = format!("server.client_timeout = '1h'\n{limits}\n{ROUTES}");
    let lab = Lab::builder().nodes(2).config(&config).start_ready().await;
    lab.origin.on("/quick", ok("soup"));
    lab
}

async fn abandon(lab: &Lab, method: &str, path: &str) -> Gate {
    let gate = lab.origin.hold(path, ok("late").max_age(600));
    let client = lab.first().spawn(request(method, path));
    gate.reached().await;
    client.disconnect().await;
    gate
}

#[tokio::test]
async fn an_abandoned_read_gives_up_its_slot_when_that_is_needed() {
    let lab = lab("max_concurrent").await;
    for path in ["/uncached", "/cached"] {
        let _gate = abandon(&lab, "GET", path).await;
        lab.first().get("/quick").await.expect_body("soup");
    }
    lab.redis().until_no_lock().await;
}

#[tokio::test]
async fn also_after_its_head_and_also_to_another_instance() {
    let lab = lab("fleet_max_concurrent").await;
    lab.origin.on("/uncached", ok("so").wait_at(&Gate::default()).body("up"));
    let mut download = lab.first().open(request("GET", "/uncached")).await;
    download.expect_so_far("so").await;
    drop(download);
    lab.last().get("/quick").await.expect_body("soup");
}

#[tokio::test]
async fn a_write_and_a_fetch_that_another_client_waits_for_run_to_their_end() {
    let lab = lab("max_concurrent").await;
    let node = lab.first();
    for (method, path) in [("PUT", "/written"), ("GET", "/shared")] {
        let gate = abandon(&lab, method, path).await;
        let other = (method == "GET").then(|| node.spawn_get(path));
        node.until_waiting(if other.is_some() { 2 } else { 0 }).await;
        let quick = node.spawn_get("/quick");
        node.until_metric(QUEUED, 1).await;
        // Once this one is dropped from the queue, the other has had its chance to be dropped.
        let in_queue = node.spawn_get("/uncached");
        node.until_metric(QUEUED, 2).await;
        in_queue.disconnect().await;
        node.until_metric(QUEUED, 1).await;
        assert!(!quick.is_answered());

        gate.open();
        quick.await.expect_body("soup");
        if let Some(other) = other {
            other.await.expect_body("late").expect_collapsed();
        }
    }
}
