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
    meta_of(rules, status, lines, false).map(|meta| (meta.lifetime - meta.age_on_arrival).as_secs())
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

/// The verdict in a few words: what is stored, the marker, and what the waiters do.
fn summary(request: RequestFacts, rules: &CacheRules, status: u16, lines: &str) -> String {
    let timing = ResponseTiming { received: std::time::SystemTime::now(), delay: Duration::ZERO };
    let status = StatusCode::from_u16(status).unwrap();
    let headers = fields::parse(lines);
    let head = ResponseHead {
        status,
        headers: &headers,
        length: fields::content_length(&headers),
        timing,
    };
    let verdict = decide(&request, &head, rules);
    let store = match &verdict.store {
        Ok(terms) if terms.meta.for_tokens => "for tokens",
        Ok(terms) if terms.is_lifetime_ours => "our lifetime",
        Ok(_) => "its lifetime",
        Err(reason) => reason.name(),
    };
    let marker = match verdict.marker {
        Marker::None => "-".into(),
        Marker::HitForMiss(marker) => format!("{:?}", marker.entries),
        Marker::Pause(time) => format!("{time:?}"),
    };
    let waiters = match verdict.waiters {
        Waiters::Share => "share",
        Waiters::ShareFailure(Some(_)) => "page",
        Waiters::ShareFailure(None) => "status",
        Waiters::ShareWithCaller(_) => "same caller",
        Waiters::OneMoreTries => "one more",
        Waiters::EachAlone => "alone",
    };
    format!("{store}, {marker}, {waiters}")
}

#[test]
fn the_verdict_for_each_caller_status_and_directive() {
    use Credentials::{Claims, Cookie, Guest, None, Own, Token};
    // Scopes `auto` and `public` give None, Token and Cookie; `user` gives Guest and Own; `auth` gives Claims.
    const UNDER_USER: &[Credentials] = &[Guest, Own, Claims];
    const KEYED: &[Credentials] = &[None, Guest, Own, Claims];
    const ALL: &[Credentials] = &[None, Guest, Own, Claims, Token, Cookie];
    const PUBLIC: &str = "cache-control: public, max-age=9";
    const CAREFUL: &str = "cache-control: max-age=9, must-revalidate";
    let table: &[(&[Credentials], u16, &str, &str)] = &[
        (KEYED, 200, "", "our lifetime, -, share"),
        (KEYED, 404, "", "our lifetime, -, share"),
        (KEYED, 200, CAREFUL, "its lifetime, -, share"),
        (&[Token], 200, "", "credentials, Stay, alone"),
        (&[Token], 200, CAREFUL, "credentials, Stay, alone"),
        (&[Token], 200, "cache-control: public", "credentials, Stay, alone"),
        (&[None, Token], 200, PUBLIC, "for tokens, -, share"),
        (&[None, Token], 200, "cache-control: s-maxage=9", "for tokens, -, share"),
        (&[Cookie], 200, PUBLIC, "credentials, -, alone"),
        (KEYED, 200, "cache-control: private", "private, Outdated, alone"),
        (KEYED, 200, "cache-control: no-store", "no-store, Outdated, alone"),
        (KEYED, 200, "cache-control: no-cache", "expired, Outdated, alone"),
        (KEYED, 200, "cache-control: no-cache\netag: \"1\"", "its lifetime, Outdated, alone"),
        (KEYED, 200, "set-cookie: a=1", "set-cookie, Outdated, alone"),
        (KEYED, 200, "x-auth-token: 1", "set-cookie, Outdated, alone"),
        (KEYED, 200, "vary: *", "vary-star, Outdated, alone"),
        (KEYED, 200, "content-length: 9999999", "too-large, Outdated, alone"),
        (KEYED, 206, "", "status, -, alone"),
        (&[None, Guest, Own], 302, "", "status, Outdated, alone"),
        (&[None, Guest, Own], 400, "", "status, -, alone"),
        (&[None], 403, "", "status, -, alone"),
        (&[Guest, Own], 403, "", "status, Revoked, alone"),
        (&[Token, Cookie], 401, "", "credentials, -, alone"),
        (&[Claims], 302, "cache-control: max-age=9", "status, -, one more"),
        (&[Claims], 401, "", "status, -, one more"),
        (&[None, Guest, Own], 503, "", "status, -, page"),
        (&[None], 503, "cache-control: private", "private, -, status"),
        (&[Claims], 503, "", "status, -, status"),
        (&[Token], 503, "", "credentials, Stay, alone"),
        (&[Token], 503, "cache-control: public", "credentials, Stay, alone"),
        (UNDER_USER, 429, "", "status, -, same caller"),
        (KEYED, 429, "retry-after: 7", "status, 7s, same caller"),
        (&[Token, Cookie], 429, "retry-after: 7", "credentials, 7s, same caller"),
    ];
    for &(callers, status, lines, expected) in table {
        for &credentials in callers {
            let request = RequestFacts { credentials, ..RequestFacts::default() };
            let verdict = summary(request, &with_ttl(), status, lines);
            assert_eq!(verdict, expected, "{credentials:?} {status} {lines}");
        }
    }
    let with_left_out = RequestFacts { sent: Sent::WithLeftOut, ..RequestFacts::default() };
    assert_eq!(summary(with_left_out, &with_ttl(), 200, "set-cookie: a=1"), "set-cookie, -, alone");
    for &credentials in ALL {
        let request = RequestFacts { credentials, sent: Sent::AsItCame, ..RequestFacts::default() };
        let reason = if credentials.are_unkeyed() { "credentials" } else { "as-sent" };
        assert_eq!(summary(request, &with_ttl(), 200, PUBLIC), format!("{reason}, -, alone"));
    }
}

#[test]
fn the_verdict_under_each_rule_of_the_route() {
    const CHANGED: &str = "last-modified: Sun, 06 Nov 1994 08:49:37 GMT";
    let no_rules = CacheRules { max_object_size: 1, ..CacheRules::default() };
    let guessing = CacheRules { guess_lifetime: true, ..no_rules.clone() };
    let overruling = CacheRules { ignore_private: true, ignore_no_store: true, ..with_ttl() };
    let stripping = CacheRules { strip_credentials: true, ..with_ttl() };
    for (rules, credentials, lines, expected) in [
        (&no_rules, Credentials::None, CHANGED, "no-freshness"),
        (&guessing, Credentials::None, CHANGED, "our lifetime"),
        (&guessing, Credentials::Token, CHANGED, "credentials"),
        (&overruling, Credentials::None, "cache-control: private, no-store", "our lifetime"),
        (&overruling, Credentials::Own, "cache-control: private, no-store", "our lifetime"),
        (&overruling, Credentials::Guest, "cache-control: private", "private"),
        (&overruling, Credentials::Guest, "cache-control: no-store", "no-store"),
        (&stripping, Credentials::None, "set-cookie: a=1\nx-auth-token: 1", "our lifetime"),
        (&stripping, Credentials::None, "set-cookie: a=1\ncontent-type: text/html", "set-cookie"),
        (&stripping, Credentials::Own, "set-cookie: sessionid=", "set-cookie"),
    ] {
        let verdict =
            summary(RequestFacts { credentials, ..RequestFacts::default() }, rules, 200, lines);
        assert!(verdict.starts_with(expected), "{credentials:?} {lines}: {verdict}");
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
