//! A client that has left keeps no one from the origin, unless it has sent a write.

use crate::lab::{Gate, Lab, Wire, ok, request};

const QUEUED: &str = "herdgate_origin_queued";
const ROUTES: &str = "routes = [{ path = '/uncached', cache = false }, { path = '/{*rest}' }]";

async fn lab(limit: &str) -> Lab {
    // No timeout frees a slot.
    let limits = format!("upstreams.origin = {{ {limit}, timeout = '1h', queue_timeout = '1h' }}");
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
    let lab = lab("max_concurrent = 1").await;
    for path in ["/uncached", "/cached"] {
        let _gate = abandon(&lab, "GET", path).await;
        lab.first().get("/quick").await.expect_body("soup");
    }
    lab.redis().until_no_lock().await;
}

#[tokio::test]
async fn also_after_its_head_and_also_to_another_instance() {
    let lab = lab("fleet_max_concurrent = 1").await;
    lab.origin.on("/*", ok("so").max_age(600).wait_at(&Gate::default()).body("up"));
    lab.origin.on("/quick", ok("soup"));
    for path in ["/uncached", "/cached"] {
        let mut download = lab.first().open(request("GET", path)).await;
        download.expect_so_far("so").await;
        drop(download);
        lab.last().get("/quick").await.expect_body("soup");
    }
}

#[tokio::test]
async fn half_of_the_slots_may_go_on_filling_the_cache() {
    let lab = lab("max_concurrent = 2").await;
    let gates = [abandon(&lab, "GET", "/1").await, abandon(&lab, "GET", "/2").await];
    lab.first().get("/quick").await.expect_body("soup");
    for gate in gates {
        gate.open();
    }
    lab.redis().until_no_lock().await;
    assert_eq!(lab.redis().entries().await.len(), 1);
}

#[tokio::test]
async fn that_is_half_of_the_fleets_slots_and_not_half_for_each_instance() {
    let lab = lab("fleet_max_concurrent = 2").await;
    let gate = lab.origin.hold("/*", ok("late").max_age(600));
    lab.origin.on("/quick", ok("soup"));
    for (number, node) in lab.nodes.iter().enumerate() {
        node.until_metric("herdgate_instances", 2).await;
        let client = node.spawn_get(&format!("/{number}"));
        gate.reached_by(number + 1).await;
        client.disconnect().await;
    }
    lab.first().get("/quick").await.expect_body("soup");
}

#[tokio::test]
async fn a_writer_that_has_closed_only_its_own_side_gets_its_reply() {
    let lab = lab("max_concurrent = 1").await;
    let gate = lab.origin.hold("/written", ok("late"));
    let mut writer = Wire::to(lab.first().proxy_address()).await;
    writer.send("PUT /written HTTP/1.1\r\nHost: api.test\r\n\r\n").await;
    writer.half_close().await;
    gate.reached().await;
    let in_queue = lab.first().spawn_get("/uncached");
    lab.first().until_metric(QUEUED, 1).await;
    in_queue.disconnect().await;
    lab.first().until_metric(QUEUED, 0).await;
    gate.open();
    writer.expect_head("HTTP/1.1 200").await;
}

#[tokio::test]
async fn a_write_and_a_fetch_that_another_client_waits_for_run_to_their_end() {
    let lab = lab("max_concurrent = 1").await;
    let node = lab.first();
    for (method, path) in [("PUT", "/written"), ("GET", "/shared")] {
        let gate = lab.origin.hold(path, ok("late").max_age(600));
        let leaving = node.spawn(request(method, path));
        gate.reached().await;
        let other = (method == "GET").then(|| node.spawn_get(path));
        node.until_waiting(if other.is_some() { 2 } else { 0 }).await;
        leaving.disconnect().await;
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
