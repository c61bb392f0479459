//! An entry's tags come from its body, however that arrives.

use serde_json::{Value, json};

use super::writes::gzip;
use super::{PAGE_1, POST_1, ROUTES, blog_lab, json_reply, post};
use crate::lab::{Call, Gate, Lab, get, ok, status};

async fn purge_tag(lab: &Lab, tag: &str) {
    lab.first().purge(json!({ "tags": [tag] })).await.expect_status(200);
}

/// Stores `target`, and tells whether a purge of `tag` then reaches it on the other node.
async fn is_purged_by(lab: &Lab, target: &str, tag: &str) -> bool {
    lab.first().get(target).await.expect_status(200);
    lab.last().get(target).await.expect_hit();
    purge_tag(lab, tag).await;
    !lab.last().get(target).await.says("hit")
}

fn posts(count: u32) -> Value {
    (1..=count).map(post).collect()
}

#[tokio::test]
async fn a_reply_has_just_the_tags_that_it_mentions() {
    let lab = blog_lab().await;
    let large = json!([{ "id": 1, "text": "t".repeat(500_000), "author": { "id": 11 } }]);
    let typed =
        |body: Vec<u8>| ok(body).header("Content-Type", "Application/HAL+JSON; charset=utf-8");
    for (number, reply) in [
        json_reply(&posts(1)),
        json_reply(&large).chunked(),
        typed(gzip(&posts(1).to_string())).header("Content-Encoding", "gzip"),
        typed(gzip(&large.to_string())).header("Content-Encoding", "gzip"),
        json_reply(&posts(1900)),
    ]
    .into_iter()
    .enumerate()
    {
        let target = format!("/posts.json?case={number}");
        lab.origin.on("/posts.json", reply);
        assert!(!is_purged_by(&lab, &target, "user:7").await, "{target}");
        assert!(is_purged_by(&lab, &target, "user:11").await, "{target}");
    }
    lab.origin.on("/posts.json", json_reply(&json!([])));
    assert!(!is_purged_by(&lab, PAGE_1, "user:11").await);
}

#[tokio::test]
async fn a_reply_that_cannot_be_read_is_stored_and_has_every_tag_of_the_template() {
    let lab = blog_lab().await;
    let typed = |body: &str| ok(body).header("Content-Type", "application/json");
    for (number, reply) in [
        ok("<posts/>"),
        typed("[{"),
        typed(&["[".repeat(500), "]".repeat(500)].concat()),
        json_reply(&posts(5000)),
    ]
    .into_iter()
    .enumerate()
    {
        let target = format!("/posts.json?case={number}");
        lab.origin.on("/posts.json", reply);
        assert!(!is_purged_by(&lab, &target, "comment:7").await, "{target}");
        assert!(is_purged_by(&lab, &target, "user:7").await, "{target}");
    }
}

#[tokio::test]
async fn a_404_may_end_with_a_write_of_any_id() {
    let lab = blog_lab().await;
    lab.origin
        .on(POST_1, status(404).max_age(600).header("Content-Type", "application/json").body("{}"));
    lab.first().get(POST_1).await.expect_stored();
    purge_tag(&lab, "user:7").await;
    lab.first().get(POST_1).await.expect_stored();
}

#[tokio::test]
async fn a_name_in_a_reply_is_purged_in_any_case_if_a_route_ignores_case() {
    let users =
        "[[routes]]\npath = '/users/{name}'\nkey.ignore_case = true\ninvalidates = ['user:{name}']";
    let lab = Lab::builder().config(&format!("{ROUTES}\n{users}")).start_ready().await;
    lab.origin.on("/*", json_reply(&json!({ "author": { "id": "Alice" } })));
    lab.first().get(POST_1).await.expect_stored();
    lab.first().send(crate::lab::request("PATCH", "/users/alice")).await;
    lab.first().get(POST_1).await.expect_stored();
}

#[tokio::test]
async fn a_purge_during_the_fetch_catches_it_by_a_tag_that_is_still_to_come() {
    for (tag, is_caught) in [("user:11", true), ("user:12", false)] {
        let (lab, gate) = (blog_lab().await, Gate::default());
        let old = ok(r#"{"old":true,"#).header("Content-Type", "application/json");
        lab.origin.on(POST_1, old.wait_at(&gate).body(r#""author":{"id":11}}"#));
        let before = lab.first().open(get(POST_1)).await;
        purge_tag(&lab, tag).await;
        lab.origin.on(POST_1, json_reply(&post(1)));
        // It cannot know yet whether the purge covers the body that is arriving.
        let after = lab.first().spawn_get(POST_1);
        lab.first().until_waiting(1).await;
        gate.open();
        before.finish().await;
        for response in [after.await, lab.last().get(POST_1).await] {
            assert_eq!(response.text().contains("old"), !is_caught, "{tag}");
        }
    }
}

#[tokio::test]
async fn a_304_keeps_the_tags_of_the_body() {
    let lab = blog_lab().await;
    lab.origin.on(POST_1, |call: &Call| match call.header("If-None-Match") {
        Some(_) => status(304).header("ETag", "\"1\""),
        None => json_reply(&post(1)).header("ETag", "\"1\""),
    });
    lab.first().get(POST_1).await;
    lab.first().purge(json!({ "urls": [POST_1], "soft": true })).await.expect_status(200);
    lab.first().get(POST_1).await.expect_says("fwd-status=304");
    assert!(!is_purged_by(&lab, POST_1, "user:12").await);
    assert!(is_purged_by(&lab, POST_1, "user:11").await);
}

#[tokio::test]
async fn a_page_follows_the_tags_of_its_parts() {
    let page = "[[routes]]\npath = '/page'\ncompose.post.path = '/posts/1.json'";
    let lab = Lab::builder().config(&format!("{ROUTES}\n{page}")).start_ready().await;
    lab.origin.on(POST_1, json_reply(&post(1)));
    for (tag, fetches) in [("user:12", 1), ("user:11", 2)] {
        lab.first().get("/page").await.expect_status(200);
        purge_tag(&lab, tag).await;
        lab.first().get("/page").await.expect_status(200);
        lab.origin.expect_calls(fetches);
    }
}
