//! What the targets in `fuzz/` call. Each panics if a parser does, or if its result breaks a rule.

use std::hint::black_box;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode, Uri, Version};
use xxhash_rust::xxh3::xxh3_64;

use crate::clock::Moment;
use crate::config::{Route, Settings};
use crate::entry::Entry;
use crate::policy::range::{self, Part};
use crate::policy::{
    Accepted, CacheMeta, Coding, Credentials, RequestDirectives, RequestFacts, ResponseHead,
    ResponseTiming, Vary, Waiters, coding, decide, fields, make_private, validators,
};
use crate::purge::tags;
use crate::route::{Peer, Request, Target, key_read};

/// The fields that some parser reads.
const NAMES: &[&str] = &[
    "cache-control",
    "cdn-cache-control",
    "pragma",
    "age",
    "date",
    "expires",
    "last-modified",
    "etag",
    "vary",
    "if-match",
    "if-none-match",
    "if-modified-since",
    "if-range",
    "range",
    "accept-encoding",
    "accept-language",
    "content-encoding",
    "content-length",
    "content-type",
    "cache-groups",
    "cache-group-invalidation",
    "cache-tag",
    "surrogate-key",
    "surrogate-control",
    "cookie",
    "set-cookie",
    "authorization",
    "forwarded",
    "connection",
];

const CONFIG: &str = r#"
    upstreams.api.url = "http://origin.test"
    routes = [
        { path = "/plain" },
        { path = "/auto", ttl = "60s", identity = ["cookie:_gid"] },
        { path = "/public", ttl = "60s", scope = "public", ignore_origin = ["freshness"] },
        { path = "/user", ttl = "60s", scope = "user", stale_while_revalidate = "9s" },
    ]
"#;

static ROUTES: LazyLock<Vec<Arc<Route>>> = LazyLock::new(|| {
    let settings = Settings::parse("fuzzing", CONFIG, &|_| None);
    assert!(settings.is_ok(), "{settings:?}");
    settings.iter().flat_map(|settings| settings.routes.all.clone()).collect()
});

/// Four bytes pick a route, a status and a body's length. The rest is a field a line: a byte that
/// picks its name and whether the request or the response has it, then its value.
pub fn headers(input: &[u8]) {
    let Some((&[route, high, low, length], lines)) = input.split_first_chunk() else { return };
    let Ok(status) = StatusCode::from_u16(100 + u16::from_be_bytes([high, low]) % 500) else {
        return;
    };
    let route = &ROUTES[usize::from(route) % ROUTES.len()];
    let mut request = HeaderMap::new();
    let mut response = HeaderMap::new();
    for line in lines.split(|&byte| byte == b'\n') {
        if let Some((&pick, value)) = line.split_first()
            && let Ok(value) = HeaderValue::from_bytes(value.trim_ascii())
        {
            let name = HeaderName::from_static(NAMES[usize::from(pick / 2) % NAMES.len()]);
            let message = if pick % 2 == 0 { &mut request } else { &mut response };
            message.append(name, value);
        }
    }
    check_terms(route, status, &request, &response);
    check_vary(&request, &response);
    check_range(&request, length.into());
    check_validators(&request, &response);
    check_codings(&request, &response);
    check_cookies(route, request);
    black_box(tags::of_response(&response).chain(tags::to_invalidate(&response)).count());
    fields::remove_hop_by_hop(&mut response);
    assert!(!response.contains_key(header::CONNECTION));
}

fn check_terms(route: &Route, status: StatusCode, request: &HeaderMap, response: &HeaderMap) {
    let received = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);
    let timing = ResponseTiming { received, delay: Duration::from_millis(30) };
    let has_token = request.contains_key(header::AUTHORIZATION);
    let credentials = if has_token { Credentials::Token } else { Credentials::None };
    let facts = RequestFacts { credentials, chance: 0.5, ..RequestFacts::default() };
    let judge = |headers| {
        decide(&facts, &ResponseHead { status, headers, length: None, timing }, &route.rules)
    };

    let verdict = judge(response);
    let shared = match verdict.waiters {
        Waiters::ShareFailure(page) | Waiters::ShareWithCaller(page) => page,
        _ => verdict.store.ok(),
    };
    if let Some(terms) = shared {
        assert!(route.rules.strip_credentials || !response.contains_key(header::SET_COOKIE));
        assert!(terms.meta.for_tokens || !has_token);
        check_wants(request, &terms.meta);
    }

    let mut private = response.clone();
    make_private(&mut private);
    assert!(judge(&private).store.is_err());
}

fn check_wants(request: &HeaderMap, meta: &CacheMeta) {
    let directives = RequestDirectives::of(request);
    black_box(directives.accepts(meta, meta.age_on_arrival));
    assert!(meta.stale_on_request || directives.accepts(meta, meta.lifetime) != Some(true));
}

fn check_vary(request: &HeaderMap, response: &HeaderMap) {
    let Ok(vary) = Vary::of(response) else { return };
    let text = vary.to_string();
    assert_eq!(Vary::from_names(fields::members(text.as_bytes())).as_ref(), Ok(&vary));

    let mut named = request.clone();
    fields::remove_where(&mut named, |name| !vary.names().contains(name));
    assert_eq!(vary.variant(&[0; 32], request), vary.variant(&[0; 32], &named));
}

fn check_range(request: &HeaderMap, length: usize) {
    for value in request.get_all(header::RANGE) {
        if let Part::Bytes(bytes) = range::part(value.as_bytes(), length) {
            assert!(bytes.start < bytes.end && bytes.end <= length);
        }
    }
}

fn check_validators(request: &HeaderMap, response: &HeaderMap) {
    black_box(validators::is_not_modified(request, response));
    black_box(validators::if_range_holds(request, response));
    black_box(validators::freshened(response, request.clone()));
    assert!(validators::freshened(response, response.clone()).is_some());
    validators::unmark(&mut request.clone());
    if let Some(tag) = response.get(header::ETAG) {
        let recoded = validators::tag_for(tag, Coding::Gzip);
        assert!(recoded.is_some_and(|ours| (ours == tag) == tag.as_bytes().starts_with(b"W/")));
    }
}

fn check_codings(request: &HeaderMap, response: &HeaderMap) {
    let accepted = Accepted::of(request);
    let stored = Coding::of_response(response).unwrap_or(Coding::Identity);
    for chosen in [accepted.choose(stored), accepted.for_origin()] {
        assert!(chosen == Coding::Identity || accepted.allows(chosen));
    }
    black_box(coding::may_transform(response));
    black_box(coding::is_worth_compressing(response, fields::content_length(response)));
}

/// A visitor's analytics cookie changes neither the key nor whether the request has credentials.
fn check_cookies(route: &Route, headers: HeaderMap) {
    let keyed = |headers| {
        let target = Target::new(HeaderValue::from_static("h"), Uri::from_static("/")).ok()?;
        let peer = Peer { ip: [127, 0, 0, 1].into(), tls: false };
        let mut request = Request {
            method: Method::GET,
            version: Version::HTTP_11,
            target,
            headers,
            peer,
            extensions: Default::default(),
        };
        let read = key_read(route, &mut request, Err(crate::policy::Reason::NoCredentials), None);
        Some(read.map(|read| read.keyed))
    };
    let mut tracked = headers.clone();
    tracked.append(header::COOKIE, HeaderValue::from_static("_ga=GA1.1.7"));
    assert_eq!(keyed(headers), keyed(tracked));
}

/// The input is an entry as Redis holds it. Its checksum is mended, or no mutation would get past it.
pub fn entry(input: &[u8]) {
    let now = Moment::default();
    black_box(Entry::decode(&input.to_vec().into(), now));

    let mut mended = input.to_vec();
    let Some(([_version, checksum @ ..], rest)) = mended.split_first_chunk_mut::<9>() else {
        return;
    };
    *checksum = xxh3_64(rest).to_le_bytes();
    let Some(entry) = Entry::decode(&mended.into(), now) else { return };
    black_box((entry.weight(), entry.retention(now), entry.received()));

    let again = entry.encode(now).and_then(|encoded| Entry::decode(&encoded.into(), now));
    assert_eq!(format!("{again:?}"), format!("{:?}", Some(entry)));
}
