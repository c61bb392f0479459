//! The memory account, and what L1 takes in and gives back.

use std::io::Write;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::json;

use crate::lab::{Gate, Lab, admin_post, get, ok, until};
use crate::outages::support::calls_to;

const MIB: usize = 1 << 20;
const CHARGED: &str = "herdgate_memory_charged_bytes";
const IN_FLIGHT: &str = "herdgate_body_bytes_in_flight";

/// With a `max_size` of 4 MiB, and some room for small bodies.
const LIMIT: usize = (4 + 32 + 4) * MIB;

async fn small_lab(config: &str) -> Lab {
    Lab::builder().without_redis().config("memory.max_size = '4MiB'").config(config).start().await
}

async fn fill_with_small_entries(lab: &Lab) {
    lab.origin.on("/small/*", ok([b'x'; 10_000]).max_age(600));
    let fill = async |number| drop(lab.first().get(&format!("/small/{number}")).await);
    stream::iter(0..500).for_each_concurrent(8, fill).await;
}

#[tokio::test]
async fn a_full_l1_takes_a_large_response_that_is_hot_or_warmed() {
    let lab = small_lab("").await;
    fill_with_small_entries(&lab).await;
    lab.origin.on("/large/*", ok(vec![b'x'; MIB]).max_age(600));
    let node = lab.first();
    node.get("/large/hot").await;
    node.get("/large/hot").await;
    node.get("/large/hot").await.expect_hit();

    let warm = admin_post("/warm", &json!({ "urls": ["http://api.test/large/warmed"] }));
    assert_eq!(node.admin(warm).await.json()["warmed"], 1);
    node.get("/large/warmed").await.expect_hit();
}

#[tokio::test]
async fn purged_entries_give_their_memory_back() {
    let lab = small_lab("").await;
    fill_with_small_entries(&lab).await;
    lab.first().purge(json!({ "all": true })).await.expect_status(200);
    lab.first().until_metric("herdgate_memory_bytes", 0).await;
    until("the account to empty", async || lab.first().metric(CHARGED).await < MIB / 4).await;
}

#[tokio::test]
async fn bodies_beyond_the_account_stream_through_unstored() {
    let (lab, gate, body) = (small_lab("").await, Gate::default(), vec![b'x'; 7 * MIB]);
    let node = lab.first();
    lab.origin.on("/large/*", ok(&body[1..]).max_age(600).wait_at(&gate).body("x"));
    lab.origin.on("/small", ok("soup").max_age(600));
    let _within = join_all((0..5).map(|number| node.open(get(&format!("/large/{number}"))))).await;
    node.until_metric(IN_FLIGHT, 35 * MIB).await;

    let beyond = node.open(get("/large/beyond")).await;
    node.get("/small").await.expect_stored();
    assert!(node.metric(CHARGED).await <= LIMIT);
    gate.open();
    beyond.finish().await.expect_body(&body).expect_not_stored("memory-busy");
    node.until_metric(IN_FLIGHT, 0).await;
}

#[tokio::test]
async fn a_chunked_body_is_charged_as_it_grows() {
    let (lab, gate) = (Lab::builder().without_redis().start().await, Gate::default());
    lab.origin.on("/*", ok([b'x'; 100_000]).max_age(600).chunked().wait_at(&gate).body("x"));
    let paths: Vec<_> = (0..60).map(|number| format!("/{number}")).collect();
    let mut downloads = join_all(paths.iter().map(|path| lab.first().open(get(path)))).await;
    join_all(downloads.iter_mut().map(|download| download.expect_so_far([b'x'; 100_000]))).await;
    assert!(lab.first().metric(CHARGED).await < 60 * 300_000);
    gate.open();
    join_all(downloads.into_iter().map(|download| download.finish())).await;
    for path in &paths {
        lab.first().get(path).await.expect_hit();
    }
}

#[tokio::test]
async fn decoded_bodies_are_charged_and_beyond_that_are_decoded_as_they_are_sent() {
    let (lab, plain) = (small_lab("").await, vec![b'x'; 8 * MIB]);
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(&plain).unwrap();
    lab.origin
        .on("/*", ok(zipped.finish().unwrap()).max_age(600).header("Content-Encoding", "gzip"));
    let mut readers = Vec::new();
    for number in 0..7 {
        let read = get(&format!("/{number}"));
        lab.first().send(read.clone().header("Accept-Encoding", "gzip")).await;
        readers.push(lab.first().open(read).await);
    }
    assert!((24 * MIB..LIMIT).contains(&lab.first().metric(CHARGED).await));
    let last = readers.pop().unwrap().finish().await;
    last.expect_body(&plain).expect_hit().expect_no_header("Content-Encoding");
}

#[tokio::test]
async fn the_uncached_parts_of_pages_are_charged() {
    let lab = small_lab("routes = [{ path = '/page', compose.report.path = '/report' }, { path = '/report', max_object_size = '32MiB' }]").await;
    lab.origin.on("/report", ok(json!("x".repeat(17 * MIB)).to_string()).cache_control("no-store"));
    let readers = [lab.first().open(get("/page")).await, lab.first().open(get("/page")).await];
    lab.first().get("/page").await.expect_problem(503).expect_says("detail=memory-busy");
    drop(readers);
    lab.first().get_until("/page", |response| response.status() == 200).await;
}

#[tokio::test]
async fn a_warm_list_holds_no_more_than_l1_does() {
    let mut lab = Lab::builder().without_redis().nodes(0).start().await;
    lab.origin.on("/*", ok([b'x'; 60_000]).max_age(600));
    let urls = json!(Vec::from_iter((0..300).map(|number| format!("/{number}"))));
    let config =
        format!("memory.max_size = '2MiB'\nroutes = [{{ path = '/{{id}}', keep_warm = {urls} }}]");
    lab.add_node(&config).await;
    until("all to be fetched", async || lab.origin.calls().len() == 300).await;
    until("the rest to go", async || lab.first().metric(CHARGED).await < 4 * MIB).await;
    assert_eq!(calls_to(&lab, "/0"), 1);
}

#[tokio::test]
async fn large_entries_come_from_l2_one_at_a_time_and_none_is_fetched_again() {
    let lab = Lab::with_nodes(2).await;
    lab.origin.on("/*", ok(vec![b'x'; 2 * MIB]).max_age(600));
    let paths: Vec<_> = (0..30).map(|number| format!("/{number}")).collect();
    for path in &paths {
        lab.first().get(path).await.expect_stored();
    }
    let before = lab.redis().info("used_memory_peak").await;
    for response in join_all(paths.iter().map(|path| lab.last().get(path))).await {
        response.expect_hit_in("l2");
    }
    assert!(lab.redis().info("used_memory_peak").await < before + 16 * MIB);
}

#[tokio::test]
async fn the_series_of_a_removed_route_go_with_it() {
    let lab =
        small_lab("routes = [{ path = '/old/{id}', params.id.type = 'int', verify = 1 }]").await;
    lab.origin.on("/*", ok("soup"));
    for path in ["/old/1", "/old/x"] {
        lab.first().get(path).await;
    }
    let metrics = async || lab.first().admin(get("/metrics")).await.text();
    assert!(metrics().await.contains("/old/"));
    lab.first().reload("routes = [{ path = '/new' }]").await.expect_status(200);
    assert!(!metrics().await.contains("/old/"));
}

#[test]
fn the_allocators_options_are_in_the_program_however_it_was_built() {
    let mut command = crate::lab::herdgate();
    let output = command.arg("--version").env("_RJEM_MALLOC_CONF", "confirm_conf:true").output();
    let report = String::from_utf8(output.unwrap().stderr).unwrap();
    let from_the_program =
        report.lines().find(|line| line.contains("global variable malloc_conf)"));
    assert!(from_the_program.unwrap().contains("dirty_decay_ms:20"), "{report}");
}
