//! The cache between its two `Service` edges, with no socket and no Redis.

use std::convert::Infallible;

use axum::body::{Body, to_bytes};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::{Request, Response};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, yield_now};
use tower::{Layer, ServiceExt, service_fn};

use crate::{CacheLayer, CacheService};

/// A cache whose origin is the test: each fetch waits until the test answers it.
struct Bench {
    cache: CacheLayer,
    service: CacheService,
    fetches: mpsc::UnboundedReceiver<Fetch>,
}

struct Fetch(Request<Body>, oneshot::Sender<Response<Body>>);

struct Client(JoinHandle<Result<Response<Body>, Infallible>>);

impl Bench {
    async fn new(keys: &str) -> Self {
        let config = format!("[[routes]]\npath = '/menu'\nttl = '1m'\n{keys}");
        let cache = CacheLayer::from_toml(&config).await.unwrap();
        let (sender, fetches) = mpsc::unbounded_channel();
        let origin = service_fn(move |request| {
            let (answer, response) = oneshot::channel();
            sender.send(Fetch(request, answer)).unwrap();
            response.map(|response| Ok::<_, Infallible>(response.expect("the origin panics")))
        });
        Self { service: cache.layer(origin), cache, fetches }
    }

    /// Returns once the request has been answered, or is waiting. Tests have one thread.
    async fn send(&self, method: &str, headers: &str) -> Client {
        let mut request =
            Request::builder().method(method).uri("/menu").body(Body::empty()).unwrap();
        *request.headers_mut() = crate::policy::fields::parse(headers);
        let client = Client(tokio::spawn(self.service.clone().oneshot(request)));
        yield_now().await;
        client
    }

    async fn get(&self) -> Client {
        self.send("GET", "").await
    }

    async fn next_fetch(&mut self) -> Fetch {
        let fetch = tokio::time::timeout(std::time::Duration::from_secs(30), self.fetches.recv());
        fetch.await.expect("no fetch came").unwrap()
    }

    async fn store(&mut self, body: &'static str) {
        let client = self.get().await;
        self.next_fetch().await.answer(200, "", body);
        client.expect(body, "stored").await;
    }
}

impl Fetch {
    fn answer(self, status: u16, headers: &str, body: impl Into<Body>) {
        let mut response = Response::builder().status(status).body(body.into()).unwrap();
        *response.headers_mut() = crate::policy::fields::parse(headers);
        self.1.send(response).unwrap();
    }
}

impl Client {
    async fn response(self) -> Response<Body> {
        self.0.await.unwrap().unwrap()
    }

    async fn expect(self, body: &str, cache_status: &str) -> http::response::Parts {
        let (head, received) = self.response().await.into_parts();
        let received = to_bytes(received, usize::MAX).await.unwrap();
        let said = head.headers["cache-status"].to_str().unwrap();
        assert!(said.ends_with(cache_status), "{said}");
        assert!(str::from_utf8(&received).unwrap().contains(body), "{received:?}");
        head
    }
}

#[tokio::test]
async fn a_stampede_is_one_fetch() {
    let mut bench = Bench::new("").await;
    let leader = bench.get().await;
    let follower = bench.get().await;
    bench.next_fetch().await.answer(200, "", "soup");

    leader.expect("soup", "fwd-status=200; stored").await;
    follower.expect("soup", "collapsed").await;
    bench.get().await.expect("soup", "detail=l1").await;
    assert!(bench.fetches.is_empty());
}

#[tokio::test]
async fn a_leader_that_leaves_does_not_end_the_flight() {
    let mut bench = Bench::new("").await;
    let leader = bench.get().await;
    let follower = bench.get().await;
    leader.0.abort();
    bench.next_fetch().await.answer(200, "", "soup");
    follower.expect("soup", "collapsed").await;
}

#[tokio::test]
async fn a_private_response_goes_to_the_leader_and_the_others_fetch_side_by_side() {
    let mut bench = Bench::new("").await;
    let leader = bench.get().await;
    let followers = [bench.get().await, bench.get().await];
    bench.next_fetch().await.answer(200, "cache-control: private", "mine");
    leader.expect("mine", "detail=private").await;

    for fetch in [bench.next_fetch().await, bench.next_fetch().await] {
        fetch.answer(200, "cache-control: private", "theirs");
    }
    for follower in followers {
        follower.expect("theirs", "detail=private").await;
    }
}

#[tokio::test]
async fn a_private_field_goes_to_the_leader_alone() {
    let mut bench = Bench::new("").await;
    let leader = bench.get().await;
    let follower = bench.get().await;
    bench.next_fetch().await.answer(200, "cache-control: no-cache=\"x-name\"\nx-name: a", "soup");
    assert!(leader.expect("soup", "stored").await.headers.contains_key("x-name"));
    assert!(!follower.expect("soup", "collapsed").await.headers.contains_key("x-name"));
}

#[tokio::test]
async fn a_waiter_for_another_variant_tries_again_with_the_new_vary() {
    let mut bench = Bench::new("").await;
    let english = bench.send("GET", "sec-lang: en").await;
    let french = bench.send("GET", "sec-lang: fr").await;
    bench.next_fetch().await.answer(200, "vary: sec-lang", "soup");
    let second = bench.next_fetch().await;
    assert_eq!(second.0.headers()["sec-lang"], "fr");
    second.answer(200, "vary: sec-lang", "potage");

    english.expect("soup", "fwd=uri-miss; fwd-status=200; stored").await;
    french.expect("potage", "fwd=vary-miss; fwd-status=200; stored").await;
}

#[tokio::test]
async fn a_failure_goes_to_those_who_waited_and_to_no_later_request() {
    let mut bench = Bench::new("").await;
    let leader = bench.get().await;
    let follower = bench.get().await;
    bench.next_fetch().await.answer(503, "", "closed");
    assert_eq!(leader.expect("closed", "detail=status").await.status, 503);
    assert_eq!(follower.expect("closed", "collapsed").await.status, 503);
    bench.store("soup").await;
}

#[tokio::test]
async fn a_stale_entry_stands_in_for_an_error() {
    let mut bench = Bench::new("honor_client_cache_control = true").await;
    bench.store("soup").await;
    let client = bench.send("GET", "cache-control: no-cache").await;
    bench.next_fetch().await.answer(500, "", "broken");
    client.expect("soup", "detail=stale-if-error").await;
}

#[tokio::test]
async fn only_if_cached_never_fetches() {
    let bench = Bench::new("honor_client_cache_control = true").await;
    let client = bench.send("GET", "cache-control: only-if-cached").await;
    assert_eq!(client.expect("", "detail=only-if-cached").await.status, 504);
    assert!(bench.fetches.is_empty());
}

#[tokio::test]
async fn a_fetch_that_a_purge_has_overtaken_serves_only_those_who_came_before() {
    let mut bench = Bench::new("").await;
    let earlier = bench.get().await;
    let overtaken = bench.next_fetch().await;
    assert!(bench.cache.purge_urls(["/menu"]).await);
    let later = bench.get().await;
    overtaken.answer(200, "", "old");
    bench.next_fetch().await.answer(200, "", "new");

    earlier.expect("old", "stored").await;
    later.expect("new", "stored").await;
}

#[tokio::test]
async fn a_slow_body_reaches_all_waiters_while_it_arrives() {
    let mut bench = Bench::new("").await;
    let clients = [bench.get().await, bench.get().await];
    let (finish, rest) = oneshot::channel::<Bytes>();
    let body = stream::iter([Ok("so".into())]).chain(stream::once(rest));
    bench.next_fetch().await.answer(200, "", Body::from_stream(body));

    let mut bodies = Vec::new();
    for client in clients {
        let mut body = client.response().await.into_body().into_data_stream();
        assert_eq!(body.next().await.unwrap().unwrap(), "so");
        bodies.push(body);
    }
    finish.send("up".into()).unwrap();
    for body in bodies {
        assert_eq!(to_bytes(Body::from_stream(body), 2).await.unwrap(), "up");
    }
    bench.get().await.expect("soup", "detail=l1").await;
}

#[tokio::test]
async fn a_panic_in_the_origin_fails_the_waiters_and_frees_the_key() {
    let mut bench = Bench::new("").await;
    let clients = [bench.get().await, bench.get().await];
    drop(bench.next_fetch().await);
    for client in clients {
        assert_eq!(client.expect("", "detail=fetch-failed").await.status, 502);
    }
    bench.store("soup").await;
}

#[tokio::test]
async fn a_write_purges_even_if_its_handler_panics() {
    let mut bench = Bench::new("").await;
    bench.store("old").await;
    let write = bench.send("PUT", "").await;
    drop(bench.next_fetch().await);
    write.expect("", "fwd=method; detail=fetch-failed").await;
    bench.store("new").await;
}
