//! What a write through the proxy purges.

use std::time::Duration;

use serde_json::json;

use crate::lab::{
    Call, Gate, Lab, Reply, Request, Wire, get, numbered, ok, on_each_backend, raw, request, reset,
    status, until,
};

/// The origin answers writes with `reply`, and reads with a new body each time.
fn answer_writes(lab: &Lab, reply: Reply) {
    let script =
        move |call: &Call| if call.method == "GET" { numbered(call) } else { reply.clone() };
    lab.origin.on("/*", script);
}

async fn purged_by_write<'a>(lab: &Lab, urls: &[&'a str], write: Request) -> Vec<&'a str> {
    lab.refetched_after(urls, async || {
        let response = lab.last().send(write).await;
        assert!(
            response.says("fwd=method") && !response.says("detail=purge-unconfirmed"),
            "{response}"
        );
    })
    .await
}

#[tokio::test]
async fn each_write_reaches_the_origin_once_and_purges_its_path() {
    on_each_backend("", async |lab| {
        let urls = ["/x", "/x?page=2", "other.test/x", "/x/y", "/"];
        for method in ["POST", "PUT", "PATCH", "DELETE"] {
            let refetched = lab.refetched_after(&urls, async || {
                lab.last().send(request(method, "/x?force=1")).await.expect_confirmed_write();
            });
            assert_eq!(refetched.await, urls[..3], "{method}");
            assert_eq!(lab.origin.calls().iter().filter(|call| call.method == method).count(), 1);
        }
        assert_eq!(purged_by_write(lab, &urls, request("OPTIONS", "/x")).await, [""; 0]);
    })
    .await;
}

#[tokio::test]
async fn a_write_purges_the_origins_own_lifetime_unless_it_was_refused_or_has_failed() {
    on_each_backend("", async |lab| {
        let purging = [200, 201, 204, 303, 400, 404, 409, 502, 504];
        for code in purging.into_iter().chain([401, 403, 405, 429, 500, 503]) {
            answer_writes(lab, status(code));
            let purged = purged_by_write(lab, &["/x"], request("PUT", "/x")).await;
            assert_eq!(!purged.is_empty(), purging.contains(&code), "{code}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_write_whose_outcome_is_unknown_purges() {
    on_each_backend("upstreams.origin.timeout = '1s'", async |lab| {
        let never = Duration::from_secs(3600);
        for (reply, code) in [(reset(), 502), (status(204).delayed(never), 504)] {
            answer_writes(lab, reply);
            let refetched = lab.refetched_after(&["/x"], async || {
                lab.last().send(request("PUT", "/x")).await.expect_problem(code);
            });
            assert_eq!(refetched.await, ["/x"], "{code}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_write_purges_the_locations_and_groups_that_its_reply_names() {
    on_each_backend("", async |lab| {
        let urls = ["/albums/1", "/albums/2", "/charts"];
        let cases: [(_, _, &[_]); _] = [
            ("Location", "/albums/1", &["/albums/1"]),
            ("Location", "2", &["/albums/2"]),
            ("Location", "http://api.test/albums/2", &["/albums/2"]),
            ("Location", "http://other.test/albums/2", &[]),
            ("Content-Location", "/albums/1", &["/albums/1"]),
            ("Content-Location", "//other.test/albums/1", &[]),
            ("Cache-Group-Invalidation", r#""other", "lists""#, &["/charts"]),
        ];
        for (name, value, expected) in cases {
            answer_writes(lab, status(201).header(name, value));
            lab.origin
                .on("/charts", |call: &Call| numbered(call).header("Cache-Groups", "\"lists\""));
            let purged = purged_by_write(lab, &urls, request("POST", "/albums/new")).await;
            assert_eq!(purged, expected, "{name}: {value}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_read_cannot_invalidate_groups() {
    on_each_backend("", async |lab| {
        lab.origin.on("/charts", |call: &Call| numbered(call).header("Cache-Groups", "\"lists\""));
        lab.origin.on("/read", status(200).header("Cache-Group-Invalidation", "\"lists\""));
        let refetched = lab.refetched_after(&["/charts"], async || {
            lab.last().send(get("/read")).await.expect_status(200);
            // Any purge that the read had caused would be applied before this one.
            lab.last().purge(json!({ "tags": ["other"] })).await.expect_status(200);
        });
        assert_eq!(refetched.await, [""; 0]);
    })
    .await;
}

#[tokio::test]
async fn the_route_decides_what_a_write_purges() {
    let routes = "routes = [
        { path = '/albums/{id}', invalidates = ['album:{id}', 'lists'] },
        { path = '/pages/{id}', tags = ['album:{id}'] },
        { path = '/charts', tags = ['lists'] },
        { path = '/search', invalidate_on_write = false },
        { path = '/profile', host = 'api.test' },
    ]";
    on_each_backend(routes, async |lab| {
        let urls = [
            "/albums/1",
            "/pages/1",
            "/charts",
            "/pages/2",
            "/search",
            "/profile",
            "other.test/profile",
        ];
        let cases: [(_, &[_]); _] =
            [("/albums/1", &urls[..3]), ("/search", &[]), ("/profile", &["/profile"])];
        for (path, expected) in cases {
            assert_eq!(
                purged_by_write(lab, &urls, request("POST", path)).await,
                expected,
                "{path}"
            );
        }
    })
    .await;
}

#[tokio::test]
async fn a_client_that_leaves_in_mid_write_does_not_skip_the_purge() {
    on_each_backend("", async |lab| {
        lab.warm_then_change("/menu", "old", "new").await;
        let gate = lab.origin.hold("/menu", ok("new").max_age(600));
        let writer = lab.last().spawn(request("PUT", "/menu").body("new"));
        gate.reached().await;
        writer.disconnect().await;
        // A round trip, in which the node sees the disconnect.
        lab.last().get("/menu").await.expect_body("old");
        gate.open();

        lab.last().until_metric(r#"herdgate_purges_total{result="confirmed"}"#, 1).await;
        lab.expect_everywhere("/menu", "new").await;
    })
    .await;
}

/// Begins a write whose reply ends when the gate opens, and stores the old data meanwhile.
async fn during_a_streamed_write(reply: impl Fn(&Gate) -> Reply) -> (Lab, Wire, Gate) {
    let (lab, gate) = (Lab::with_nodes(2).await, Gate::default());
    answer_writes(&lab, reply(&gate));
    let mut client = Wire::to(lab.first().proxy_address()).await;
    client.send("PUT /x HTTP/1.1\r\nHost: api.test\r\nContent-Length: 0\r\n\r\n").await;
    client.expect_head("HTTP/1.1 200").await;
    lab.last().get("/x").await.expect_stored();
    (lab, client, gate)
}

#[tokio::test]
async fn a_write_that_streams_its_reply_purges_again_before_the_end() {
    let with_length = |gate: &Gate| ok("saving").wait_at(gate).body(" done");
    let chunked = |gate: &Gate| with_length(gate).chunked();
    for (reply, end) in [(&with_length as &dyn Fn(&Gate) -> Reply, "done"), (&chunked, "0\r\n\r\n")]
    {
        let (lab, mut client, gate) = during_a_streamed_write(reply).await;
        gate.open();
        client.read_through(end).await;
        lab.last().get("/x").await.expect_stored();
    }
}

#[tokio::test]
async fn if_its_client_leaves_it_still_waits_for_the_end() {
    let (lab, client, gate) = during_a_streamed_write(|gate| ok("").drip_until(gate)).await;
    let tasks = async || lab.first().metric("herdgate_tasks").await;
    let with_client = tasks().await;
    drop(client);
    until("the client to be missed", async || tasks().await + 2 <= with_client).await;
    lab.last().get("/x").await.expect_says("hit");
    gate.open();
    until("the second purge", async || lab.last().get("/x").await.says("stored")).await;
}

#[tokio::test]
async fn writes_whose_clients_have_left_take_at_most_half_of_the_slots() {
    let lab = Lab::builder().config("upstreams.origin.max_concurrent = 2").start_ready().await;
    let gate = Gate::default();
    answer_writes(&lab, ok("").drip_until(&gate));
    for _ in 0..3 {
        let mut client = Wire::to(lab.first().proxy_address()).await;
        client.send("PUT /x HTTP/1.1\r\nHost: api.test\r\nContent-Length: 0\r\n\r\n").await;
        client.expect_head("HTTP/1.1 200").await;
    }
    lab.first().get("/other").await.expect_stored();
}

#[tokio::test]
async fn a_post_that_overrides_its_method_counts_as_both() {
    let routes = "defaults.ttl = '1m'
        routes = [
            { path = '/x', cache_methods = ['GET', 'POST'], invalidates.DELETE = ['list'] },
            { path = '/list', tags = ['list'] },
        ]";
    let lab = Lab::builder().config(routes).start_ready().await;
    answer_writes(&lab, ok("done"));
    let post = |name, method| request("POST", "/x").header(name, method);
    for (write, purged) in [
        (post("X-HTTP-Method-Override", "PATCH"), &["/x"][..]),
        (post("X-HTTP-Method-Override", "PATCH"), &["/x"]),
        (post("X-Method-Override", "delete"), &["/x", "/list"]),
    ] {
        assert_eq!(purged_by_write(&lab, &["/x", "/list"], write).await, purged);
    }
    lab.first().send(post("X-HTTP-Method", "GET")).await.expect_stored();
}

#[tokio::test]
async fn its_reply_keeps_its_trailers() {
    let lab = Lab::with_nodes(1).await;
    let head = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: sum\r\n\r\n";
    answer_writes(&lab, raw(format!("{head}1\r\na\r\n0\r\nsum: 97\r\n\r\n")));
    let write = "PUT /x HTTP/1.1\r\nHost: h\r\nTE: trailers\r\nConnection: close\r\n\r\n";
    assert!(lab.first().send_raw(write).await.ends_with("0\r\nsum: 97\r\n\r\n"));
}
