//! The four commands, one after another.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use super::Project;
use crate::lab::{Call, Node, Origin, Redis, get, ok, request};

/// A PATCH of an album also changes its tracks and the list. Replies differ by user.
fn serve_albums(origin: &Origin) {
    let versions = Arc::new(Mutex::new([0; 3]));
    origin.on("/*", move |call: &Call| {
        let (mut versions, user) = (versions.lock(), call.header("Authorization"));
        let id = call.path().split('/').nth(2).map(|id| id.parse::<usize>().unwrap());
        if call.method != "GET" {
            versions[id.unwrap()] += 1;
        }
        let shown = id.map_or(json!(*versions), |id| json!(versions[id]));
        ok(json!({ "user": user, "v": shown }).to_string()).cache_control("private, no-store")
    });
}

/// Returns the hits and the bodies.
async fn traffic(nodes: &[&Node], seed: u64) -> (usize, Vec<String>) {
    let (mut rng, mut hits, mut bodies) = (fastrand::Rng::with_seed(seed), 0, Vec::new());
    for node in nodes.iter().cycle().take(400) {
        let album = format!("/albums/{}", rng.u8(..3));
        let request = match rng.u8(..12) {
            0 => request("PATCH", &album),
            1..4 => get("/albums"),
            _ => get(&format!("{album}/tracks")),
        };
        let response =
            node.send(request.header("Authorization", ["ann", "ben"][rng.usize(..2)])).await;
        hits += usize::from(response.says("hit"));
        bodies.push(response.text());
    }
    (hits, bodies)
}

#[tokio::test]
async fn learnt_rules_hit_as_often_as_replay_foresees_and_give_the_origins_replies() {
    let project = Project::new(&["--ignore-origin"]);
    serve_albums(&project.origin);
    let mut one = project.serve("first.toml", Some("one.jsonl")).await;
    let mut two = project.serve("first.toml", Some("two.jsonl")).await;
    let (hits, truth) = traffic(&[&one, &two], 1).await;
    assert!(hits == 0 && one.terminate().await.success() && two.terminate().await.success());

    let journals = ["one.jsonl", "two.jsonl"];
    let learnt = project.run(&[&["learn", "--config", "first.toml"], &journals[..]].concat());
    std::fs::write(project.file("learnt.toml"), learnt.stdout).unwrap();
    assert_eq!(project.run(&["check", "learnt.toml"]).stderr, b"");
    let mut all_hits = Vec::new();
    for config in ["first.toml", "learnt.toml"] {
        let (report, is_right) = project.replay(config, &journals);
        serve_albums(&project.origin);
        let (hits, bodies) = traffic(&[&project.serve(config, None).await], 1).await;
        assert!(is_right && bodies == truth && report["hits"] == hits, "{hits}: {report}");
        all_hits.push(hits);
    }
    assert!(all_hits[1] > all_hits[0] + 40, "{all_hits:?}");

    let careless = std::fs::read_to_string(project.file("first.toml"))
        .unwrap()
        .replace("invalidates", "invalidates = [] #");
    std::fs::write(project.file("careless.toml"), careless).unwrap();
    let (report, is_right) = project.replay("careless.toml", &journals);
    assert!(!is_right && report["routes"][0]["causes"][0]["write"] == "PATCH /{*rest}", "{report}");
}

#[tokio::test]
async fn init_keeps_users_apart_and_overrules_the_origin_only_when_told() {
    for (options, outcome) in [(&[][..], "detail=private"), (&["--ignore-origin"], "hit")] {
        let project = Project::new(options);
        project.origin.on("/*", |call: &Call| {
            ok(call.header("Cookie").unwrap_or_default()).cache_control("private")
        });
        let node = project.serve("first.toml", None).await;
        for cookie in ["", "id=ann", "id=ben"] {
            let read =
                if cookie.is_empty() { get("/me") } else { get("/me").header("Cookie", cookie) };
            node.send(read.clone()).await.expect_body(cookie);
            let outcome = if cookie.is_empty() { "detail=private" } else { outcome };
            node.send(read).await.expect_body(cookie).expect_says(outcome);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn init_reads_a_document_from_a_url_and_says_what_is_not_one() {
    let project = Project::new(&[]);
    let spec = json!({
        "openapi": "3.0.3", "paths": { "/albums/{id}": {} },
        "components": { "securitySchemes": { "a": { "type": "apiKey", "in": "header", "name": "X-Member" } } },
    });
    let url = format!("{}/spec?key=hush", project.origin.url());
    let init = |reply| {
        project.origin.on("/spec", reply);
        let output = project.run(&["init", "--upstream", "http://127.0.0.1:1", "--openapi", &url]);
        (
            output.status.success(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    };
    let (is_ok, text) = init(ok(spec.to_string()));
    assert!(
        is_ok && text.contains("\"/albums/{id}\",") && text.contains("header:x-member"),
        "{text}"
    );
    project.origin.on(
        "/api/spec",
        ok(r#"{"openapi": "3.1.0", "servers": [{"url": "v1"}], "paths": {"/a": {}}}"#),
    );
    let (is_ok, text) = init(crate::lab::status(302).header("Location", "api/spec"));
    assert!(is_ok && text.contains("\"/api/v1/a\""), "{text}");
    for (body, cause) in [
        ("<html>", "HTML"),
        ("{\"a\":", "JSON"),
        ("a: 1", "no `openapi`"),
        ("", "no `openapi`"),
        ("swagger: '1.2'", "only"),
    ] {
        let (is_ok, text) = init(ok(body));
        assert!(!is_ok && text.contains(cause) && !text.contains("hush"), "{text}");
    }
}

#[tokio::test]
async fn flags_win_over_the_file_also_after_a_reload() {
    let (project, redis) = (Project::new(&[]), Redis::start().await);
    let (config, url) = (project.file("first.toml"), format!("redis://{}", redis.address()));
    let text = std::fs::read_to_string(&config).unwrap()
        + "[redis]\ncluster = ['redis://127.0.0.1:1']\nnamespace = 'kept'";
    std::fs::write(&config, text).unwrap();
    let node = Node::run(&["serve", "-c", config.to_str().unwrap(), "--redis", &url]).await;
    node.until_status("ready").await;
    assert!(redis.contains("kept:").await);
    node.admin(crate::lab::admin_post("/reload", &json!({}))).await.expect_status(200);
}

#[test]
fn the_demo_shows_wrong_reads_without_rules_and_none_with_the_learnt_ones() {
    let folder = tempfile::TempDir::new().unwrap();
    let output = crate::lab::herdgate()
        .args(["demo", "--learn"])
        .env("TMPDIR", folder.path())
        .output()
        .unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let totals = text.lines().filter(|line| line.contains("% hits, "));
    assert_eq!(
        Vec::from_iter(totals.map(|line| line.contains(", 0 wrong"))),
        [false, true, true],
        "{text}"
    );
    assert!(text.contains("wrong after PATCH") && text.contains("[routes.invalidates]"), "{text}");
}
