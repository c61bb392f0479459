//! The Redis Stream through which applications invalidate without HTTP.

use redis::ToRedisArgs;
use serde_json::json;

use crate::lab::{Call, INBOX, Lab, numbered, until};

const APPLIED: &str = r#"herdgate_inbox_events_total{result="applied"}"#;
const MALFORMED: &str = r#"herdgate_inbox_events_total{result="malformed"}"#;

/// Its short heartbeat moves events promptly. An entry's tag is its path without the slash.
async fn lab_with_nodes(count: usize) -> Lab {
    let lab = Lab::builder().nodes(count).config("redis.member_ttl = '1200ms'").start_ready().await;
    lab.origin.on("/*", |call: &Call| numbered(call).header("Cache-Tag", &call.path()[1..]));
    lab
}

async fn add(lab: &Lab, fields: impl ToRedisArgs) {
    let _id: String = lab.redis().query("XADD", (INBOX, "*", fields)).await;
}

async fn until_applied_everywhere(lab: &Lab, events: usize) {
    until("the events to be moved", async || lab.total(APPLIED).await >= events).await;
    // The log is ordered: whoever confirms this has applied what came before.
    lab.first().purge(json!({ "tags": ["barrier"] })).await.expect_status(200);
    assert_eq!(lab.total(APPLIED).await, events);
}

#[tokio::test]
async fn each_kind_of_event_reaches_every_instance_and_is_counted_once() {
    let lab = lab_with_nodes(2).await;
    let urls = ["/a", "/b/1", "/c"];
    let cases: [(&[_], &[_]); _] = [
        (&["url", "/a"], &["/a"]),
        (&["prefix", "/b"], &["/b/1"]),
        (&["tag", "c"], &["/c"]),
        (&["tag", "a", "tag", "c"], &["/a", "/c"]),
        (&["all", "true"], &urls),
    ];
    for ((fields, expected), events) in cases.into_iter().zip(1..) {
        let refetched = lab.refetched_after(&urls, async || {
            add(&lab, fields).await;
            until_applied_everywhere(&lab, events).await;
        });
        assert_eq!(refetched.await, expected, "{fields:?}");
    }

    add(&lab, &["url", "/a", "soft", "true"]).await;
    until_applied_everywhere(&lab, cases.len() + 1).await;
    lab.last().get("/a").await.expect_says("fwd=stale");
    assert_eq!(lab.redis().query::<usize>("XLEN", INBOX).await, 0);
}

#[tokio::test]
async fn a_malformed_event_is_logged_counted_and_passed_over() {
    let lab = lab_with_nodes(2).await;
    let oversized = vec![b'x'; 1 << 20];
    let malformed: [(&str, &[u8]); _] = [
        ("colour", b"blue"),
        ("url", b"not a url"),
        ("tag", b""),
        ("tag", b"\xff\xfe"),
        ("tag", &oversized),
        ("all", b"perhaps"),
        ("soft", b"true"),
    ];
    let refetched = lab.refetched_after(&["/a", "/b"], async || {
        for event in malformed {
            add(&lab, event).await;
        }
        add(&lab, ("tag", "b")).await;
        until_applied_everywhere(&lab, 1).await;
    });

    assert_eq!(refetched.await, ["/b"]);
    assert_eq!(lab.total(MALFORMED).await, malformed.len());
    assert!(lab.nodes.iter().any(|node| node.log().contains("malformed")));
}

#[tokio::test]
async fn events_that_arrive_while_no_instance_runs_are_applied_later() {
    // More than one exchange with Redis moves.
    const BACKLOG: usize = 1000;
    let mut lab = lab_with_nodes(1).await;
    for path in ["/a", "/b"] {
        lab.first().get(path).await.expect_stored();
    }
    lab.nodes[0].kill();
    for event in 0..BACKLOG {
        add(&lab, ("tag", event)).await;
    }
    add(&lab, ("tag", "a")).await;

    lab.nodes[0].restart().await;
    lab.until_ready().await;
    lab.first().until_metric(APPLIED, BACKLOG + 1).await;
    lab.first().get("/a").await.expect_says("fwd=uri-miss");
    lab.first().get("/b").await.expect_hit_in("l2");
}
