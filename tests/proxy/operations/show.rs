//! `herdgate show`, and the search for entries.

use serde_json::{Value, json};

use crate::lab::{Call, Lab, Node, admin_post, get, ok};

async fn variants(node: &Node, question: Value) -> Vec<Value> {
    let stored = node.admin(admin_post("/show", &question)).await.expect_status(200).json();
    stored["variants"].as_array().unwrap().clone()
}

#[tokio::test]
async fn each_variant_is_shown_from_either_tier() {
    let lab = Lab::builder().nodes(2).start_ready().await;
    lab.origin.on("/menu", |call: &Call| {
        let reply = ok(call.header("Accept-Language").unwrap().repeat(2000)).max_age(60);
        reply.header("Vary", "Accept-Language").header("Cache-Tag", "food")
    });
    for language in ["de", "fr"] {
        lab.first().send(get("/menu").header("Accept-Language", language)).await.expect_stored();
    }
    lab.until_idle().await;
    for (node, tiers) in [(lab.first(), json!(["l1", "l2"])), (lab.last(), json!(["l2"]))] {
        let found = variants(node, json!({ "url": "api.test/menu" })).await;
        let mut bodies: Vec<_> = found.iter().map(|it| it["body"].as_str().unwrap()).collect();
        bodies.sort_unstable();
        assert_eq!(bodies, ["de".repeat(512), "fr".repeat(512)]);
        assert_eq!((&found[0]["tiers"], &found[0]["tags"]), (&tiers, &json!(["food"])));
        assert_ne!(found[0]["variant"], found[1]["variant"]);
    }
    lab.first().purge(json!({ "tags": ["food"] })).await.expect_status(200);
    let text = lab.last().command(&["show", "http://api.test/menu"]).await;
    assert!(text.contains("purged in L2") && text.contains("vary: Accept-Language"), "{text}");
}

#[tokio::test]
async fn an_entry_that_is_kept_for_one_user_shows_no_body() {
    let routes = "routes = [{ path = '/user', scope = 'user' }, { path = '/keyed', key.headers = ['Authorization'] }]";
    let lab = Lab::builder().nodes(2).config(routes).start_ready().await;
    lab.origin.on("/*", ok("secret").cache_control("public, max-age=60").header("X-A", "b"));
    lab.origin.on(
        "/varied",
        ok("secret").cache_control("public, max-age=60").header("Vary", "Authorization"),
    );
    for path in ["/user", "/keyed", "/varied"] {
        lab.first().send(get(path).header("Authorization", "Bearer a")).await.expect_stored();
        lab.until_idle().await;
        let with_token =
            json!({ "url": format!("api.test{path}"), "headers": ["Authorization: Bearer a"] });
        for (node, question) in [(lab.first(), json!({ "url": path })), (lab.last(), with_token)] {
            let found = variants(node, question).await;
            assert_eq!((found.len(), &found[0]["body"]), (1, &Value::Null), "{path}");
        }
    }
}

#[tokio::test]
async fn a_search_takes_a_whole_url_and_unescaped_letters() {
    let lab = Lab::builder().without_redis().start().await;
    lab.origin.on("/*", ok("soup").max_age(60));
    lab.first().get("/caf%C3%A9?a=1").await.expect_stored();
    for text in ["CAF%C3%89", "caf%25C3%25A9", "https://api.test/caf%C3%A9%3Fa=1"] {
        let found = lab.first().admin(get(&format!("/entries?q={text}"))).await.json();
        assert_eq!(found["entries"][0]["url"], "api.test/caf%C3%A9?a=1", "{text}");
    }
}

#[tokio::test]
async fn a_header_that_may_name_a_user_hides_the_body_too() {
    let lab = Lab::builder().without_redis().catch_all("ttl = '1m'").start().await;
    lab.origin.on("/*", ok("secret"));
    lab.first().send(get("/a?x=1").header("Remote-User", "alice")).await.expect_stored();
    let found =
        variants(lab.first(), json!({ "url": "/a", "headers": ["Remote-User: alice"] })).await;
    assert_eq!((found.len(), &found[0]["body"]), (1, &Value::Null));
}
