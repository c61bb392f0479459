//! What a write through the proxy purges.

use std::time::Duration;

use serde_json::json;

use crate::lab::{
    Call, Lab, Reply, Request, get, numbered, ok, on_each_backend, request, reset, status,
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
async fn a_write_purges_unless_it_is_known_to_have_failed() {
    on_each_backend("", async |lab| {
        let purging = [200, 201, 204, 303, 502, 504];
        for code in purging.into_iter().chain([400, 401, 404, 409, 500, 503]) {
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
