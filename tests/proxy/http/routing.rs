//! Which route and which upstream a request gets.

use crate::lab::{Lab, Origin, get, ok};

#[tokio::test]
async fn a_matching_host_wins_and_then_the_most_specific_path() {
    // Each route is recognised by its lifetime. The most general comes first: order must not matter.
    let config = "
        defaults.jitter = 0.0
        routes = [
            { path = '/albums/{*rest}', ttl = '100s' },
            { path = '/albums/{id}', ttl = '200s' },
            { path = ['/albums/new', '/charts'], ttl = '300s' },
            { path = '/albums/{*rest}', host = 'beta.test', ttl = '400s' },
        ]";
    let lab = Lab::builder().without_redis().config(config).start().await;
    lab.origin.on("/*", ok("soup"));
    for (host, path, lifetime) in [
        ("api.test", "/albums/7/tracks", 100),
        ("api.test", "/albums/", 100),
        ("api.test", "/albums/7", 200),
        ("api.test", "/albums/new", 300),
        ("api.test", "/charts", 300),
        ("beta.test", "/albums/new", 400),
        ("beta.test", "/charts", 300),
    ] {
        let request = get(path).header("Host", host);
        lab.nodes[0].send(request.clone()).await.expect_stored();
        lab.nodes[0].send(request).await.expect_lifetime(lifetime);
    }
}

#[tokio::test]
async fn a_request_that_matches_no_route_does_not_get_the_default_ttl() {
    let config = "
        defaults.ttl = '60s'
        routes = [{ path = '/menu' }]";
    let lab = Lab::builder().without_redis().config(config).start().await;
    lab.origin.on("/*", ok("soup"));
    lab.nodes[0].get("/menu").await.expect_stored();
    lab.nodes[0].get("/other").await.expect_body("soup").expect_not_stored("no-freshness");
}

#[tokio::test]
async fn routes_choose_their_upstream_and_without_a_default_the_rest_get_404() {
    let bar = Origin::start();
    let config = format!(
        "upstreams.bar.url = '{}/v2'
        routes = [{{ path = '/food', upstream = 'origin' }}, {{ path = '/drink', upstream = 'bar' }}]",
        bar.url()
    );
    let lab = Lab::builder().without_redis().config(&config).start().await;
    lab.origin.on("/food", ok("soup"));
    bar.on("/v2/drink", ok("tea"));

    lab.nodes[0].get("/food").await.expect_body("soup");
    lab.nodes[0].get("/drink").await.expect_body("tea");
    lab.nodes[0].get("/other").await.expect_problem(404);
}

#[tokio::test]
async fn a_route_with_caching_off_always_asks_the_origin() {
    let lab = Lab::builder().without_redis().catch_all("cache = false").start().await;
    lab.origin.on("/menu", ok("soup").max_age(60));
    for _ in 0..2 {
        lab.nodes[0].get("/menu").await.expect_says("fwd=bypass").expect_not_stored("cache-off");
    }
    lab.origin.expect_calls(2);
}
