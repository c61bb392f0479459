//! Hosts, sockets, timeouts and key settings that fit a route to its origin.

use serde_json::json;

use crate::lab::{Call, Lab, admin_post, get, numbered, ok, request, status};

#[tokio::test]
async fn an_exact_host_beats_the_longest_wildcard_which_beats_any_host() {
    let route = |host: &str, name: &str| {
        format!("[[routes]]\npath = '/a'\n{host}\nresponse_headers.set.X-Route = '{name}'\n")
    };
    let routes = route("host = ['One.test', '*.wide.test']", "list")
        + &route("host = '*.deep.wide.test'", "deep")
        + &route("host = 'own.deep.wide.test'", "own")
        + &route("", "any");
    let lab = Lab::builder().without_redis().config(&routes).start().await;
    lab.origin.on("/*", numbered);
    let on = |host| get("/a").header("Host", host);
    for (host, expected) in [
        ("one.test:81", "list"),
        ("a.b.wide.test", "list"),
        ("a.deep.wide.test", "deep"),
        ("own.deep.wide.test", "own"),
        ("wide.test", "any"),
        ("notwide.test", "any"),
    ] {
        lab.first().send(on(host)).await.expect_stored().expect_header("X-Route", expected);
    }
    lab.first().send(request("PUT", "/a").header("Host", "one.test")).await;
    lab.first().send(on("a.b.wide.test")).await.expect_stored();
}

#[tokio::test]
async fn a_route_that_ignores_case_does_so_in_matching_keys_tags_and_purges() {
    let routes = "routes = [
        { path = '/orgs/{name}', key.ignore_case = true, invalidates = ['org:{name}'] },
        { path = '/Teams/{name}', key.ignore_case = true, tags = ['org:{name}'] },
        { path = '/files/{name}' },
    ]";
    let lab = Lab::builder().nodes(2).config(routes).start_ready().await;
    lab.origin.on("/*", numbered);
    lab.first().get("/ORGS/ACME").await.expect_stored();
    lab.first().get("/orgs/acme").await.expect_hit();

    let urls = ["/ORGS/ACME", "/teams/AcMe", "/files/A", "/files/a"];
    let write = async || _ = lab.last().send(request("PUT", "/Orgs/Acme")).await;
    assert_eq!(lab.refetched_after(&urls, write).await, urls[..2]);
    assert_eq!(lab.purged_by(&urls, &json!({ "prefixes": ["/oRgs/"] })).await, urls[..1]);
    assert_eq!(lab.purged_by(&urls, &json!({ "tags": ["org:ACME"] })).await, urls[1..2]);
    assert_eq!(lab.purged_by(&urls, &json!({ "urls": ["/files/A"] })).await, urls[2..3]);
}

#[tokio::test]
async fn a_new_key_version_finds_no_old_entry_even_on_a_route_with_key_settings_of_its_own() {
    let lab =
        Lab::builder().config("defaults.key.version = 1").catch_all("key.ignore_query = ['x']");
    let lab = lab.start().await;
    lab.origin.on("/*", numbered);
    lab.first().get("/a").await.expect_stored();
    lab.first().reload("defaults.key.version = 'two'").await.expect_status(200);
    lab.first().get("/a").await.expect_stored();
    lab.first().get("/a?x=1").await.expect_hit();
}

#[tokio::test]
async fn a_routes_timeout_replaces_the_upstreams() {
    let lab = Lab::builder().without_redis().catch_all("timeout = '50ms'").start().await;
    let _never_opened = lab.origin.hold("/*", ok("late"));
    lab.first().get("/a").await.expect_problem(504);
    lab.first().send(request("POST", "/a")).await.expect_problem(504);
}

#[tokio::test]
async fn an_origin_may_listen_on_a_unix_socket() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.sock");
    let listener = tokio::net::UnixListener::bind(&path).unwrap();
    let app = axum::Router::new().fallback(async |uri: http::Uri| uri.to_string());
    let serving = tokio::spawn(axum::serve(listener, app).into_future());
    let url = format!("upstreams.origin.url = 'unix:{}'", path.display());
    let lab = Lab::builder().without_redis().config(&url).catch_all("ttl = '1m'").start().await;
    lab.first().get("/a?b").await.expect_stored().expect_body("/a?b");
    lab.first().get("/a?b").await.expect_hit();
    serving.abort();
}

#[tokio::test]
async fn explain_names_a_dropped_token_a_missing_route_and_the_parts_that_bypass() {
    let routes = "routes = [
        { path = '/public', scope = 'public', ttl = '1m' },
        { path = '/page', compose.menu.path = '/menu' },
    ]";
    let lab = Lab::builder().without_redis().config(routes).start().await;
    lab.origin.on("/public", |_: &Call| status(401));
    for (url, fetch, clue) in [
        ("/public", true, "drops `authorization`"),
        ("/elsewhere", false, "No route matches"),
        ("/page", false, "not cached: `menu`"),
    ] {
        let question =
            json!({ "url": url, "headers": ["Authorization: Bearer a"], "fetch": fetch });
        let answer = lab.first().admin(admin_post("/explain", &question)).await.json();
        assert!(answer["summary"].as_str().unwrap().contains(clue), "{answer}");
    }
}
