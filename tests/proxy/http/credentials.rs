//! Scope `auto`: nobody gets a response that was meant for someone else.

use crate::lab::{Call, Lab, Reply, Request, get, ok, raw, until};

const CREDENTIALS: [(&str, &str); 5] = [
    ("Authorization", "Bearer secret-of-ann"),
    ("X-API-Key", "secret-of-ann"),
    ("Cookie", "sessionid=secret-of-ann"),
    ("Cookie", "_ga=GA1.1; cart=secret-of-ann"),
    ("X-Member", "secret-of-ann"),
];

/// `X-Member` is a credential only because this says so.
const IDENTITY: &str = "defaults.identity = ['header:X-Member']";

fn greeting(call: &Call) -> Reply {
    let is_ann = CREDENTIALS
        .iter()
        .any(|(name, _)| call.header(name).is_some_and(|value| value.contains("secret-of-ann")));
    ok(if is_ann { "Ann's page" } else { "the public page" })
}

/// No `private` and no `Vary`, which is what frameworks send.
fn cacheable_greeting(call: &Call) -> Reply {
    greeting(call).max_age(60)
}

#[tokio::test]
async fn a_route_ttl_never_applies_to_a_request_with_credentials() {
    let lab = Lab::builder().nodes(2).config(IDENTITY).catch_all("ttl = '60s'").start().await;
    lab.origin.on("/*", greeting);
    expect_stored_responses_are_kept_apart(&lab).await;
}

#[tokio::test]
async fn max_age_alone_does_not_share_a_response_across_credentials() {
    let lab = Lab::builder().nodes(2).config(IDENTITY).start().await;
    lab.origin.on("/*", cacheable_greeting);
    expect_stored_responses_are_kept_apart(&lab).await;
}

async fn expect_stored_responses_are_kept_apart(lab: &Lab) {
    for (index, (name, value)) in CREDENTIALS.into_iter().enumerate() {
        let path = format!("/{index}");
        let as_ann = get(&path).header(name, value);
        let first = lab.nodes[0].send(as_ann.clone()).await;
        first.expect_body("Ann's page").expect_not_stored("credentials");

        // Ann's visit must not have made the page unshareable for everyone else.
        lab.nodes[0].get(&path).await.expect_body("the public page").expect_stored();
        for node in &lab.nodes {
            node.send(as_ann.clone()).await.expect_body("Ann's page");
            node.get(&path).await.expect_body("the public page").expect_hit();
        }
    }
    assert!(!lab.redis().contains("Ann's page").await);
}

#[tokio::test]
async fn the_origin_can_share_a_response_across_credentials() {
    let lab = Lab::with_nodes(2).await;
    for (path, directives) in [("/public", "public, max-age=60"), ("/shared", "s-maxage=60")] {
        lab.origin.on(path, ok("soup").cache_control(directives));
        let with_token = |token| get(path).header("Authorization", token);
        lab.nodes[0].send(with_token("Bearer ann")).await.expect_stored();
        lab.nodes[1].send(with_token("Bearer bob")).await.expect_body("soup").expect_hit();
        lab.nodes[1].get(path).await.expect_body("soup").expect_hit();
    }
    lab.origin.expect_calls(2);
}

#[tokio::test]
async fn an_anonymous_waiter_never_gets_the_reply_to_a_leader_with_credentials() {
    let lab = Lab::with_nodes(2).await;
    for node in 0..2 {
        let path = format!("/{node}");
        let as_ann = get(&path).header("Authorization", "Bearer secret-of-ann");
        let bodies = overlap(&lab, as_ann, node, get(&path)).await;
        assert_eq!(bodies, ["Ann's page", "the public page"]);
    }
}

#[tokio::test]
async fn a_waiter_with_credentials_never_gets_the_reply_to_an_anonymous_leader() {
    let lab = Lab::with_nodes(2).await;
    for node in 0..2 {
        let path = format!("/{node}");
        let as_ann = get(&path).header("Authorization", "Bearer secret-of-ann");
        let bodies = overlap(&lab, get(&path), node, as_ann).await;
        assert_eq!(bodies, ["the public page", "Ann's page"]);
    }
}

/// Sends `follower` to `node` while node 0 is fetching for `leader`, and returns both bodies.
async fn overlap(lab: &Lab, leader: Request, node: usize, follower: Request) -> [String; 2] {
    let gate = lab.origin.hold("/*", cacheable_greeting);
    let leader = lab.nodes[0].spawn(leader);
    gate.reached().await;

    // The follower may wait or go straight to the origin: both are safe.
    let arrivals = async || lab.total("herdgate_waiting_requests").await + lab.origin.calls().len();
    let before = arrivals().await;
    let follower = lab.nodes[node].spawn(follower);
    until("the follower to arrive", async || arrivals().await > before).await;
    gate.open();
    [leader.await.text(), follower.await.text()]
}

#[tokio::test]
async fn analytics_cookies_are_dropped_and_do_not_split_the_cache() {
    let lab = Lab::builder().catch_all("ttl = '60s'").start().await;
    let node = &lab.nodes[0];
    lab.origin.on("/menu", ok("soup").header("Vary", "Cookie"));
    node.send(get("/menu").header("Cookie", "_ga=GA1.1; _gid=GA1.7")).await.expect_stored();
    assert_eq!(lab.origin.last_call().header("Cookie"), None);

    node.send(get("/menu").header("Cookie", "_ga=GA1.2")).await.expect_hit();
    node.get("/menu").await.expect_hit();
}

#[tokio::test]
async fn no_credential_reaches_redis_or_the_log() {
    let lab = Lab::builder().config(IDENTITY).config("server.access_log = true").start().await;
    for (name, value) in CREDENTIALS {
        // Varying on a credential is how one could get into a stored entry.
        let reply = ok("for members").cache_control("public, max-age=60").header("Vary", name);
        lab.origin.on("/*", reply);
        let request = get(&format!("/{name}?token=secret-of-ann")).header(name, value);
        lab.nodes[0].send(request).await.expect_body("for members");
    }
    lab.until_idle().await;
    until("the last line of the log", async || lab.first().log().contains("/X-Member")).await;

    assert!(lab.redis().contains("for members").await);
    assert!(!lab.redis().contains("secret-of-ann").await);
    assert!(!lab.nodes[0].log().contains("secret-of-ann"));
}

#[tokio::test]
async fn the_failure_of_one_users_fetch_is_not_anothers() {
    let lab = Lab::with_nodes(2).await;
    let gate = lab.origin.hold("/report", |call: &Call| match call.header("Authorization") {
        Some(_) => raw("not HTTP\r\n\r\n"),
        None => cacheable_greeting(call),
    });
    let leader = lab.first().spawn(get("/report").header("Authorization", "Bearer ann"));
    gate.reached().await;
    let waiters = lab.spawn_herd(1, &get("/report"));
    lab.first().until_waiting(2).await;
    lab.last().until_remote_waits(1).await;
    gate.open();

    leader.await.expect_problem(502);
    for waiter in waiters {
        waiter.await.expect_body("the public page");
    }
}
