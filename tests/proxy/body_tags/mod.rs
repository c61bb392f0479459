//! Tags from the ids in JSON, and rules that go by a write's fields.

mod commands;
mod relational;
mod replies;
mod writes;

use serde_json::{Value, json};

use crate::lab::{Call, Lab, Reply, Request, get, ok, request};

const ROUTES: &str = r#"
    [defaults]
    ttl = "1h"

    [[routes]]
    path = "/posts.json"
    tags = ["posts", "post:{reply[*].id}", "user:{reply..author.id}"]

    [[routes]]
    path = "/posts/{id}.json"
    tags = ["post:{id}", "user:{reply.author.id}"]
    invalidates = { PATCH = ["post:{id}", "posts"], "patch title, meta.note" = ["post:{id}"] }

    [[routes]]
    path = "/comments.json"
    invalidates = ["post:{sent.post}"]

    [[routes]]
    path = "/batch"
    invalidates = ["post:{sent[*].post}"]

    [[routes]]
    path = "/me.json"
    invalidates = ["user:{reply.id}"]
"#;

const PAGE_1: &str = "/posts.json?page=1";
const PAGE_2: &str = "/posts.json?page=2";
const POST_1: &str = "/posts/1.json";
const POST_3: &str = "/posts/3.json";
/// Its reply is not JSON.
const TEXT: &str = "/posts/9.json";
const READS: [&str; 5] = [PAGE_1, PAGE_2, POST_1, POST_3, TEXT];

fn json_reply(body: &Value) -> Reply {
    ok(body.to_string()).header("Content-Type", "application/json")
}

fn json_write(method: &str, target: &str, body: &Value) -> Request {
    request(method, target).header("Content-Type", "application/json").body(body.to_string())
}

/// Post N is by user 10 + N.
fn post(id: u32) -> Value {
    json!({ "id": id, "author": { "id": 10 + id } })
}

fn blog(call: &Call) -> Reply {
    match (call.method.as_str(), call.target.as_str()) {
        ("GET", PAGE_1) => json_reply(&json!([post(1), post(2)])),
        ("GET", PAGE_2) => json_reply(&json!([post(3)])),
        ("GET", POST_1) => json_reply(&post(1)),
        ("GET", POST_3) => json_reply(&post(3)),
        ("GET", _) => ok("no ids can be read from this"),
        _ => json_reply(&json!({ "id": 11 })),
    }
}

async fn blog_lab() -> Lab {
    let lab = Lab::builder().nodes(2).config(ROUTES).start_ready().await;
    lab.origin.on("/*", blog);
    lab
}

/// The reads that miss after a write through the first node. The last node has them from L2.
async fn purged_by(lab: &Lab, write: Request) -> Vec<&'static str> {
    for target in READS {
        lab.first().get(target).await;
        lab.last().get(target).await.expect_hit();
    }
    lab.first().send(write).await;
    let mut purged = Vec::new();
    for target in READS {
        if !lab.last().send(get(target)).await.says("hit") {
            purged.push(target);
        }
    }
    purged
}
