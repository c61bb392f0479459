//! For every reason not to cache, `explain`, `Cache-Status` and the metric agree.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::auth::shop::{Shop, auth_tables, claims, read_as, sign};
use crate::lab::{Gate, Lab, Node, Response, admin_post, get, ok, status};

const ROUTES: &str = "
    memory.max_size = '1MiB'
    upstreams.origin.timeout = '3s'
    routes = [
        { path = '/cache-off', cache = false },
        { path = '/no-credentials', scope = 'user' },
        { path = '/client-no-store', honor_client_cache_control = true },
        { path = '/too-large', max_object_size = '2B' },
        { path = '/older-version', version_header = 'X-Version' },
        { path = '/no-read-lease', when_degraded = 'bypass' },
        { path = '/{other}', max_object_size = '64MiB' },
    ]
";

/// Each path is named after the reason that it is to give.
async fn expect_agreement(lab: &Lab, reason: &str, response: &Response, mut question: Value) {
    response.expect_not_stored(reason);
    question["url"] = format!("http://api.test/{reason}").into();
    let answer =
        lab.first().admin(admin_post("/explain", &question)).await.expect_status(200).json();
    assert_eq!(
        (&answer["state"], &answer["reason"]),
        (&json!("uncached"), &json!(reason)),
        "{answer}"
    );
    assert!(answer["summary"].is_string() && answer["mend"].is_string(), "{answer}");
    let series =
        format!("herdgate_uncached_total{{route={},reason=\"{reason}\"}}", answer["route"]);
    assert_eq!(lab.first().metric(&series).await, 1, "{series}");
}

#[tokio::test]
async fn reasons_in_the_request() {
    let lab = Lab::builder().config(ROUTES).start().await;
    lab.origin.on("/*", ok("soup").max_age(60));
    for (reason, headers, body) in [
        ("cache-off", vec![], ""),
        ("credentials", vec![("Cookie", "cart=1")], ""),
        ("no-credentials", vec![], ""),
        ("client-no-store", vec![("Cache-Control", "no-store")], ""),
        ("upgrade", vec![("Connection", "upgrade"), ("Upgrade", "websocket")], ""),
        ("request-body", vec![], "x"),
        ("precondition", vec![("If-Match", "*")], ""),
    ] {
        let read = headers
            .iter()
            .fold(get(&format!("/{reason}")), |read, (name, value)| read.header(name, value));
        let lines: Vec<_> =
            headers.iter().map(|(name, value)| format!("{name}: {value}")).collect();
        let response = lab.first().send(read.body(body)).await;
        expect_agreement(&lab, reason, &response, json!({ "headers": lines, "body": body })).await;
    }
}

#[tokio::test]
async fn reasons_in_the_credential() {
    let routes = "
        defaults = { auth = 'users', share_by = ['tenant'] }
        routes = [
            { path = ['/credential-refused', '/auth-unavailable', '/claims-changed'], auth = 'sessions' },
            { path = '/{other}' },
        ]";
    let lab = Lab::builder().config(&auth_tables()).config(routes).start_ready().await;
    let shop = Shop::default();
    let question = |token: &str| json!({ "headers": [format!("Authorization: Bearer {token}")] });
    shop.hold(&lab, "/*").open();
    for (reason, token) in [
        ("token-malformed", "abc".into()),
        ("token-bound", shop.token(json!({ "cnf": { "jkt": "key" } }))),
        ("token-issuer", shop.token(json!({ "iss": "other" }))),
        ("token-audience", shop.token(json!({ "aud": "other" }))),
        ("token-expired", shop.token(json!({ "exp": 1 }))),
        ("token-signature", sign(&claims(json!({})), "guess")),
        ("claim-missing", shop.token(json!({ "tenant": null }))),
        ("credential-refused", "abc".into()),
    ] {
        let response = lab.first().send(read_as(&token, &format!("/{reason}"))).await;
        expect_agreement(&lab, reason, &response, question(&token)).await;
    }

    let (session, gate) =
        (shop.session(json!({})), lab.origin.hold("/claims-changed", ok("").max_age(60)));
    let client = lab.first().spawn(read_as(&session, "/claims-changed"));
    gate.reached().await;
    lab.first().purge(json!({ "tags": ["user:ann"] })).await.expect_status(200);
    gate.open();
    expect_agreement(&lab, "claims-changed", &client.await, question(&session)).await;

    lab.origin.on("/whoami", status(503));
    let response = lab.first().send(read_as("new", "/auth-unavailable")).await;
    expect_agreement(&lab, "auth-unavailable", &response, question("new")).await;
}

#[tokio::test]
async fn the_reason_while_recording() {
    let (mut lab, folder) =
        (Lab::builder().nodes(0).without_redis().start().await, TempDir::new().unwrap());
    let (journal, flags) = (folder.path().join("journal"), ["--upstream", &lab.origin.url()]);
    lab.nodes.push(
        Node::run(&[&["serve", "--record", journal.to_str().unwrap()], &flags[..]].concat()).await,
    );
    expect_agreement(&lab, "recording", &lab.first().get("/recording").await, json!({})).await;
}

#[tokio::test]
async fn reasons_in_the_reply() {
    let lab = Lab::builder().config(ROUTES).start().await;
    let fresh = ok("soup").max_age(60);
    for (reason, reply) in [
        ("status", status(400)),
        ("no-store", ok("").cache_control("no-store")),
        ("private", ok("").cache_control("private")),
        ("set-cookie", fresh.clone().header("Set-Cookie", "a=1")),
        ("vary-star", fresh.clone().header("Vary", "*")),
        ("event-stream", fresh.clone().header("Content-Type", "text/event-stream")),
        ("no-freshness", ok("")),
        ("expired", ok("").max_age(0)),
        ("too-large", fresh.clone()),
    ] {
        lab.origin.on("/*", reply);
        expect_agreement(&lab, reason, &lab.first().get(&format!("/{reason}")).await, json!({}))
            .await;
    }
}

#[tokio::test]
async fn reasons_in_the_fleet() {
    let mut lab = Lab::builder().config(ROUTES).start_ready().await;
    let version = |number| ok("soup").max_age(60).header("X-Version", number);
    lab.origin.on("/*", version("2"));
    lab.first().get("/older-version").await.expect_stored();
    lab.first().purge(json!({ "all": true })).await.expect_status(200);
    lab.origin.on("/*", version("1"));
    expect_agreement(&lab, "older-version", &lab.first().get("/older-version").await, json!({}))
        .await;

    let gate = lab.origin.hold("/*", version("1"));
    let client = lab.first().spawn_get("/lease-lost");
    gate.reached().await;
    lab.redis().query::<()>("DEL", lab.redis().only_lock().await).await;
    gate.open();
    expect_agreement(&lab, "lease-lost", &client.await, json!({})).await;

    lab.redis_mut().kill();
    lab.first().until_status("degraded").await;
    expect_agreement(&lab, "no-read-lease", &lab.first().get("/no-read-lease").await, json!({}))
        .await;
}

#[tokio::test]
async fn reasons_in_the_body() {
    let lab = Lab::builder().without_redis().config(ROUTES).start().await;
    let (node, gate) = (lab.first(), Gate::default());
    lab.origin.on("/filler", ok("x").max_age(60).wait_at(&gate).body(vec![0; 33 << 20]));
    let _filler = node.open(get("/filler")).await;
    lab.origin.on("/memory-busy", ok([0; 100_000]).max_age(60));
    expect_agreement(&lab, "memory-busy", &node.get("/memory-busy").await, json!({})).await;

    // A range waits for the whole body, so its head can tell what became of that.
    lab.origin.on("/too-slow", ok("soup").max_age(60).drip_until(&gate));
    let download = node.open(get("/too-slow").header("Range", "bytes=0-1")).await;
    gate.open();
    expect_agreement(&lab, "too-slow", &download.finish().await, json!({})).await;
}

#[test]
fn every_reason_is_tested_and_listed_in_the_manual() {
    const TESTS: [&str; 3] = [
        include_str!("reasons.rs"),
        include_str!("../transparency/graphql.rs"),
        include_str!("../transparency/requests.rs"),
    ];
    let names = include_str!("../../../src/policy/reason.rs").lines().filter_map(|line| {
        let (variant, name) = line.trim().split_once(" \"")?;
        variant.chars().all(char::is_alphabetic).then_some(name.strip_suffix('"')?)
    });
    let names: Vec<_> = names.collect();
    assert!(names.len() > 20);
    for name in names {
        assert!(TESTS.iter().any(|tests| tests.contains(&format!("\"{name}\""))), "{name}");
        assert!(
            include_str!("../../../docs/operations.md").contains(&format!("`{name}`")),
            "{name}"
        );
    }
}
