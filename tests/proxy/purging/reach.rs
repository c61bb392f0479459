//! Which entries a purge covers, and what becomes of them.

use serde_json::{Value, json};

use crate::lab::{Call, Lab, get, numbered, ok, on_each_backend, status};

async fn expect_reach(urls: &[&str], cases: &[(Value, &[&str])]) {
    on_each_backend("", async |lab| {
        for (order, expected) in cases {
            assert_eq!(lab.purged_by(urls, order).await, *expected, "{order}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_url_covers_every_query_and_host_that_it_leaves_out() {
    let urls = ["/a", "/a?x=1&y=2", "/a?x=2", "other.test:8080/a", "/a/", "/a/b", "/ab"];
    let cases: [(_, &[_]); _] = [
        (json!({ "urls": ["/a"] }), &["/a", "/a?x=1&y=2", "/a?x=2", "other.test:8080/a"]),
        (json!({ "urls": ["/a?y=2&x=1"] }), &["/a?x=1&y=2"]),
        (json!({ "urls": ["http://api.test/a"] }), &["/a", "/a?x=1&y=2", "/a?x=2"]),
        (json!({ "urls": ["https://OTHER.test:8443/a"] }), &["other.test:8080/a"]),
        (json!({ "urls": ["/x/../%61b", "/a/"] }), &["/a/", "/ab"]),
        (json!({ "urls": ["/a%2A", "/never-stored"] }), &[]),
    ];
    expect_reach(&urls, &cases).await;
}

#[tokio::test]
async fn a_prefix_ends_at_a_path_segment() {
    let urls = ["/albums", "/albums/1", "/albums/1/art?w=9", "other.test/albums/1", "/albums2"];
    let cases: [(_, &[_]); _] = [
        (json!({ "prefixes": ["/albums"] }), &urls[..4]),
        (json!({ "prefixes": ["/albums/"] }), &urls[1..4]),
        (json!({ "prefixes": ["http://other.test/albums"] }), &["other.test/albums/1"]),
        (json!({ "prefixes": ["/alb"] }), &[]),
        (json!({ "prefixes": ["/"] }), &urls),
    ];
    expect_reach(&urls, &cases).await;
}

#[tokio::test]
async fn kinds_combine_and_all_covers_everything() {
    let urls = ["/a", "/b/1", "other.test/c"];
    let cases: [(_, &[_]); _] = [
        (json!({ "urls": ["/a"], "prefixes": ["/b"], "tags": ["t"], "all": false }), &urls[..2]),
        (json!({ "all": true }), &urls),
        (json!({ "all": true, "soft": true }), &urls),
        (json!({ "prefixes": ["/b"], "soft": true }), &["/b/1"]),
    ];
    expect_reach(&urls, &cases).await;
}

#[tokio::test]
async fn a_purge_covers_every_variant() {
    on_each_backend("", async |lab| {
        let reads = ["en", "fr"].map(|language| get("/menu").header("Accept-Language", language));
        for body in ["old", "new"] {
            lab.origin.on("/menu", ok(body).max_age(600).header("Vary", "Accept-Language"));
            for read in &reads {
                lab.first().send(read.clone()).await.expect_body(body).expect_stored();
            }
            lab.last().purge(json!({ "urls": ["/menu"] })).await.expect_status(200);
        }
    })
    .await;
}

#[tokio::test]
async fn a_hard_purge_makes_a_miss_and_a_soft_one_a_stale_entry() {
    on_each_backend("", async |lab| {
        lab.first().get("/menu").await.expect_stored();
        for (soft, why) in [(false, "fwd=uri-miss"), (true, "fwd=stale")] {
            lab.last().purge(json!({ "urls": ["/menu"], "soft": soft })).await.expect_status(200);
            let refetched = lab.first().get("/menu").await;
            refetched.expect_says(why).expect_stored();
            lab.last().get("/menu").await.expect_body(refetched.text()).expect_hit();
        }
        lab.origin.expect_calls(3);
    })
    .await;
}

#[tokio::test]
async fn a_purged_entry_is_neither_revalidated_nor_served_stale() {
    on_each_backend("", async |lab| {
        let lenient = "max-age=600, stale-while-revalidate=600, stale-if-error=600";
        lab.origin.on("/menu", ok("old").cache_control(lenient).header("ETag", "\"1\""));
        lab.expect_everywhere("/menu", "old").await;
        lab.origin.on("/menu", status(503));
        // A later soft purge must not soften the hard one.
        for soft in [false, true] {
            lab.last().purge(json!({ "urls": ["/menu"], "soft": soft })).await.expect_status(200);
        }

        for node in &lab.nodes {
            node.get("/menu").await.expect_status(503);
            assert_eq!(lab.origin.last_call().header("If-None-Match"), None);
        }
    })
    .await;
}

#[tokio::test]
async fn an_instance_that_starts_later_takes_from_l2_only_what_was_not_purged() {
    let mut lab = Lab::builder().start_ready().await;
    lab.origin.on("/*", |call: &Call| numbered(call).header("Cache-Tag", &call.path()[1..]));
    let purged = ["/by-url", "/by/prefix", "/by-tag"];
    for path in purged.iter().chain(&["/kept"]) {
        lab.first().get(path).await.expect_stored();
    }
    let order = json!({ "urls": ["/by-url"], "prefixes": ["/by"], "tags": ["by-tag"] });
    lab.first().purge(order).await.expect_confirmed_by(1);
    lab.nodes[0].kill();
    lab.add_node("").await;

    for path in purged {
        lab.last().get(path).await.expect_says("fwd=uri-miss").expect_stored();
    }
    lab.last().get("/kept").await.expect_hit_in("l2");
}

#[tokio::test]
async fn a_url_names_the_host_that_the_client_used_at_a_trusted_proxy() {
    on_each_backend("server.trusted_proxies = ['127.0.0.1']", async |lab| {
        let read = get("/menu").header("X-Forwarded-Host", "Public.test:443");
        lab.first().send(read.clone()).await.expect_body("1");
        lab.last().purge(json!({ "urls": ["https://public.test/menu"] })).await.expect_status(200);
        lab.first().send(read).await.expect_body("2");
    })
    .await;
}
