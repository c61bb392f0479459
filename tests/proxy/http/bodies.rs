//! Bodies that are large, slow, endless or incomplete.

use futures_util::future::join_all;

use crate::lab::{Call, Gate, Lab, get, ok, raw, request};

const SMALL_OBJECTS: &str = "max_object_size = '64KiB'";

/// The period is prime, so a lost, repeated or swapped buffer shows.
fn pattern(length: usize) -> Vec<u8> {
    (0..=250).cycle().take(length).collect()
}

#[tokio::test]
async fn a_body_at_the_size_limit_is_stored_and_a_longer_one_is_not() {
    let lab = Lab::builder().nodes(2).catch_all(SMALL_OBJECTS).start().await;
    let (fits, too_long) = (pattern(64 * 1024), pattern(64 * 1024 + 1));
    lab.origin.on("/fits", ok(&fits).max_age(60));
    lab.origin.on("/too-long", ok(&too_long).max_age(60));

    lab.nodes[0].get("/fits").await.expect_body(&fits);
    lab.until_idle().await;
    lab.nodes[1].get("/fits").await.expect_body(&fits).expect_hit_in("l2");
    lab.nodes[0].get("/too-long").await.expect_body(&too_long).expect_not_stored("too-large");
    assert_eq!(lab.redis().entries().await.len(), 1);
}

#[tokio::test]
async fn every_waiter_gets_the_whole_of_an_oversize_body() {
    let lab = Lab::builder().nodes(2).catch_all(SMALL_OBJECTS).start().await;
    let body = pattern(2 << 20);
    for (path, reply) in [("/declared", ok(&body)), ("/chunked", ok(&body).chunked())] {
        let gate = lab.origin.hold(path, reply.max_age(60));
        let herd = lab.spawn_herd(3, &get(path));
        lab.until_herd_waits(3).await;
        gate.open();
        for response in join_all(herd).await {
            response.expect_body(&body);
        }
        lab.until_idle().await;
    }
    assert!(lab.redis().entries().await.is_empty());
}

#[tokio::test]
async fn an_oversize_body_streams_and_gives_up_its_lock_before_it_ends() {
    let lab = Lab::builder().catch_all(SMALL_OBJECTS).start().await;
    let (start, rest) = (pattern(256 * 1024), Gate::default());
    lab.origin.on("/film", ok(&start).wait_at(&rest).body("the end").chunked().max_age(60));

    let mut download = lab.nodes[0].open(get("/film")).await;
    download.expect_so_far(&start).await;
    lab.redis().until_no_lock().await;
    rest.open();
    download.finish().await.expect_body([&start[..], b"the end"].concat());
}

#[tokio::test]
async fn a_body_that_outlasts_the_fill_deadline_arrives_whole_but_is_not_stored() {
    let lab = Lab::builder().config("upstreams.origin.timeout = '1s'").start().await;
    let rest = Gate::default();
    lab.origin.on("/menu", ok("soup").drip_until(&rest).body("bread").max_age(60));

    let client = lab.nodes[0].spawn_get("/menu");
    rest.reached().await;
    lab.redis().until_no_lock().await;
    rest.open();
    assert_eq!(client.await.expect_status(200).text().replace(' ', ""), "soupbread");
    lab.until_idle().await;
    assert!(lab.redis().entries().await.is_empty());
}

#[tokio::test]
async fn a_body_that_stalls_is_aborted() {
    let lab = Lab::builder().config("upstreams.origin.timeout = '1s'").start().await;
    let never = Gate::default();
    lab.origin.on("/menu", ok("soup").wait_at(&never).body("bread").max_age(60));

    lab.nodes[0].open(get("/menu")).await.expect_aborted().await;
    lab.until_idle().await;
    assert!(lab.redis().entries().await.is_empty());
}

#[tokio::test]
async fn each_client_of_an_event_stream_gets_its_own_live_stream() {
    let lab = Lab::builder().catch_all("ttl = '60s'").start().await;
    let next_event = Gate::default();
    let events = ok("data: 1\n\n").wait_at(&next_event).body("data: 2\n\n").chunked();
    lab.origin.on("/events", events.header("Content-Type", "text/event-stream; charset=utf-8"));

    let mut first = lab.nodes[0].open(get("/events")).await;
    first.expect_so_far("data: 1\n\n").await;
    let mut second = lab.nodes[0].open(get("/events")).await;
    second.expect_so_far("data: 1\n\n").await;
    lab.origin.expect_calls(2);
    lab.redis().until_no_lock().await;

    next_event.open();
    first.finish().await.expect_body("data: 1\n\ndata: 2\n\n").expect_not_stored("event-stream");
    second.finish().await.expect_body("data: 1\n\ndata: 2\n\n");
}

#[tokio::test]
async fn a_cut_body_is_a_visible_failure_and_is_not_stored() {
    let lab = Lab::with_nodes(1).await;
    let node = &lab.nodes[0];
    for (path, half) in [("/declared", ok("sou")), ("/chunked", ok("sou").chunked())] {
        let cut = Gate::default();
        lab.origin.on(path, half.max_age(60).wait_at(&cut).cut());
        let mut download = node.open(get(path)).await;
        download.expect_so_far("sou").await;
        cut.open();
        download.expect_aborted().await;
        lab.until_idle().await;

        lab.origin.on(path, ok("soup").max_age(60));
        node.get(path).await.expect_body("soup").expect_stored();
    }
}

#[tokio::test]
async fn a_waiter_that_stops_reading_does_not_hold_up_the_others() {
    let lab = Lab::builder().catch_all(SMALL_OBJECTS).start().await;
    let node = &lab.nodes[0];
    // More than the sockets between the proxy and the idle reader can buffer.
    let (film, rest) = (pattern(251).repeat(128 * 1024), Gate::default());
    lab.origin.on("/film", ok("title").wait_at(&rest).body(&film).chunked().max_age(60));

    let idle = node.open(get("/film")).await;
    let eager = node.open(get("/film")).await;
    lab.origin.expect_calls(1);
    rest.open();
    let whole = [b"title", &film[..]].concat();
    eager.finish().await.expect_body(&whole);
    idle.finish().await.expect_body(&whole);
}

#[tokio::test]
async fn waiters_read_a_body_while_it_arrives_and_it_is_still_stored() {
    let lab = Lab::with_nodes(1).await;
    let (node, rest) = (lab.first(), Gate::default());
    lab.origin.on("/menu", ok("soup").wait_at(&rest).body(" and bread").max_age(60));

    let mut early = node.open(get("/menu")).await;
    early.expect_so_far("soup").await;
    let mut late = node.open(get("/menu")).await;
    late.expect_so_far("soup").await;
    rest.open();
    early.finish().await.expect_body("soup and bread");
    late.finish().await.expect_body("soup and bread").expect_collapsed();
    lab.until_idle().await;
    node.get("/menu").await.expect_body("soup and bread").expect_hit();
}

#[tokio::test]
async fn a_plain_get_that_joins_a_conditional_one_gets_the_body() {
    let lab = Lab::with_nodes(1).await;
    let node = lab.first();
    let gate = lab.origin.hold("/menu", ok("soup").max_age(60).header("ETag", "\"v1\""));
    let conditional = node.spawn(get("/menu").header("If-None-Match", "\"v1\""));
    gate.reached().await;
    let plain = node.spawn_get("/menu");
    node.until_waiting(2).await;
    gate.open();

    conditional.await.expect_status(304);
    plain.await.expect_body("soup");
    node.get("/menu").await.expect_body("soup").expect_hit();
    assert_eq!(lab.origin.last_call().header("If-None-Match"), None);
}

#[tokio::test]
async fn when_a_reused_connection_closes_a_get_is_sent_again_and_a_post_is_not() {
    for (method, code, calls) in [("GET", 200, 3), ("POST", 502, 2)] {
        let lab = Lab::builder().without_redis().start().await;
        lab.origin.on("/*", |call: &Call| if call.number == 2 { raw("") } else { ok("soup") });
        lab.first().get("/first").await.expect_body("soup");
        lab.first().send(request(method, "/second")).await.expect_status(code);
        lab.origin.expect_calls(calls);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn large_bodies_pass_in_both_directions_in_flat_memory() {
    let lab = Lab::builder().without_redis().catch_all("max_object_size = '1MiB'").start().await;
    let (node, film) = (lab.first(), pattern(251).repeat(96 * 1024));
    lab.origin.on("/films/*", ok(&film).chunked().max_age(60));
    lab.origin.on("/upload", |call: &Call| ok(call.body.len().to_string()));
    let before = node.peak_memory();

    let downloads = (0..10).map(async |index| {
        node.get(&format!("/films/{index}")).await.expect_body(&film);
    });
    join_all(downloads).await;
    let upload = film.repeat(4);
    node.send(request("PUT", "/upload").body(&upload)).await.expect_body(upload.len().to_string());

    // Either direction moved well over this much.
    let growth = node.peak_memory() - before;
    assert!(growth < 64 << 20, "it grew by {} MiB", growth >> 20);
}
