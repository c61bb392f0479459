//! Reads that carry a body: `cache_methods` with POST and QUERY, and the odd GET.

use futures_util::future::join_all;

use super::support::alone;
use crate::lab::{Call, Lab, Reply, Request, get, ok, request};

const BY_BODY: &str = "ttl = '60s'\ncache_methods = ['GET', 'HEAD', 'POST', 'QUERY']";
const LONGEST_KEYED: usize = 256 * 1024;

fn echo(call: &Call) -> Reply {
    ok(format!("{} ", call.method)).body(&call.body)
}

fn search(method: &str, body: &str) -> Request {
    request(method, "/search").header("Content-Type", "application/json").body(body)
}

#[tokio::test]
async fn method_body_and_content_type_are_in_the_key_and_such_reads_purge_nothing() {
    let lab = alone(BY_BODY).await;
    lab.origin.on("/search", echo);
    let reads = [
        (get("/search"), "GET "),
        (search("POST", ""), "POST "),
        (search("POST", "soup"), "POST soup"),
        (search("POST", "stew"), "POST stew"),
        (search("QUERY", "soup"), "QUERY soup"),
        (search("POST", "soup").header("Content-Type", "text/plain"), "POST soup"),
    ];
    for outcome in ["stored", "hit"] {
        for (read, body) in &reads {
            lab.first().send(read.clone()).await.expect_body(body).expect_says(outcome);
        }
    }
    lab.origin.expect_calls(reads.len());

    lab.first().send(search("PUT", "salad")).await.expect_says("fwd=method");
    lab.first().send(search("POST", "soup")).await.expect_stored();
}

#[tokio::test]
async fn a_herd_of_equal_posts_costs_one_call() {
    let lab = Lab::builder().nodes(2).catch_all(BY_BODY).start().await;
    let gate = lab.origin.hold("/search", echo);
    let herd = lab.spawn_herd(5, &search("POST", "soup"));
    lab.until_herd_waits(5).await;
    gate.open();
    for response in join_all(herd).await {
        response.expect_body("POST soup");
    }
    lab.origin.expect_calls(1);
}

#[tokio::test]
async fn a_body_too_long_to_key_is_forwarded_whole_and_counts_as_a_write() {
    let lab = alone(BY_BODY).await;
    let node = lab.first();
    lab.origin.on("/search", echo);
    let (fits, too_long) = ("a".repeat(LONGEST_KEYED), "a".repeat(LONGEST_KEYED + 1));
    node.send(search("POST", &fits)).await.expect_stored();
    for long in [
        search("POST", &too_long),
        search("POST", &too_long).header("Transfer-Encoding", "chunked"),
    ] {
        let response = node.send(long).await;
        response.expect_body(format!("POST {too_long}")).expect_not_stored("request-body");
    }
    // It may have been a GraphQL mutation.
    node.send(search("POST", &fits)).await.expect_stored();
}

#[tokio::test]
async fn a_get_with_a_body_goes_to_the_origin_with_it() {
    let lab = alone("ttl = '60s'").await;
    lab.origin.on("/search", echo);
    lab.first().get("/search").await.expect_stored();
    for odd in [search("GET", "soup"), search("GET", "soup").header("Transfer-Encoding", "chunked")]
    {
        lab.first().send(odd).await.expect_body("GET soup").expect_not_stored("request-body");
    }
    lab.first().get("/search").await.expect_body("GET ").expect_hit();
}

#[tokio::test]
async fn other_routes_never_answer_a_post_or_a_query_from_the_store() {
    let lab = alone("ttl = '60s'").await;
    lab.origin.on("/search", echo);
    for method in ["POST", "POST", "QUERY", "QUERY"] {
        lab.first().send(search(method, "soup")).await.expect_says("fwd=method");
    }
    lab.origin.expect_calls(4);
}
