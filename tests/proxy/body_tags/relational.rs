//! Reads and writes race on three instances, before posts that embed their authors and are listed by
//! topic. No read may be older than a write that was confirmed before it began.
//!
//! `HERDGATE_TEST_SEED` gives other operations.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{json_reply, json_write};
use crate::lab::{Call, Lab, Reply, Request, setting, until};

const ROUTES: &str = r#"
    [defaults]
    ttl = "1h"

    [[routes]]
    path = "/posts"
    tags = ["posts", "post:{reply[*].id}", "user:{reply[*].author.id}"]

    [[routes]]
    path = "/posts/{id}.json"
    tags = ["post:{id}", "user:{reply.author.id}"]
    invalidates = { PATCH = ["post:{id}", "posts"], "PATCH title, author" = ["post:{id}"] }

    [[routes]]
    path = "/comments"
    invalidates = ["post:{sent.post}"]

    [[routes]]
    path = "/rename/{name}"
    invalidates = ["user:{reply.id}"]
"#;

const POSTS: usize = 12;
const USERS: usize = 6;
const TOPICS: usize = 4;
const CLIENTS: u64 = 6;
const STEPS: usize = 350;

#[derive(Clone)]
struct Tables {
    posts: Vec<Value>,
    names: Vec<Value>,
}

/// Every state that the tables have had. A write's reply says which one it has made.
type States = Arc<Mutex<Vec<Tables>>>;

impl Tables {
    fn new() -> Self {
        let post =
            |id| json!({ "id": id, "author": id % USERS, "topic": id % TOPICS, "comments": 0 });
        Self { posts: (0..POSTS).map(post).collect(), names: vec![json!("anon"); USERS] }
    }

    fn read(&self, target: &str) -> Value {
        let with_author = |post: &Value| {
            let id = post["author"].as_u64().unwrap() as usize;
            let mut joined = post.clone();
            joined["author"] = json!({ "id": id, "name": self.names[id] });
            joined
        };
        let number = number_in(target);
        if target.contains("topic") {
            self.posts.iter().filter(|post| post["topic"] == number).map(with_author).collect()
        } else {
            with_author(&self.posts[number])
        }
    }

    fn write(&mut self, target: &str, sent: &Value) {
        if target == "/comments" {
            let comments = &mut self.posts[number_in(&sent["post"].to_string())]["comments"];
            *comments = json!(comments.as_u64().unwrap() + 1);
        } else if target.starts_with("/rename") {
            self.names[number_in(target)] = sent["name"].clone();
        } else {
            for (field, value) in sent.as_object().unwrap() {
                self.posts[number_in(target)][field] = value.clone();
            }
        }
    }
}

fn number_in(text: &str) -> usize {
    text.replace(|letter: char| !letter.is_ascii_digit(), "").parse().unwrap()
}

fn answer(states: &States, call: &Call) -> Reply {
    let mut states = states.lock();
    let mut tables = states.last().unwrap().clone();
    if call.method == "GET" {
        // The reply is old by the time that it is sent, so purges come during fetches.
        let delay = Duration::from_millis(call.number as u64 % 3 * 5);
        return json_reply(&tables.read(&call.target)).delayed(delay);
    }
    tables.write(&call.target, &serde_json::from_slice(&call.body).unwrap());
    states.push(tables);
    let id = call.target.starts_with("/rename").then(|| number_in(&call.target));
    json_reply(&json!({ "id": id, "state": states.len() - 1 }))
}

fn any_write(rng: &mut Rng) -> Request {
    let (post, user, text) = (rng.usize(..POSTS), rng.usize(..USERS), rng.u32(..));
    let patch = |body| json_write("PATCH", &format!("/posts/{post}.json"), &body);
    match rng.u8(..5) {
        0 => patch(json!({ "title": text })),
        1 => patch(json!({ "author": user })),
        2 => patch(json!({ "title": text, "topic": rng.usize(..TOPICS) })),
        3 => json_write("POST", "/comments", &json!({ "post": post.to_string() })),
        _ => json_write("PUT", &format!("/rename/user{user}"), &json!({ "name": text })),
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_read_is_old_while_reads_and_writes_race() {
    let seed = setting("HERDGATE_TEST_SEED").unwrap_or(1);
    let lab = Lab::builder().nodes(3).config(ROUTES).start_ready().await;
    let states: States = Arc::new(Mutex::new(vec![Tables::new()]));
    let served = states.clone();
    lab.origin.on("/*", move |call: &Call| answer(&served, call));
    let confirmed = Mutex::new(Vec::new());
    let hits = AtomicUsize::new(0);

    let client = async |number| {
        let mut rng = Rng::with_seed(seed * CLIENTS + number);
        for _ in 0..STEPS {
            let node = &lab.nodes[rng.usize(..3)];
            if rng.u8(..10) == 0 {
                let response = node.send(any_write(&mut rng)).await;
                if response.says("detail=purge-unconfirmed") {
                    let purge_all =
                        async || node.purge(json!({ "all": true })).await.status() == 200;
                    until("a purge to be confirmed in its place", purge_all).await;
                }
                confirmed.lock().push(response.json()["state"].as_u64().unwrap() as usize);
                continue;
            }
            let target = if rng.bool() {
                format!("/posts?topic={}", rng.usize(..TOPICS))
            } else {
                format!("/posts/{}.json", rng.usize(..POSTS))
            };
            // The last state up to which every write is confirmed.
            let oldest = (0..).find(|state| !confirmed.lock().contains(&(state + 1))).unwrap();
            let response = node.get(&target).await;
            hits.fetch_add(response.says("hit").into(), Ordering::Relaxed);
            let is_new =
                states.lock()[oldest..].iter().any(|state| state.read(&target) == response.json());
            assert!(
                is_new || response.says("detail=degraded"),
                "seed {seed}, {target}: {response}"
            );
        }
    };
    join_all((0..CLIENTS).map(&client)).await;
    assert!(
        confirmed.lock().len() > 100 && hits.into_inner() > 600,
        "the run has shown too little"
    );
}
