//! `Location`, `Content-Location` and `Link` lead back through the proxy.

use crate::lab::{Lab, get, numbered, ok, request, status};

/// The origin's base path is `/v2`, and clients reach it under `/shop`.
async fn mapped_lab(upstream: &str) -> Lab {
    let mut lab = Lab::builder().nodes(0).start().await;
    let config = format!(
        "server.trusted_proxies = ['127.0.0.1']
         upstreams.origin = {{ url = '{}/v2', {upstream} }}
         routes = [{{ path = '/shop/albums/{{*rest}}', strip_prefix = '/shop' }}]",
        lab.origin.url()
    );
    lab.add_node(&config).await;
    lab.until_ready().await;
    lab
}

#[tokio::test]
async fn each_kind_of_reference_is_mapped_and_others_are_left() {
    for upstream in ["preserve_host = true", "preserve_host = false"] {
        let lab = mapped_lab(upstream).await;
        let own = lab.origin.url();
        for (sent, expected) in [
            ("/v2/albums/7?a=/v2#b", "/shop/albums/7?a=/v2#b"),
            (&format!("{own}/v2/albums/7"), "http://api.test/shop/albums/7"),
            (&format!("{}/v2/albums/", &own[5..]), "http://api.test/shop/albums/"),
            ("https://API.test/v2/albums/7", "https://API.test/shop/albums/7"),
            ("/shop/albums/7", "/shop/albums/7"),
            ("/v2/login", "/login"),
            ("/v2//evil.test", "/v2//evil.test"),
            ("/v21/albums", "/v21/albums"),
            ("7?page=2", "7?page=2"),
            ("https://else.test/v2/albums/7", "https://else.test/v2/albums/7"),
            ("http://127.0.0.1:1/v2/albums/7", "http://127.0.0.1:1/v2/albums/7"),
        ] {
            let link = |url| format!("<{url}>; rel=next, <{url}>; title=\"</v2/albums/>\"");
            let reply = status(307).header("Location", sent).header("Content-Location", sent);
            lab.origin.on("/*", reply.header("Link", &link(sent)));
            let response = lab.first().get("/shop/albums/1").await;
            response
                .expect_header("Location", expected)
                .expect_header("Content-Location", expected);
            response.expect_header("Link", &link(expected));
        }
    }
}

#[tokio::test]
async fn one_entry_gives_each_client_its_own_host_and_scheme() {
    let lab = mapped_lab("preserve_host = false").await;
    lab.origin.on(
        "/*",
        ok("[]").max_age(60).header("Link", &format!("<{}/v2/albums/2>", lab.origin.url())),
    );
    let (node, read) = (lab.first(), get("/shop/albums/1"));
    node.send(read.clone()).await.expect_stored();
    let other = node.send(read.clone().header("Host", "other.test:81")).await;
    other.expect_hit().expect_header("Link", "<http://other.test:81/shop/albums/2>");
    let behind =
        node.send(read.header("Forwarded", "for=192.0.2.1;host=www.test;proto=https")).await;
    behind.expect_header("Link", "<https://www.test/shop/albums/2>");
}

#[tokio::test]
async fn a_write_purges_what_its_mapped_location_names() {
    let lab = mapped_lab("preserve_host = false").await;
    lab.origin.on("/*", numbered);
    let urls = ["/shop/albums/7", "/shop/albums/8", "/login"];
    for (location, purged) in
        [(format!("{}/v2/albums/7", lab.origin.url()), urls[0]), ("/v2/login".into(), urls[2])]
    {
        lab.origin.on("/v2/albums/new", status(201).header("Location", &location));
        let write = async || drop(lab.first().send(request("POST", "/shop/albums/new")).await);
        assert_eq!(lab.refetched_after(&urls, write).await, [purged]);
    }
}

#[tokio::test]
async fn a_base_path_that_starts_with_the_prefix_is_still_taken_off() {
    let mut lab = Lab::builder().without_redis().nodes(0).start().await;
    let routes = "routes = [{ path = '/api/{*rest}', strip_prefix = '/api' }]";
    lab.add_node(&format!("upstreams.origin.url = '{}/api/v1'\n{routes}", lab.origin.url())).await;
    for sent in ["/api/v1/new", "/api/new"] {
        lab.origin.on("/*", status(307).header("Location", sent));
        lab.first().get("/api/old").await.expect_header("Location", "/api/new");
    }
}
