//! Generated requests and replies, sent directly and through herdgate. Both ends must see the same,
//! apart from the differences that `docs/transparency.md` lists.

use std::collections::BTreeMap;

use fastrand::Rng;
use http::Version;

use crate::lab::{Call, Lab, Reply, Request, Response, request, setting, status};

const CONFIG: &str =
    "routes = [{ path = '/on/{*rest}', ttl = '1m' }, { path = '/off/{*rest}', cache = false }]";

const FRAMING: &[&str] = &["connection", "keep-alive", "transfer-encoding", "content-length"];
const ADDED_TO_REQUESTS: &[&str] = &[
    "via",
    "cdn-loop",
    "x-request-id",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
];
const ADDED_TO_REPLIES: &[&str] = &["via", "cache-status", "date", "age"];
const CHANGED_IN_SHARED_FETCHES: &[&str] = &["accept-encoding", "cache-control", "if-none-match"];

type Fields = BTreeMap<String, Vec<String>>;

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn some_of(
    rng: &mut Rng,
    fields: &[(&'static str, &'static str)],
) -> Vec<(&'static str, &'static str)> {
    fields.iter().copied().filter(|_| rng.u8(..4) == 0).collect()
}

fn bytes(rng: &mut Rng) -> Vec<u8> {
    let mut bytes = vec![0; pick(rng, &[0, 1, 100, 5000, 70_000])];
    rng.fill(&mut bytes);
    bytes
}

fn generate_request(rng: &mut Rng, case: u64) -> (Request, Version) {
    let method = pick(
        rng,
        &["GET", "GET", "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND"],
    );
    let segments =
        ["a", "", "%7e", "%7E", "%2f", "[2]", "x|y", "é", "%C3%A9", "a;b=c", "{1}", "...", "%20"];
    let queries = ["", "?", "?b=2&a=1", "?a=%7e+%zz", "?a[]={}&&", "?é"];
    let (route, first, second) =
        (pick(rng, &["on", "off", "other"]), pick(rng, &segments), pick(rng, &segments));
    let mut request =
        request(method, &format!("/{route}/{case}/{first}/{second}{}", pick(rng, &queries)));
    let fields = [
        ("Accept", "a/b;q=0.5, */*"),
        ("Accept-Encoding", "br, zstd"),
        ("Authorization", "Signed abc"),
        ("Cookie", "id=1; b=\"2\""),
        ("Cache-Control", "no-cache"),
        ("If-None-Match", "\"other\""),
        ("If-Match", "*"),
        ("X-Twice", "1"),
        ("X-Twice", "2"),
        ("X_Under", ""),
        ("X-Text", "é\t,  ,"),
    ];
    request = some_of(rng, &fields)
        .into_iter()
        .fold(request, |request, (name, value)| request.line(name, value));
    let version = pick(rng, &[Version::HTTP_10, Version::HTTP_11, Version::HTTP_2]);
    if !matches!(method, "GET" | "HEAD") || rng.u8(..10) == 0 {
        request = request.body(bytes(rng));
        if version != Version::HTTP_10 && !matches!(method, "GET" | "HEAD") && rng.bool() {
            request = request.without_length();
        }
    }
    (request, version)
}

fn generate_reply(rng: &mut Rng) -> Reply {
    let code = pick(
        rng,
        &[200, 200, 200, 201, 204, 299, 301, 307, 400, 401, 403, 404, 410, 418, 429, 500, 599],
    );
    let fields = [
        (
            "Cache-Control",
            pick(rng, &["max-age=60", "public, max-age=60", "no-store", "private", "no-cache"]),
        ),
        ("Content-Type", "application/octet-stream"),
        ("ETag", "\"v1\""),
        ("Location", "/else/%7e?a"),
        ("Link", "</a>; rel=next"),
        ("Set-Cookie", "a=1"),
        ("Set-Cookie", "b=2; Expires=Thu, 01 Jan 2099 00:00:00 GMT"),
        ("Vary", "X-Twice"),
        ("X-Empty", ""),
        ("X-Text", "é\t,  ,"),
    ];
    let reply = some_of(rng, &fields)
        .into_iter()
        .fold(status(code), |reply, (name, value)| reply.header(name, value));
    match (code, rng.bool()) {
        (204, _) => reply,
        (_, true) => reply.body(bytes(rng)).body(bytes(rng)).chunked(),
        (_, false) => reply.body(bytes(rng)),
    }
}

fn fields(lines: Vec<(String, String)>, ignored: &[&[&str]]) -> Fields {
    let mut fields = Fields::new();
    for (name, value) in
        lines.into_iter().filter(|(name, _)| !ignored.concat().contains(&name.as_str()))
    {
        fields.entry(name).or_default().push(value);
    }
    fields
}

fn seen_by_client(response: &Response) -> (u16, Fields, blake3::Hash) {
    (
        response.status(),
        fields(response.lines(), &[FRAMING, ADDED_TO_REPLIES]),
        blake3::hash(response.bytes()),
    )
}

fn seen_by_origin(
    call: &Call,
    is_fill: bool,
    is_shared: bool,
) -> (String, String, Fields, blake3::Hash) {
    let changed = if is_fill { CHANGED_IN_SHARED_FETCHES } else { &[] };
    let method = if is_fill { call.method.replace("HEAD", "GET") } else { call.method.clone() };
    let target = if is_fill { call.target.trim_end_matches('?') } else { &call.target };
    let target = match is_shared {
        true => percent_encoding::percent_decode_str(target).decode_utf8_lossy().into(),
        false => target.into(),
    };
    (
        method,
        target,
        fields(call.lines(), &[FRAMING, ADDED_TO_REQUESTS, changed]),
        blake3::hash(&call.body),
    )
}

#[tokio::test]
async fn both_ends_see_the_same_with_and_without_it() {
    let lab = Lab::builder().config(CONFIG).start_ready().await;
    let (mut hits, mut fetches) = (0, 0);
    for case in 0..setting("HERDGATE_DIFFERENTIAL_CASES").unwrap_or(300) {
        let mut rng = Rng::with_seed(case);
        let ((request, version), reply) =
            (generate_request(&mut rng, case), generate_reply(&mut rng));
        lab.origin.on("/*", reply);
        // The origin speaks only HTTP/1.1.
        let direct = request.clone().send(lab.origin.address()).await;
        let direct_call = lab.origin.last_call();
        for round in 0..2 {
            let proxied = lab.first().send(request.clone().version(version)).await;
            let context = format!("case {case}, round {round}, {version:?}: {proxied}");
            assert_eq!(seen_by_client(&proxied), seen_by_client(&direct), "{context}");
            if proxied.says("hit") {
                hits += 1;
                continue;
            }
            fetches += 1;
            let is_passed = ["fwd=method", "detail=cache-off", "detail=as-sent"]
                .iter()
                .any(|it| proxied.says(it));
            let is_shared =
                proxied.says("stored") || (!is_passed && [429, 500].contains(&proxied.status()));
            let seen = |call| seen_by_origin(call, !is_passed, is_shared);
            assert_eq!(seen(&lab.origin.last_call()), seen(&direct_call), "{context}");
        }
    }
    assert!(hits > 3 && fetches > 100, "{hits} hits and {fetches} fetches");
}
