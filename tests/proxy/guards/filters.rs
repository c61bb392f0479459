//! A filter denies ids that do not exist, and never one that does.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use crate::lab::{Gate, Lab, Node, Reply, admin_post, ok, request, reset, status};

pub const ALBUMS: &str = "
    filters.albums = { source = '/ids', capacity = 1000, false_positive_rate = 0.000001 }
    [[routes]]
    path = ['/albums/{id}', '/albums/{id}/stats']
    ttl = '10m'
    negative_ttl = '10m'
    params.id.type = 'int'
    exists = { filter = 'albums', key = '{id}' }
";

/// Its nodes start only after the source is scripted.
pub async fn unbuilt(config: &str, source: Reply, nodes: usize) -> (Lab, Gate) {
    let mut lab = Lab::builder().nodes(0).relayed().config(ALBUMS).config(config).start().await;
    lab.origin.on("/albums/*", ok("an album"));
    let gate = lab.origin.hold("/ids", source);
    for _ in 0..nodes {
        lab.add_node("").await;
    }
    lab.until_ready().await;
    (lab, gate)
}

pub async fn built(config: &str, nodes: usize) -> Lab {
    let (lab, gate) = unbuilt(config, ok("[1, 2, 7]"), nodes).await;
    gate.open();
    until_active(&lab).await;
    lab
}

pub async fn until_active(lab: &Lab) {
    for node in &lab.nodes {
        node.get_until("/albums/404404", |response| response.says("detail=not-in-filter")).await;
    }
}

pub async fn admits(node: &Node, id: u32) -> bool {
    !node.get(&format!("/albums/{id}")).await.says("detail=not-in-filter")
}

async fn expect_admitted(lab: &Lab, id: u32) {
    for node in &lab.nodes {
        assert!(admits(node, id).await, "{id} was denied");
    }
}

pub fn builds(lab: &Lab) -> usize {
    lab.origin.calls().iter().filter(|call| call.path() == "/ids").count()
}

async fn create(lab: &Lab, reply: Reply) {
    lab.origin.on("/albums", reply);
    let response = lab.first().send(request("POST", "/albums")).await;
    assert!(!response.says("detail=purge-unconfirmed"));
}

#[tokio::test]
async fn one_build_serves_the_fleet_and_a_denial_asks_no_one() {
    let mut lab = built("", 2).await;
    lab.add_node("").await;
    until_active(&lab).await;
    assert_eq!(builds(&lab), 1);

    let before = (lab.origin.calls().len(), lab.redis().look_ups().await);
    for id in 8..100 {
        lab.last().get(&format!("/albums/{id}/stats")).await.expect_problem(404);
    }
    assert_eq!((lab.origin.calls().len(), lab.redis().look_ups().await), before);
    lab.expect_everywhere("/albums/007", "an album").await;
}

#[tokio::test]
async fn an_id_made_while_the_source_is_read_is_kept() {
    let (lab, gate) = unbuilt("", ok("1"), 2).await;
    gate.reached().await;
    expect_admitted(&lab, 5).await;
    create(&lab, status(201).header("Location", "/albums/201")).await;
    gate.open();

    until_active(&lab).await;
    expect_admitted(&lab, 201).await;
}

#[tokio::test]
async fn a_write_adds_its_id_on_every_instance_before_it_is_answered() {
    let lab = built("", 3).await;
    create(&lab, status(201).header("Location", "http://api.test/albums/201")).await;
    expect_admitted(&lab, 201).await;

    lab.origin.on("/albums", status(201).body(r#"{"title":"Blue","id":202}"#));
    assert_eq!(lab.first().send(request("POST", "/albums")).await.json()["title"], "Blue");
    expect_admitted(&lab, 202).await;

    lab.first().send(request("PUT", "/albums/0203/cover")).await.expect_confirmed_write();
    expect_admitted(&lab, 203).await;

    lab.first().send(request("DELETE", "/albums/204")).await.expect_status(200);
    assert!(!admits(lab.last(), 204).await);
    assert_eq!(builds(&lab), 1);
}

#[tokio::test]
async fn a_write_that_does_not_name_its_id_voids_the_filter_until_it_is_rebuilt() {
    let lab = built("", 2).await;
    for (id, reply) in [(201, status(201).body("done")), (202, reset())] {
        let gate = lab.origin.hold("/ids", ok(id.to_string()));
        create(&lab, reply).await;
        expect_admitted(&lab, id).await;
        gate.open();
        until_active(&lab).await;
        expect_admitted(&lab, id).await;
    }
}

#[tokio::test]
async fn a_word_in_the_place_of_an_id_names_none() {
    let writes = [
        ("/albums", status(201).header("Location", "/albums/201.json").body(r#"{"id":201}"#)),
        ("/albums", status(202).header("Location", "/albums/jobs/9")),
        ("/albums/import", ok(r#"{"id":9}"#)),
    ];
    futures_util::future::join_all(writes.map(async |(path, reply)| {
        let lab = built("", 1).await;
        let _rebuild = lab.origin.hold("/ids", ok("201"));
        lab.origin.on(path, reply);
        lab.first().send(request("POST", path)).await;
        expect_admitted(&lab, 201).await;
    }))
    .await;
}

#[tokio::test]
async fn a_201_from_any_path_adds_the_id_in_its_body() {
    let lab = built("", 2).await;
    for (id, path) in [(201, "/users/3/albums"), (202, "/albums/7/copy")] {
        lab.origin.on(path, status(201).body(json!({ "id": id }).to_string()));
        assert_eq!(lab.first().send(request("POST", path)).await.json()["id"], id);
        expect_admitted(&lab, id).await;
    }
    lab.origin.on("/comments", status(201).body("thanks"));
    lab.first().send(request("POST", "/comments")).await.expect_status(201);
    assert!(!admits(lab.last(), 203).await);
}

#[tokio::test]
async fn a_201_that_is_compressed_or_too_large_to_read_does_not_lose_its_id() {
    let lab = built("", 1).await;
    let _rebuild = lab.origin.hold("/ids", ok("1"));
    let created = || status(201).header("Content-Type", "application/json");
    let mut zipped = GzEncoder::new(Vec::new(), Compression::fast());
    zipped.write_all(br#"{"id":201}"#).unwrap();
    let zipped = created().header("Content-Encoding", "gzip").body(zipped.finish().unwrap());
    let large = created().body(json!({ "id": 202, "notes": "x".repeat(70_000) }).to_string());
    for (id, reply) in [(201, zipped), (202, large)] {
        assert!(!admits(lab.first(), id).await);
        lab.origin.on("/artists/1/albums", reply);
        lab.first().send(request("POST", "/artists/1/albums")).await.expect_status(201);
        expect_admitted(&lab, id).await;
    }
}

#[tokio::test]
async fn the_admin_api_adds_ids_and_drops_their_stored_404s() {
    let lab = built("", 2).await;
    lab.origin.on("/albums/7", status(404));
    lab.last().get("/albums/7").await.expect_status(404).expect_stored();
    lab.origin.on("/albums/7", ok("back"));

    let add = async |name: &str, ids| {
        lab.first().admin(admin_post(&format!("/filters/{name}"), &json!({ "add": ids }))).await
    };
    add("albums", json!(["0201", 7])).await.expect_confirmed_by(2);
    expect_admitted(&lab, 201).await;
    lab.expect_everywhere("/albums/7", "back").await;

    add("other", json!([1])).await.expect_admin_problem(404);
    add("albums", json!(vec![300; 1001])).await.expect_admin_problem(413);
    for ids in [json!([]), json!([300, "x"]), json!([300, null]), json!([1.5]), json!(300)] {
        add("albums", ids).await.expect_admin_problem(400);
    }
    assert!(!admits(lab.first(), 300).await);
}

#[tokio::test]
async fn a_flush_denies_no_id() {
    let mut lab = built("", 2).await;
    create(&lab, status(201).header("Location", "/albums/201")).await;
    let gate = lab.origin.hold("/ids", ok("7\n201\n"));
    lab.redis().flush().await;
    lab.redis().until_members(2).await;
    lab.add_node("").await;
    gate.reached().await;
    create(&lab, status(201).header("Location", "/albums/202")).await;
    for id in [7, 201, 202] {
        expect_admitted(&lab, id).await;
    }

    gate.open();
    until_active(&lab).await;
    for id in [7, 201, 202] {
        expect_admitted(&lab, id).await;
    }
}

#[tokio::test]
async fn an_instance_that_is_cut_off_admits_everything() {
    let lab = built("redis.member_ttl = '1s'", 2).await;
    lab.last().link().cut();
    create(&lab, status(201).header("Location", "/albums/201")).await;
    expect_admitted(&lab, 201).await;

    lab.origin.on("/ids", ok("201"));
    lab.last().link().restore();
    until_active(&lab).await;
    expect_admitted(&lab, 201).await;
}
