//! An origin that keeps failing is left alone, and asked again by one probe at a time.

use super::support::{calls_to, echo, expect_shed, store_stale, until_logged};
use crate::lab::{ClosedPort, Lab, ok, raw, request, status};

const OPEN: &str = "herdgate_breaker_open";

async fn lab(cooldown: &str, more: &str) -> Lab {
    let breaker = format!("upstreams.origin.breaker = {{ failures = 3, cooldown = '{cooldown}' }}");
    Lab::builder().without_redis().config(&breaker).config(more).start().await
}

#[tokio::test]
async fn an_open_breaker_serves_stale_sheds_the_rest_and_sends_nothing() {
    let lab = lab("10m", "").await;
    let node = lab.first();
    store_stale(&lab, "/warm").await;
    lab.origin.on("/*", status(503));
    node.get("/other").await.expect_status(503);
    for _ in 0..9 {
        node.get("/warm").await.expect_body("stale").expect_says("detail=stale-if-error");
    }
    expect_shed(&node.get("/cold").await, "breaker-open");
    expect_shed(&node.send(request("POST", "/warm")).await, "breaker-open");
    // A write that was never sent purges nothing.
    node.get("/warm").await.expect_body("stale");

    lab.origin.expect_calls(1 + 3);
    assert_eq!(node.metric(OPEN).await, 1);
    assert_eq!(node.metric("herdgate_origin_failures_total").await, 3);
    assert_eq!(node.metric("herdgate_origin_shed_total").await, 10);
    until_logged(node, "the breaker is open", 1).await;
}

#[tokio::test]
async fn service_resumes_by_itself_once_a_probe_succeeds() {
    let lab = lab("200ms", "").await;
    let node = lab.first();
    store_stale(&lab, "/warm").await;
    lab.origin.on("/*", status(502));
    // Three open it, and two probes fail.
    node.get_until("/warm", |got| {
        got.expect_body("stale").says("hit") && calls_to(&lab, "/warm") > 5
    })
    .await;
    assert_eq!(node.metric(OPEN).await, 1);

    lab.origin.on("/*", echo);
    node.get_until("/warm", |got| got.expect_status(200).text() == "/warm").await;
    node.get("/cold").await.expect_stored();
    assert_eq!(node.metric(OPEN).await, 0);
    until_logged(node, "the breaker is open", 1).await;
    until_logged(node, "the breaker is closed", 1).await;
}

#[tokio::test]
async fn refused_connections_and_timeouts_open_it() {
    let closed = ClosedPort::reserve();
    let refused = format!("upstreams.origin.url = 'http://{}'", closed.address());
    for (config, status) in [(refused.as_str(), 502), ("upstreams.origin.timeout = '100ms'", 504)] {
        let lab = lab("10m", config).await;
        lab.origin.hold("/*", ok("late"));
        for _ in 0..3 {
            lab.first().get("/menu").await.expect_problem(status);
        }
        expect_shed(&lab.first().get("/menu").await, "breaker-open");
    }
}

#[tokio::test]
async fn one_endpoints_errors_do_not_open_it() {
    let lab = lab("10m", "").await;
    for (reply, seen) in [(status(500), 500), (raw("not HTTP\r\n\r\n"), 502)] {
        lab.origin.on("/buggy", reply);
        for _ in 0..5 {
            lab.first().get("/buggy").await.expect_status(seen);
        }
    }
    lab.origin.expect_calls(10);
}

#[tokio::test]
async fn a_failing_endpoint_opens_it_for_that_endpoint_alone() {
    for (failing, shown) in
        [("/v1/search?q=#", "GET /v1/search"), ("/v1/users/#/feed", "GET /v1/users/*/feed")]
    {
        let lab = lab("10m", "routes = [{ path = '/{*rest}' }]").await;
        let (node, path) = (lab.first(), |word| failing.replace('#', word));
        lab.origin.on("/*", status(503));
        for word in ["ann", "ben", "cat"] {
            node.get(&path(word)).await.expect_status(503);
        }
        lab.origin.on("/*", echo);
        node.get("/v1/users/ann").await.expect_stored();
        node.send(request("PUT", &path("ann"))).await.expect_status(200);
        expect_shed(&node.get(&path("dan")).await, "breaker-open");
        assert_eq!(node.status().await["upstreams"][0]["breaker_open_for"], shown);
    }
}

#[tokio::test]
async fn an_instance_with_an_open_breaker_still_serves_what_others_fetch() {
    let mut lab = Lab::with_nodes(1).await;
    let closed = ClosedPort::reserve();
    let breaker = "breaker = { failures = 1, cooldown = '10m' }";
    lab.add_node(&format!("[upstreams.origin]\nurl = 'http://{}'\n{breaker}", closed.address()))
        .await;
    lab.origin.on("/*", echo);
    lab.last().get("/menu").await.expect_problem(502);
    expect_shed(&lab.last().get("/menu").await, "breaker-open");
    lab.first().get("/menu").await.expect_stored();
    lab.last().get("/menu").await.expect_hit_in("l2");
}

#[tokio::test]
async fn long_polls_that_time_out_do_not_open_it_for_quick_reads() {
    let routes = "routes = [{ path = '/polls/{id}', cache = false }, { path = '/{*rest}' }]";
    let config = format!("upstreams.origin.timeout = '4s'\n{routes}");
    // On an uncached route, set apart by the query, or with an answer to another request meanwhile.
    let cases = [
        ("/polls/#", "/polls/quick", None),
        ("/jobs/#?wait=30", "/jobs/quick?wait=0", None),
        ("/jobs/#", "/jobs/quick", Some("/other")),
    ];
    let run = async |(poll, quick, meanwhile): (&str, &str, Option<&str>)| {
        let lab = lab("10m", &config).await;
        let gate = lab.origin.hold("/*", ok("late"));
        let polls = ["1", "2", "3"].map(|id| lab.first().spawn_get(&poll.replace('#', id)));
        gate.reached_by(3).await;
        lab.origin.on("/*", ok("soup"));
        if let Some(path) = meanwhile {
            lab.first().get(path).await.expect_body("soup");
        }
        for poll in polls {
            poll.await.expect_problem(504);
        }
        lab.first().get(quick).await.expect_body("soup");
    };
    futures_util::future::join_all(cases.map(&run)).await;
}
