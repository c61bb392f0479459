//! The layer on an axum `Router`, with no socket and no Redis.

use std::net::SocketAddr;

use axum::body::{Body, to_bytes};
use axum::extract::{ConnectInfo, OriginalUri, Path};
use axum::routing::{get, post};
use axum::{Extension, Router};
use futures_util::FutureExt;
use http::{HeaderMap, Request, Uri};
use tower::ServiceExt;

use super::CacheLayer;

const CACHE_ALL: &str = "[[routes]]\npath = '/{*rest}'\nttl = '1m'\n";

async fn cache(keys: &str) -> CacheLayer {
    CacheLayer::from_toml(&format!("{CACHE_ALL}{keys}")).await.unwrap()
}

/// The status, the body, and the end of `Cache-Status`.
async fn send(app: &Router, request: http::request::Builder, body: Body) -> (u16, String, String) {
    let (head, body) = app.clone().oneshot(request.body(body).unwrap()).await.unwrap().into_parts();
    let said = head.headers.get("cache-status").map_or("", |said| said.to_str().unwrap());
    let body = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
    (head.status.as_u16(), body, said.rsplit("; ").next().unwrap().into())
}

async fn expect(app: &Router, target: &str, body: &str, said: &str) {
    let (_, got, got_said) = send(app, Request::get(target), Body::empty()).await;
    assert_eq!((got.as_str(), got_said.as_str()), (body, said), "{target}");
}

#[tokio::test]
async fn tags_and_rules_read_the_bodies_of_an_application() {
    let rules = "tags = ['user:{reply.author}']\ninvalidates = { 'PUT id' = ['user:{sent.id}'] }";
    let post = async |Path(id): Path<u32>| axum::Json(serde_json::json!({ "author": id }));
    let app = Router::new()
        .route("/posts/{id}", get(post))
        .route("/user", axum::routing::put(async |_: String| ()))
        .layer(cache(rules).await);
    expect(&app, "/posts/1", r#"{"author":1}"#, "stored").await;
    expect(&app, "/posts/2", r#"{"author":2}"#, "stored").await;
    let write = Request::put("/user").header("content-type", "application/json");
    send(&app, write, r#"{"id":1}"#.into()).await;
    expect(&app, "/posts/1", r#"{"author":1}"#, "stored").await;
    expect(&app, "/posts/2", r#"{"author":2}"#, "detail=l1").await;
}

#[tokio::test]
async fn nested_routers_are_keyed_by_the_url_that_the_client_sent() {
    let cache = cache("").await;
    let version = |name: &'static str| {
        let album = async move |Path(id): Path<u32>, uri: Uri| format!("{name} {id} {uri}");
        Router::new().route("/albums/{id}", get(album)).layer(cache.clone())
    };
    let app = Router::new().nest("/v1", version("one")).nest("/v2", version("two"));
    expect(&app, "/v1/albums/7", "one 7 /albums/7", "stored").await;
    expect(&app, "/v2/albums/7", "two 7 /albums/7", "stored").await;

    assert!(cache.purge_prefixes(["/v1/"]).await);
    expect(&app, "/v1/albums/7", "one 7 /albums/7", "stored").await;
    expect(&app, "/v2/albums/7", "two 7 /albums/7", "detail=l1").await;
}

#[tokio::test]
async fn a_request_that_the_router_reads_differently_neither_fills_nor_hits() {
    let app = Router::new()
        .route("/menu", get(async || "soup").head(async || ()))
        .route("/files/{*name}", get(async || "a file"))
        .layer(cache("").await);
    for said in ["stored", "detail=l1"] {
        expect(&app, "/files/../menu", "a file", "fwd=method").await;
        assert_eq!(send(&app, Request::head("/menu"), Body::empty()).await.2, "fwd=method");
        expect(&app, "/menu", "soup", said).await;
    }
}

#[tokio::test]
async fn a_handler_does_not_see_what_the_key_leaves_out() {
    let echo = async |uri: Uri, OriginalUri(original): OriginalUri, headers: HeaderMap| {
        format!("{uri} {original} {}", headers.contains_key("authorization"))
    };
    let cache = cache("scope = 'public'\nkey.ignore_query = ['utm_*']").await;
    let app = Router::new().route("/menu", get(echo)).layer(cache);
    let request = Request::get("/menu?utm_source=mail&page=2").header("authorization", "Bearer a");
    assert_eq!(send(&app, request, Body::empty()).await.1, "/menu?page=2 /menu?page=2 false");
}

#[tokio::test]
async fn users_do_not_get_each_others_responses() {
    let me = async |headers: HeaderMap| headers["authorization"].to_str().unwrap().to_owned();
    for (keys, again) in [("", "detail=credentials"), ("scope = 'user'", "detail=l1")] {
        let app = Router::new().route("/me", get(me)).layer(cache(keys).await);
        let ask =
            |user| send(&app, Request::get("/me").header("authorization", user), Body::empty());
        assert_eq!((ask("a").await.1, ask("b").await.1), ("a".into(), "b".into()));
        assert_eq!(ask("a").await, (200, "a".into(), again.into()));
    }
}

#[tokio::test]
async fn a_write_reaches_its_handler_as_it_came() {
    let echo =
        async |Extension(user): Extension<u8>, uri: Uri, headers: HeaderMap, body: String| {
            format!("{user} {uri} {:?} {body}", headers["x-forwarded-for"])
        };
    let app =
        Router::new().route("/{name}", post(echo)).layer(cache("").await).layer(Extension(7u8));
    let request = Request::post("/%7euser?b=1&a=2").header("x-forwarded-for", "192.0.2.1");
    assert_eq!(send(&app, request, "soup".into()).await.1, "7 /%7euser?b=1&a=2 \"192.0.2.1\" soup");
}

#[tokio::test]
async fn an_upgrade_goes_straight_to_its_handler() {
    let asks = async |headers: HeaderMap| format!("{:?}", headers["connection"]);
    let app = Router::new().route("/live", get(asks)).layer(cache("").await);
    let request =
        Request::get("/live").header("connection", "upgrade").header("upgrade", "websocket");
    assert_eq!(send(&app, request, Body::empty()).await, (200, "\"upgrade\"".into(), "".into()));
}

#[tokio::test]
async fn a_malformed_item_does_not_hold_up_the_rest_of_a_purge() {
    let cache = cache("").await;
    let app = Router::new().route("/menu", get(async || "soup")).layer(cache.clone());
    expect(&app, "/menu", "soup", "stored").await;
    assert!(!cache.purge_urls(["", "/menu"]).await);
    expect(&app, "/menu", "soup", "stored").await;

    assert!(cache.purge_tags((0..5000).map(|tag| tag.to_string())).await);
    assert!(cache.purge_tags(Vec::<String>::new()).await);
    expect(&app, "/menu", "soup", "detail=l1").await;
    assert!(cache.purge_all().await);
    expect(&app, "/menu", "soup", "stored").await;
}

#[tokio::test]
async fn keys_that_only_the_proxy_can_honour_are_refused() {
    for (keys, named) in [
        ("write_through = true", ":4: routes[0].write_through"),
        ("keep_warm = ['/menu']", "routes[0].keep_warm"),
        ("upstream = 'api'", "routes[0].upstream"),
        ("[[routes]]\npath = '/page'\ncompose.part.path = '/menu'", "routes[1].compose"),
        ("[upstreams.api]\nurl = 'http://127.0.0.1:1'", "upstreams"),
        ("[server]\naccess_log = 'json'", "server.access_log"),
        ("[filters.ids]\nsource = '/ids'", "filters.ids.source"),
    ] {
        let error = CacheLayer::from_toml(&format!("{CACHE_ALL}{keys}")).await.unwrap_err();
        assert!(error.to_string().contains(named), "{error}");
    }
}

#[tokio::test]
async fn the_admin_router_purges_for_local_callers_only() {
    let cache = cache("").await;
    let app = Router::new().route("/menu", get(async || "soup")).layer(cache.clone());
    let app = app.nest("/admin", cache.admin_router());
    let call = async |path: &str, peer: &str, body: &'static str| {
        let request = Request::post(path).header("host", "localhost");
        let request = request.extension(ConnectInfo(peer.parse::<SocketAddr>().unwrap()));
        send(&app, request.header("content-type", "application/json"), body.into()).await.0
    };
    expect(&app, "/menu", "soup", "stored").await;
    assert_eq!(call("/admin/purge", "192.0.2.1:1", r#"{"all":true}"#).await, 403);
    expect(&app, "/menu", "soup", "detail=l1").await;
    assert_eq!(call("/admin/purge", "127.0.0.1:1", r#"{"all":true}"#).await, 200);
    expect(&app, "/menu", "soup", "stored").await;

    assert_eq!(call("/admin/explain", "127.0.0.1:1", r#"{"url":"/menu"}"#).await, 200);
    assert_eq!(call("/admin/warm", "127.0.0.1:1", r#"{"urls":["/menu"]}"#).await, 400);
}

#[tokio::test]
async fn a_check_is_asked_of_a_whole_router_and_never_of_one_handler() {
    let cache = cache("auth = 'a'\nshare_by = ['tenant']\n[auth.a]\ncheck.path = '/whoami'").await;
    let whoami =
        async |headers: HeaderMap| format!(r#"{{"tenant": "{}"}}"#, headers["authorization"].len());
    let routes = Router::new()
        .route("/whoami", get(whoami))
        .route("/menu", get(async || r#"{"tenant": 1}"#));
    let read = async |app: &Router, token| {
        send(app, Request::get("/menu").header("authorization", token), Body::empty()).await.2
    };
    assert_eq!(read(&routes.clone().layer(cache.clone()), "ann").await, "detail=auth-unavailable");

    let app = Router::new().fallback_service(tower::Layer::layer(&cache, routes));
    for (token, said) in [("ann", "stored"), ("ben", "detail=l1"), ("cy", "stored")] {
        assert_eq!(read(&app, token).await, said);
    }
}

#[tokio::test]
async fn a_token_is_verified_in_a_layer_on_each_handler() {
    let jwt = "[auth.a]\njwt = { secret = 's', issuer = false, audience = false }";
    let cache = cache(&format!("auth = 'a'\nshare_by = []\n{jwt}")).await;
    let app = Router::new().route("/menu", get(async || "soup")).layer(cache);
    for (user, secret, said) in
        [("ann", "s", "stored"), ("ben", "s", "detail=l1"), ("cy", "t", "detail=token-signature")]
    {
        let key = jsonwebtoken::EncodingKey::from_secret(secret.as_bytes()).unwrap();
        let claims = serde_json::json!({ "sub": user, "exp": 4e9 });
        let token = jsonwebtoken::encode(&Default::default(), &claims, &key).unwrap();
        let request = Request::get("/menu").header("authorization", format!("Bearer {token}"));
        assert_eq!(send(&app, request, Body::empty()).await.2, said);
    }
}

#[tokio::test]
async fn a_url_that_a_middleware_has_rewritten_reaches_its_handler_as_rewritten() {
    let rewrite = async |mut request: Request<Body>| {
        *request.uri_mut() = Uri::from_static("/menu?tenant=own");
        request
    };
    let app = Router::new().route("/{any}", get(async |uri: Uri| uri.to_string()));
    let app = app.layer(cache("").await).layer(axum::middleware::map_request(rewrite));
    for target in ["/menu?tenant=other", "/mine?tenant=own"] {
        expect(&app, target, "/menu?tenant=own", "fwd=method").await;
    }
}

#[tokio::test]
async fn escapes_dots_and_an_offer_of_h2c_do_not_keep_a_read_from_the_cache() {
    let app = Router::new().fallback(async || "soup").layer(cache("").await);
    for target in ["/caf%C3%A9", "/.well-known/keys"] {
        expect(&app, target, "soup", "stored").await;
        let offer = Request::get(target).header("connection", "upgrade").header("upgrade", "h2c");
        assert_eq!(send(&app, offer, Body::empty()).await.2, "detail=l1");
    }
}

#[tokio::test]
async fn a_layer_that_is_applied_twice_does_not_wait_for_itself() {
    let cache = cache("").await;
    let nested = Router::new().route("/menu", get(async || "soup")).layer(cache.clone());
    expect(&Router::new().nest("/v1", nested).layer(cache), "/v1/menu", "soup", "stored").await;
}

#[tokio::test]
async fn a_body_that_is_still_arriving_outlives_the_last_service() {
    let (end, ended) = tokio::sync::oneshot::channel::<&str>();
    let ended = ended.shared();
    let slow = async move || Body::from_stream(ended.into_stream());
    let app = Router::new().route("/menu", get(slow)).layer(cache("").await);
    let response = app.oneshot(Request::get("/menu").body(Body::empty()).unwrap()).await.unwrap();
    // A cache that is stopping has cancelled its flights by the time that a blocking task returns.
    for _ in 0..3 {
        tokio::task::spawn_blocking(|| ()).await.unwrap();
    }
    end.send("soup").unwrap();
    assert_eq!(to_bytes(response.into_body(), usize::MAX).await.unwrap(), "soup");
}

#[tokio::test]
async fn its_own_refusals_can_be_read_by_a_listed_origin() {
    let config = "server.cors_origins = ['https://app.test']
        routes = [{ path = '/albums/{id}', ttl = '1m', params.id.type = 'int' }]";
    let cache = CacheLayer::from_toml(config).await.unwrap();
    let app = Router::new().fallback(async || "an album").layer(cache);
    let request = http::Request::get("/albums/first").header("origin", "https://app.test");
    let response = app.oneshot(request.body(Body::empty()).unwrap()).await.unwrap();
    assert_eq!(response.status(), 400);
    assert_eq!(response.headers()["access-control-allow-origin"], "https://app.test");
}
