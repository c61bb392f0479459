//! `status`, `/entries`, metrics, `schema` and `completions`.

use serde_json::{Value, json};

use crate::lab::{Lab, get, herdgate, ok, until};

#[tokio::test]
async fn status_shows_the_fleet_the_routes_and_the_fetches() {
    let lab = Lab::builder().nodes(2).catch_all("").start_ready().await;
    let (node, status) = (lab.first(), async || lab.first().admin(get("/status")).await.json());
    lab.origin.on("/menu", ok("soup").max_age(60));
    for _ in 0..3 {
        node.get("/menu").await.expect_body("soup");
    }
    let gate = lab.origin.hold("/slow", ok("stew"));
    let slow = node.spawn_get("/slow");
    gate.reached().await;
    assert_eq!(status().await["flights"]["oldest"][0]["url"], "api.test/slow");
    gate.open();
    slow.await.expect_body("stew");

    let report = node.command(&["status"]).await;
    assert!(
        report.contains("/{*rest}: 4 requests, 50% from the cache, 1 not cached for no-freshness"),
        "{report}"
    );
    for (series, expected) in
        [("fetches_saved_total", 2), ("origin_requests_total", 2), ("origin_seconds_count", 2)]
    {
        assert_eq!(
            node.metric(&format!("herdgate_{series}{{route=\"/{{*rest}}\"}}")).await,
            expected,
            "{series}"
        );
    }
    lab.last().pause();
    until("the paused member to be out of step", async || {
        let status = status().await;
        status["members"]
            .as_array()
            .unwrap()
            .iter()
            .any(|member| member["this"] == false && member["in_step"] == false)
    })
    .await;
}

#[tokio::test]
async fn entries_are_found_by_url_or_tag_until_they_are_purged() {
    let lab = Lab::builder().without_redis().start().await;
    lab.origin.on("/*", ok("soup").max_age(60).header("Cache-Tag", "food"));
    for target in ["/menu?day=1", "/wine"] {
        lab.first().get(target).await.expect_stored();
    }
    let find = async |query: &str| lab.first().admin(get(&format!("/entries?{query}"))).await;
    assert_eq!(find("q=men").await.json()["entries"][0]["url"], "api.test/menu?day=1");
    assert_eq!(find("q=food&limit=1").await.json()["more"], true);
    lab.first().purge(json!({ "tags": ["food"] })).await.expect_status(200);
    assert_eq!(find("").await.json(), json!({ "entries": [], "more": false }));
    for query in ["limit=1001", "limit=x", "other=1"] {
        find(query).await.expect_admin_problem(400);
    }
}

#[tokio::test]
async fn what_shows_urls_needs_the_token() {
    let lab = Lab::builder().without_redis().config("admin.token = 'sesame'").start().await;
    for path in ["/status", "/entries", "/explain?url=/"] {
        lab.first().admin(get(path)).await.expect_admin_problem(401);
        lab.first()
            .admin(get(path).header("Authorization", "Bearer sesame"))
            .await
            .expect_status(200);
    }
    lab.first().reload("").await.expect_admin_problem(401);
}

pub fn printed(arguments: &[&str]) -> String {
    String::from_utf8(herdgate().args(arguments).output().unwrap().stdout).unwrap()
}

#[test]
fn the_offline_commands_print_for_other_programs() {
    let schema: Value = printed(&["schema"]).parse().unwrap();
    assert_eq!(schema["$defs"]["Route"]["additionalProperties"], false);
    assert!(printed(&["completions", "bash"]).contains("--upstream"));
    let verdict: Value = printed(&["check", "--json", "no-such-file.toml"]).parse().unwrap();
    assert_eq!((&verdict["ok"], &verdict["file"]), (&json!(false), &json!("no-such-file.toml")));
}
