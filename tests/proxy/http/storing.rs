//! Which responses are stored and for how long (RFC 9111, sections 3 to 5, and RFC 9213).

use super::support::{Fields, alone, date, reply_with};
use crate::lab::{Lab, ok, status};

const CC: &str = "Cache-Control";
const CDN: &str = "CDN-Cache-Control";

/// Each case is a reply and the lifetime of the entry that it leaves, if it may leave one.
async fn expect_lifetimes(lab: &Lab, cases: &[(u16, Fields<'_>, Option<i64>)]) {
    let mut wrong = Vec::new();
    for (index, &(code, fields, expected)) in cases.iter().enumerate() {
        let path = format!("/{index}");
        lab.origin.on(&path, reply_with(status(code), fields));
        lab.first().get(&path).await.expect_status(code);
        let second = lab.first().get(&path).await;
        let lifetime = second.expect_status(code).says("hit").then(|| second.lifetime());
        // Dates and ages are whole seconds, and each may be rounded.
        let right = match (lifetime, expected) {
            (Some(lifetime), Some(expected)) => (expected - 2..=expected + 1).contains(&lifetime),
            _ => lifetime == expected,
        };
        if !right {
            wrong.push(format!("{code} {fields:?}: {lifetime:?}, not {expected:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn cache_control_is_read_by_its_grammar() {
    let cases: &[(u16, Fields, _)] = &[
        (200, &[(CC, "MAX-Age=300")], Some(300)),
        (200, &[(CC, "max-age=\"300\"")], Some(300)),
        (200, &[(CC, "max-age=000300")], Some(300)),
        (200, &[(CC, ", flavour=mild,, max-age=300 ,")], Some(300)),
        (200, &[(CC, "public"), (CC, "max-age=300")], Some(300)),
        (200, &[(CC, "note=\"a, no-store, max-age=5\", max-age=300")], Some(300)),
        (200, &[(CC, "note=\"max-age=300\"")], None),
        (200, &[(CC, "x-max-age=300")], None),
        (200, &[(CC, "max-age=-300")], None),
        (200, &[(CC, "max-age=soon")], None),
        (200, &[(CC, "max-age")], None),
        (200, &[(CC, "max-age=300"), (CC, "No-Store")], None),
    ];
    expect_lifetimes(&alone("").await, cases).await;
}

#[tokio::test]
async fn the_strictest_directive_for_a_shared_cache_decides() {
    let cases: &[(u16, Fields, _)] = &[
        (200, &[(CC, "max-age=900, s-maxage=300")], Some(300)),
        (200, &[(CC, "max-age=900, s-maxage=0")], None),
        (200, &[(CC, "max-age=300, must-revalidate")], Some(300)),
        (200, &[(CC, "max-age=300, proxy-revalidate, immutable")], Some(300)),
        (200, &[(CC, "max-age=300, no-cache")], None),
        (200, &[(CC, "s-maxage=300, private")], None),
        (200, &[(CC, "public, max-age=300, no-store")], None),
        (200, &[(CC, "max-age=300"), ("Pragma", "no-cache")], Some(300)),
        (200, &[(CC, "max-age=300, must-understand, no-store")], Some(300)),
        (299, &[(CC, "max-age=300, must-understand, no-store")], None),
        (299, &[(CC, "max-age=300, must-understand")], None),
    ];
    expect_lifetimes(&alone("").await, cases).await;
}

#[tokio::test]
async fn a_stated_lifetime_covers_any_final_status() {
    let fields: Fields = &[(CC, "max-age=300")];
    let cases = [203, 204, 299, 301, 302, 307, 308, 403, 404, 405, 410, 451, 501, 599]
        .map(|code| (code, fields, Some(300)));
    expect_lifetimes(&alone("").await, &cases).await;
}

#[tokio::test]
async fn expires_counts_from_date_and_yields_to_max_age() {
    let lab = alone("").await;
    let (past, now, future) = (date(-600), date(0), date(600));
    let cases: &[(u16, Fields, _)] = &[
        (200, &[("Date", &now), ("Expires", &future)], Some(600)),
        (200, &[("Date", &past), ("Expires", &future)], Some(1200)),
        (200, &[("Date", &now), ("Expires", &now)], None),
        (200, &[("Date", &now), ("Expires", &past)], None),
        (200, &[("Date", &date(900)), ("Expires", &future)], None),
        (200, &[("Expires", "0")], None),
        (200, &[("Expires", "-1")], None),
        (200, &[("Expires", "next week")], None),
        (200, &[("Expires", &past), (CC, "max-age=300")], Some(300)),
        (200, &[("Expires", "0"), (CC, "s-maxage=300")], Some(300)),
        (200, &[("Expires", &future), (CC, "max-age=0")], None),
    ];
    expect_lifetimes(&lab, cases).await;
}

#[tokio::test]
async fn all_three_date_formats_and_a_huge_max_age_are_understood() {
    let lab = alone("").await;
    for (path, name, value) in [
        ("/imf", "Expires", "Wed, 01 Jan 2059 00:00:00 GMT"),
        ("/rfc850", "Expires", "Wednesday, 01-Jan-59 00:00:00 GMT"),
        ("/asctime", "Expires", "Wed Jan  1 00:00:00 2059"),
        ("/overflow", CC, "max-age=99999999999999999999999999"),
    ] {
        lab.origin.on(path, ok(path).header(name, value));
        lab.first().get(path).await.expect_stored();
        lab.first().get(path).await.expect_body(path).expect_hit();
    }
}

#[tokio::test]
async fn age_on_arrival_is_the_greater_of_age_and_the_time_since_date() {
    let lab = alone("").await;
    let (old, recent) = (date(-500), date(-100));
    let cases: &[(u16, Fields, _)] = &[
        (200, &[(CC, "max-age=300"), ("Age", "300")], None),
        (200, &[(CC, "max-age=300"), ("Age", "99999999999999999999")], None),
        (200, &[(CC, "max-age=300"), ("Age", "400, 0")], None),
        (200, &[(CC, "max-age=300"), ("Age", "0, 400")], Some(300)),
        (200, &[(CC, "max-age=300"), ("Date", &old), ("Age", "0")], None),
        (200, &[(CC, "max-age=300"), ("Date", &recent), ("Age", "400")], None),
        (200, &[(CC, "max-age=300"), ("Date", &date(500))], Some(300)),
        (200, &[(CC, "max-age=300"), ("Date", "yesterday")], Some(300)),
    ];
    expect_lifetimes(&lab, cases).await;

    lab.origin.on("/menu", ok("soup").max_age(300).header("Date", &recent).header("Age", "10"));
    lab.first().get("/menu").await.expect_stored();
    // Two seconds are allowed for the coarseness of `Date`.
    assert!(lab.first().get("/menu").await.expect_header("Date", &recent).age() >= 98);
}

#[tokio::test]
async fn a_guessed_lifetime_is_a_tenth_of_the_time_since_the_last_change() {
    let lab = alone("guess_lifetime = true").await;
    let (now, changed) = (date(0), date(-5000));
    let dated = [("Date", now.as_str()), ("Last-Modified", &changed)];
    let cases: &[(u16, Fields, _)] = &[
        (200, &dated, Some(500)),
        (301, &dated, Some(500)),
        (404, &dated, Some(500)),
        (201, &dated, None),
        (302, &dated, None),
        (403, &dated, None),
        (299, &dated, None),
        (299, &[dated[0], dated[1], (CC, "public")], Some(500)),
        (200, &[dated[0], dated[1], (CC, "max-age=100")], Some(100)),
        (200, &[dated[0], dated[1], ("Expires", "0")], None),
        (200, &[dated[0], ("Last-Modified", &date(-50_000_000))], Some(86_400)),
        (200, &[dated[0], ("Last-Modified", &date(5000))], None),
    ];
    expect_lifetimes(&lab, cases).await;
    expect_lifetimes(&alone("ttl = '100s'\njitter = 0.0").await, &[(200, &dated, Some(100))]).await;
}

#[tokio::test]
async fn a_valid_cdn_cache_control_replaces_cache_control_and_expires() {
    let lab = alone("").await;
    let cases: &[(u16, Fields, _)] = &[
        (200, &[(CDN, "max-age=300")], Some(300)),
        (200, &[(CDN, "max-age=300"), (CC, "s-maxage=900")], Some(300)),
        (200, &[(CDN, "max-age=300"), (CC, "no-store")], Some(300)),
        (200, &[(CDN, "max-age=300"), ("Expires", "0")], Some(300)),
        (200, &[(CDN, "flavour=mild, max-age=300")], Some(300)),
        (200, &[(CDN, "max-age=300"), ("Age", "400")], None),
        (200, &[(CDN, "max-age=0"), (CC, "max-age=900")], None),
        (200, &[(CDN, "no-store"), (CC, "max-age=900")], None),
        (200, &[(CDN, "no-cache"), (CC, "max-age=900")], None),
        (200, &[(CDN, "private"), (CC, "max-age=900")], None),
        (200, &[(CDN, "must-revalidate"), ("Expires", &date(900))], None),
        // One that is empty or does not parse is ignored whole.
        (200, &[(CDN, ""), (CC, "max-age=900")], Some(900)),
        (200, &[(CDN, "max-age=300, ???"), (CC, "max-age=900")], Some(900)),
        (200, &[(CDN, "max-age=\"300\""), (CC, "no-store")], None),
    ];
    expect_lifetimes(&lab, cases).await;
    lab.first().get("/2").await.expect_hit().expect_header(CC, "no-store");
}

#[tokio::test]
async fn fields_that_no_cache_names_are_not_stored() {
    let lab = Lab::with_nodes(2).await;
    let fields: Fields = &[
        (CC, "max-age=60, no-cache=\"X-Table, x-waiter\""),
        ("X-Table", "by-the-window"),
        ("X-Waiter", "Ann"),
        ("X-Kitchen", "open"),
    ];
    lab.origin.on("/menu", reply_with(ok("soup"), fields));
    lab.first().get("/menu").await.expect_stored();
    for node in &lab.nodes {
        let hit = node.get("/menu").await;
        hit.expect_hit().expect_header("X-Kitchen", "open");
        hit.expect_no_header("X-Table").expect_no_header("X-Waiter");
    }
    assert!(!lab.redis().contains("by-the-window").await);
}
