//! What a write's fields, its values and its reply narrow.

use std::io::Write;

use serde_json::json;

use super::{
    PAGE_1, PAGE_2, POST_1, POST_3, READS, ROUTES, TEXT, blog_lab, json_reply, json_write,
    purged_by,
};
use crate::http::support::before_bare_origin;
use crate::lab::{Gate, Request, Wire, ok, request, status};

fn form(method: &str, target: &str, body: &str) -> Request {
    request(method, target).header("Content-Type", "application/x-www-form-urlencoded").body(body)
}

pub fn gzip(plain: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(plain.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn a_write_that_sends_only_listed_fields_takes_their_rule() {
    let lab = blog_lab().await;
    let patch = |body| json_write("PATCH", POST_1, &body);
    let zipped = patch(json!({})).header("Content-Encoding", "gzip").body(gzip(r#"{"title":"t"}"#));
    for write in [
        patch(json!({ "title": "t" })),
        patch(json!({ "title": null, "meta": { "note": "n" } })),
        patch(json!({ "title": "t".repeat(200_000) })).without_length(),
        form("PATCH", POST_1, "title=t"),
        request("PATCH", "/posts/1.json?title=t"),
        zipped,
    ] {
        assert_eq!(purged_by(&lab, write).await, [PAGE_1, POST_1]);
    }
    for write in [
        patch(json!({ "title": "t", "status": "draft" })),
        patch(json!({ "meta": { "pinned": true } })),
        request("PATCH", POST_1),
        patch(json!({ "title": "t".repeat(2 << 20) })),
        patch(json!({})).body(r#"{"title":"#),
        json_write("PATCH", "/posts/1.json?force=1", &json!({ "title": "t" })),
        form("PATCH", POST_1, "title=t&_method=DELETE"),
        request("PATCH", POST_1).body(r#"{"title":"t"}"#),
    ] {
        assert_eq!(purged_by(&lab, write).await, [PAGE_1, PAGE_2, POST_1]);
    }
}

#[tokio::test]
async fn a_write_names_ids_by_what_it_sends_and_all_if_it_lacks_them() {
    let lab = blog_lab().await;
    let comment = |body| json_write("POST", "/comments.json", &body);
    for write in [
        comment(json!({ "post": 3 })),
        comment(json!({ "post": 3.0 })),
        comment(json!({ "post": "3" })),
        comment(json!({ "post": [3, 4] })),
        form("POST", "/comments.json", "text=hi&post=003"),
    ] {
        assert_eq!(purged_by(&lab, write).await, [PAGE_2, POST_3]);
    }
    for write in [
        comment(json!({})),
        comment(json!({ "post": null })),
        comment(json!({ "post": [3, null] })),
        json_write("POST", "/comments.json?Post[]=1", &json!({ "post": 3 })),
        comment(json!({ "post": { "id": 3 } })),
        form("POST", "/comments.json", "post="),
        json_write("POST", "/comments.json?post=1", &json!({ "post": 3 })),
        request("POST", "/comments.json"),
    ] {
        assert_eq!(purged_by(&lab, write).await, READS);
    }
}

#[tokio::test]
async fn a_batch_lacks_its_ids_if_one_item_does() {
    let lab = blog_lab().await;
    let batch = |body| json_write("POST", "/batch", &body);
    assert_eq!(
        purged_by(&lab, batch(json!([{ "post": 3 }, { "post": 4 }]))).await,
        [PAGE_2, POST_3]
    );
    assert_eq!(purged_by(&lab, batch(json!([{ "post": 3 }, { "slug": "one" }]))).await, READS);
}

#[tokio::test]
async fn a_write_names_ids_by_its_reply_and_all_if_that_cannot_be_trusted() {
    let lab = blog_lab().await;
    let me = json!({ "id": 11 });
    let as_json = |reply: crate::lab::Reply| reply.header("Content-Type", "application/json");
    for reply in [
        json_reply(&me),
        json_reply(&json!({ "id": 11, "bio": "b".repeat(300_000) })).chunked(),
        as_json(ok(gzip(&me.to_string()))).header("Content-Encoding", "gzip"),
    ] {
        lab.origin.on("/me.json", reply);
        assert_eq!(purged_by(&lab, request("PUT", "/me.json")).await, [PAGE_1, POST_1, TEXT]);
    }
    for reply in [
        status(204),
        json_reply(&json!({})),
        ok(me.to_string()),
        json_reply(&json!({ "id": 11, "bio": "b".repeat(2 << 20) })),
        // Last, since its purge is repeated.
        as_json(status(202).body(me.to_string())),
    ] {
        lab.origin.on("/me.json", reply);
        assert_eq!(purged_by(&lab, request("PUT", "/me.json")).await, READS);
    }
}

#[tokio::test]
async fn a_reply_that_is_slow_to_end_goes_out_and_purges_every_id() {
    let lab = blog_lab().await;
    lab.first().get(POST_3).await;
    let gate = Gate::default();
    lab.origin.on("/me.json", json_reply(&json!({ "id": 11 })).wait_at(&gate).body("\n"));
    let write = lab.first().open(request("PUT", "/me.json")).await;
    lab.first().get(POST_3).await.expect_stored();
    gate.open();
    write.finish().await.expect_body("{\"id\":11}\n");
}

#[tokio::test]
async fn an_upload_that_is_read_still_streams_and_arrives_unchanged() {
    let (lab, origin) = before_bare_origin(ROUTES).await;
    let mut client = Wire::to(lab.first().proxy_address()).await;
    let head = "POST /comments.json HTTP/1.1\r\nHost: h\r\nContent-Type: application/json\r\n";
    client.send(format!("{head}Content-Length: 14\r\n\r\n{{ \"post\" ")).await;
    let mut backend = origin.accept().await;
    assert!(backend.expect_head("POST").await.contains("content-length: 14"));
    assert_eq!(backend.read_through("\" ").await, "{ \"post\" ");
    client.send(": 3.0").await;
    assert_eq!(backend.read_through("0").await, ": 3.0");
}
