//! `serve --record`.

use std::process::Command;

use futures_util::future::join_all;
use serde_json::json;

use super::{Project, lines_of};
use crate::auth::shop::{SECRET, claims, sign};
use crate::lab::{Call, get, ok, request, status, until};

#[tokio::test]
async fn every_request_reaches_the_origin_and_no_secret_reaches_the_journal() {
    let project = Project::new(&[]);
    project.origin.on("/*", ok("hush-body").max_age(60).header("Set-Cookie", "id=hush-cookie"));
    let mut node = project.serve("first.toml", Some("journal")).await;
    let token = sign(&claims(json!({ "email": "hush@example.test" })), SECRET);
    let requests = [
        get("/a?page=2&access_token=hush-1&api_key=hush-2&Signature=hush-3&a=1;token=hush-0")
            .header("Cookie", "id=hush-4; hush-5"),
        get(&format!("/reset/{token}?t={token}"))
            .header("Authorization", &format!("Bearer {token}")),
        request("DELETE", "/keys/hush-6-long")
            .header("X-API-Key", "hush-6-long")
            .header("Referer", "/?hush-7"),
        request("POST", "/login").header("X-Anything", "hush-8").body("hush-9"),
    ];
    for request in requests.iter().chain(&requests) {
        node.send(request.clone()).await.expect_body("hush-body");
    }
    project.origin.expect_calls(8);
    assert!(node.terminate().await.success());

    let (text, lines) = (
        std::fs::read_to_string(project.file("journal")).unwrap(),
        lines_of(&project.file("journal")),
    );
    assert!(
        !text.contains("hush") && token.split('.').all(|piece| !text.contains(piece)),
        "{text}"
    );
    assert_eq!((lines.len(), &lines[0]["journal"]), (9, &json!(2)));
    assert!(lines[1]["url"].as_str().unwrap().starts_with("/a?page=2&access_token="));
    for member in ["url", "headers", "body", "claims", "sent"] {
        assert!((1..5).all(|line| lines[line][member] == lines[line + 4][member]), "{member}");
    }
}

#[tokio::test]
async fn a_route_that_changes_by_itself_is_named_with_its_fields() {
    let project = Project::new(&[]);
    project.origin.on("/*", |call: &Call| {
        let body = json!({ "id": 1, "meta": { "now": call.number } });
        ok(body.to_string()).header("Content-Type", "application/json").header("ETag", "\"same\"")
    });
    let mut node = project.serve("first.toml", Some("journal")).await;
    node.get("/clock").await.expect_not_stored("recording");
    // A client's copy must not keep the reply from being seen.
    node.send(get("/clock").header("If-None-Match", "\"same\"")).await.expect_status(304);
    until("both lines", async || {
        std::fs::read_to_string(project.file("journal")).unwrap().lines().count() == 3
    })
    .await;
    node.terminate().await;
    let (report, is_right) = project.replay("first.toml", &["journal"]);
    assert!(!is_right && report["routes"][0]["changing_fields"] == json!(["meta.now"]), "{report}");
}

#[tokio::test]
async fn a_write_whose_client_has_left_is_recorded() {
    let project = Project::new(&[]);
    let gate = project.origin.hold("/*", status(201).header("Location", "/albums/7"));
    let mut node = project.serve("first.toml", Some("journal")).await;
    let client = node.spawn(request("POST", "/albums"));
    gate.reached().await;
    client.disconnect().await;
    gate.open();
    node.terminate().await;
    let line = &lines_of(&project.file("journal"))[1];
    assert_eq!((&line["status"], &line["locations"][0]), (&json!(201), &json!("/albums/7")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_journal_that_cannot_be_written_blocks_no_request_and_marks_its_gap() {
    const REQUESTS: usize = 5000;
    let project = Project::new(&[]);
    project.origin.on("/*", ok(""));
    let journal = project.file("journal");
    assert!(Command::new("mkfifo").arg(&journal).status().unwrap().success());
    // Not a task, since the runtime would wait for it if the node failed to start.
    let opening = std::thread::spawn(move || std::fs::File::open(journal).unwrap());
    let mut node = project.serve("first.toml", Some("journal")).await;
    let pipe = opening.join().unwrap();

    let read = "GET /a HTTP/1.1\r\nHost: h\r\n\r\n";
    let pipelined =
        read.repeat(REQUESTS / 50 - 1) + &read.replace("Host", "Connection: close\r\nHost");
    for _ in 0..10 {
        join_all((0..5).map(|_| node.send_raw(&pipelined))).await;
    }
    project.origin.expect_calls(REQUESTS);
    let reading = tokio::task::spawn_blocking(|| std::io::read_to_string(pipe).unwrap());
    node.terminate().await;
    std::fs::write(project.file("copy"), reading.await.unwrap()).unwrap();
    let lines = lines_of(&project.file("copy"));
    let dropped: u64 = lines.iter().filter_map(|line| line["dropped"].as_u64()).sum();
    let kept = lines.iter().filter(|line| line["url"].is_string()).count();
    assert!(dropped > 0 && kept + dropped as usize == REQUESTS, "{kept} and {dropped}");
}
