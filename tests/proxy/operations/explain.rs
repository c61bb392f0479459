//! `herdgate explain`.

use serde_json::{Value, json};

use crate::lab::{Lab, Node, admin_post, get, ok};

const ROUTE: &str = "
    [[routes]]
    path = '/albums/{id}'
    host = 'api.test'
    ttl = '10m'
    tags = ['album:{id}']
    params.id.type = 'int'
    key.ignore_query = ['utm_*']
";

async fn ask(node: &Node, query: &str) -> Value {
    node.admin(get(&format!("/explain?{query}"))).await.expect_status(200).json()
}

#[tokio::test]
async fn it_shows_the_key_and_the_entry_and_no_value() {
    let lab = Lab::builder().config(ROUTE).start().await;
    lab.origin.on("/*", ok("blue"));
    lab.first().send(get("/albums/7").header("X-Tenant", "hunter2")).await.expect_stored();
    let report = lab
        .first()
        .command(&[
            "explain",
            "/albums/7?utm_source=a",
            "-H",
            "Cookie: _ga=hunter2",
            "-H",
            "X-Tenant: hunter2",
        ])
        .await;
    for expected in [
        "Cached: It is in L1",
        "`key.ignore_headers`",
        "api.test/albums/{id}",
        "query, x-tenant",
        "?utm_source, cookie",
        "album:7",
    ] {
        assert!(report.contains(expected), "{report}");
    }
    assert!(!report.contains("hunter2"), "{report}");
}

#[tokio::test]
async fn it_follows_an_entry_through_the_tiers_and_changes_nothing() {
    let lab = Lab::builder().nodes(2).config(ROUTE).start_ready().await;
    lab.origin.on("/*", ok("blue").header("Vary", "Accept-Language"));
    let english = "url=/albums/7&header=Accept-Language:en";
    assert_eq!(ask(lab.last(), english).await["state"], "absent");
    for language in ["en", "fr"] {
        lab.first()
            .send(get("/albums/7").header("Accept-Language", language))
            .await
            .expect_stored();
    }
    for (node, tier) in [(lab.first(), "l1"), (lab.last(), "l2"), (lab.last(), "l2")] {
        let entry = &ask(node, english).await["entry"];
        assert_eq!((&entry["tier"], &entry["state"]), (&json!(tier), &json!("fresh")));
    }
    assert_eq!(ask(lab.last(), "url=/albums/7").await["state"], "absent");

    lab.first().purge(json!({ "tags": ["album:7"] })).await.expect_status(200);
    assert_eq!(ask(lab.last(), english).await["entry"]["state"], "purged");
    lab.origin.expect_calls(2);
}

#[tokio::test]
async fn fetch_makes_a_read_and_never_a_write() {
    let lab = Lab::builder().config(ROUTE).start().await;
    lab.origin.on("/*", ok("blue").header("Set-Cookie", "a=1"));
    let report = lab.first().command(&["explain", "/albums/7", "--fetch"]).await;
    assert!(
        report.starts_with("Not cached (set-cookie)") && report.contains("set_cookie = \"strip\""),
        "{report}"
    );
    let answer =
        lab.first().command(&["explain", "/albums/7", "--fetch", "-X", "delete", "--json"]).await;
    assert_eq!(answer.parse::<Value>().unwrap()["reason"], "method");
    lab.first().admin(get("/explain?url=/albums/8&fetch=true")).await.expect_admin_problem(400);
    lab.origin.expect_calls(1);
}

#[tokio::test]
async fn a_refusal_is_explained_and_a_bad_question_is_refused() {
    let lab = Lab::builder().without_redis().config(ROUTE).start().await;
    assert_eq!(ask(lab.first(), "url=/albums/x").await["reason"], "bad-parameter");
    for question in [
        json!({}),
        json!({ "url": "albums" }),
        json!({ "url": "/", "headers": ["no colon"] }),
        json!({ "url": "/", "method": "G T" }),
    ] {
        lab.first().admin(admin_post("/explain", &question)).await.expect_admin_problem(400);
    }
}
