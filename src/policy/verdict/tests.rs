use super::*;

const NOW: &str = "Sun, 06 Nov 1994 08:49:37 GMT";

fn with_ttl() -> CacheRules {
    CacheRules {
        ttl: Some(Duration::from_secs(100)),
        negative_ttl: Some(Duration::from_secs(10)),
        jitter: 0.1,
        max_object_size: 1 << 20,
        ..CacheRules::default()
    }
}

fn meta_of(
    rules: &CacheRules,
    status: u16,
    lines: &str,
    to_credentials: bool,
) -> Result<CacheMeta, Reason> {
    let timing = ResponseTiming {
        received: httpdate::parse_http_date(NOW).unwrap(),
        delay: Duration::from_secs(3),
    };
    let credentials = if to_credentials { Credentials::Token } else { Credentials::None };
    let request = RequestFacts { credentials, chance: 0.5, ..RequestFacts::default() };
    let status = StatusCode::from_u16(status).unwrap();
    let head = ResponseHead { status, headers: &fields::parse(lines), length: None, timing };
    decide(&request, &head, rules).store.map(|terms| terms.meta)
}

fn seconds_fresh(rules: &CacheRules, status: u16, lines: &str) -> Result<u64, Reason> {
    meta_of(rules, status, lines, false).map(|t| (t.lifetime - t.age_on_arrival).as_secs())
}

#[test]
fn the_origins_lifetime_wins_over_the_routes() {
    for (status, lines, expected) in [
        (200, "", Ok(95)),
        (404, "", Ok(9)),
        (302, "", Err(Reason::Status)),
        (302, "cache-control: max-age=7", Ok(7)),
        (200, "cache-control: max-age=7, s-maxage=20", Ok(20)),
        (200, "expires: Sun, 06 Nov 1994 08:50:37 GMT", Ok(60)),
        (200, "expires: -1", Err(Reason::Expired)),
        (200, "cache-control: max-age=0", Err(Reason::Expired)),
        (200, "cache-control: max-age=7, no-cache", Err(Reason::Expired)),
        (206, "cache-control: max-age=7", Err(Reason::Status)),
    ] {
        assert_eq!(seconds_fresh(&with_ttl(), status, lines), expected, "{status} {lines}");
    }
    assert_eq!(seconds_fresh(&CacheRules::default(), 200, ""), Err(Reason::NoFreshness));
}

#[test]
fn age_from_before_us_counts() {
    for (lines, expected) in [
        ("age: 10", Ok(47)),
        ("age: 10, 0", Ok(47)),
        ("age: 1.5", Ok(60)),
        ("age: 99999999999", Err(Reason::Expired)),
        ("date: Sun, 06 Nov 1994 08:49:07 GMT", Ok(32)),
    ] {
        let lines = format!("cache-control: max-age=60\n{lines}");
        assert_eq!(seconds_fresh(&with_ttl(), 200, &lines), expected, "{lines}");
    }
}

#[test]
fn personal_replies_are_refused_by_name() {
    for (lines, reason) in [
        ("cache-control: No-Store", Reason::NoStore),
        ("cache-control: max-age=9\ncache-control: private=\"x\"", Reason::Private),
        ("cache-control: public, max-age=9\nset-cookie: a=1", Reason::SetCookie),
        ("content-type: text/event-stream; charset=utf-8", Reason::EventStream),
    ] {
        assert_eq!(seconds_fresh(&with_ttl(), 200, lines), Err(reason));
    }
}

#[test]
fn credentials_share_only_on_the_origins_word() {
    for (value, shared) in [
        ("max-age=9", false),
        ("public", false),
        ("public, max-age=9", true),
        ("s-maxage=9", true),
        ("must-revalidate, max-age=9", false),
    ] {
        let lines = format!("cache-control: {value}");
        assert_eq!(meta_of(&with_ttl(), 200, &lines, true).is_ok(), shared, "{value}");
        let anonymous = meta_of(&with_ttl(), 200, &lines, false).unwrap();
        assert_eq!(anonymous.for_tokens, shared, "{value}");
    }
}
