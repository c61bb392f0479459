//! The values in a request that say who is asking. None is verified here.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::StatusCode;
use http::header::{AUTHORIZATION, COOKIE, HeaderMap, HeaderName, HeaderValue};
use xxhash_rust::xxh3::xxh3_64;

use super::{Key, Request, Role, Target, cookies, forwarded, role, role_on};
use crate::config::file::Scope;
use crate::config::values::Field;
use crate::config::{Globals, Route};
use crate::policy::{Reason, fields, secrets, set_cookie};

const MAX_LENGTH: usize = 16 << 10;
const MAX_IDENTIFYING: usize = 16;

/// The one credential that an `[auth]` table reads.
pub fn only<'a>(from: &'a Field, headers: &'a HeaderMap) -> Result<&'a [u8], Reason> {
    let mut values = values(from, headers);
    match (values.next(), values.next()) {
        (None | Some([]), None) => Err(Reason::NoCredentials),
        (Some(value), None) if value.len() <= MAX_LENGTH => Ok(value),
        // Origins differ on which of several they read.
        _ => Err(Reason::TokenMalformed),
    }
}

fn values<'a>(from: &'a Field, headers: &'a HeaderMap) -> impl Iterator<Item = &'a [u8]> {
    let (lines, cookies) = match from {
        Field::Header(name) => (Some(headers.get_all(name)), None),
        Field::Cookie(name) => (None, Some(cookies::named(headers, name))),
    };
    lines.into_iter().flatten().map(HeaderValue::as_bytes).chain(cookies.into_iter().flatten())
}

/// The credentials in a query, as names and values. `listed` are those that `identity` names.
pub fn in_query<'a>(
    target: &'a Target,
    listed: &'a [String],
) -> impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)> {
    let pairs = url::form_urlencoded::parse(target.query().unwrap_or_default().as_bytes());
    pairs.filter(|(name, value)| !value.is_empty() && is_in_query(name, listed))
}

/// The names of the query's credentials that the key keeps. They stay in the URL under every scope.
pub(super) fn keyed_in_query<'a>(
    route: &'a Route,
    request: &'a Request,
) -> impl Iterator<Item = Cow<'a, str>> {
    let names = in_query(&request.target, &route.identity.parameters).map(|(name, _)| name);
    names.filter(|name| route.key.keeps_parameter(name))
}

pub(super) fn is_in_query(name: &str, listed: &[String]) -> bool {
    secrets::in_query(name) || listed.iter().any(|own| own == name)
}

pub fn values_in_query<'a>(
    target: &'a Target,
    listed: &'a [String],
) -> impl Iterator<Item = Cow<'a, [u8]>> {
    in_query(target, listed).map(|(_, value)| value.into_owned().into_bytes().into())
}

/// The credentials that a 401 ends. They do not depend on the route, since a 401 on one route
/// purges entries on all.
///
/// If the request has `Authorization` or an `[auth]` table's `from`, only those and session cookies
/// count. An API key or another cookie beside them may be shared by all users.
pub fn identifying<'a>(globals: &'a Globals, request: &'a Request) -> Vec<Cow<'a, [u8]>> {
    let headers = &request.headers;
    let in_any = |sources: &'a [Field]| sources.iter().flat_map(|from| values(from, headers));
    let authorization = headers.get_all(AUTHORIZATION).iter().map(HeaderValue::as_bytes);
    let mut found: Vec<_> =
        authorization.chain(in_any(&globals.auth_sources)).map(Cow::Borrowed).collect();
    found.retain(|value| !secrets::is_placeholder(value));
    if found.is_empty() {
        let lines = headers
            .iter()
            .filter(|(name, _)| *name != COOKIE && role(name.as_str()) == Role::Credential)
            .map(|(_, value)| value.as_bytes());
        found.push(cookies::line_without_analytics(headers, &[]).into());
        found.extend(in_any(&globals.identities.fields).chain(lines).map(Cow::Borrowed));
        found.extend(values_in_query(&request.target, &globals.identities.parameters));
        found.extend(cookies::naming_caller(headers, &[]).map(Cow::Borrowed));
    } else {
        found.extend(cookies::sessions(headers).map(Cow::Borrowed));
    }
    found.retain(|value| !secrets::is_placeholder(value));
    found.dedup();
    found.truncate(MAX_IDENTIFYING);
    found
}

/// The credentials that a reply ends: all for a 401, otherwise the sessions whose cookies it clears.
pub fn ended_by<'a>(
    globals: &'a Globals,
    request: &'a Request,
    status: StatusCode,
    reply: &HeaderMap,
) -> Vec<Cow<'a, [u8]>> {
    if status == StatusCode::UNAUTHORIZED {
        return identifying(globals, request);
    }
    let headers = &request.headers;
    let mut cleared = Vec::new();
    for name in set_cookie::cleared(reply) {
        cleared.extend(cookies::named(headers, &name));
    }
    if cleared.is_empty() {
        return Vec::new();
    }
    // If no session cookie remains, any cookie may have been the session, so the whole line ends.
    let has_session = cookies::sessions(headers).any(|value| !cleared.contains(&value));
    let line = cookies::line_without_analytics(headers, &[]);
    let mut ended = identifying(globals, request);
    ended.retain(|value| {
        let value: &[u8] = value;
        cleared.contains(&value) || (!has_session && value == line)
    });
    ended
}

/// Whether a keyed read has a credential that tells its sender from other visitors.
pub fn names_caller(route: &Route, request: &Request) -> bool {
    let names_someone = |(name, value): (&HeaderName, &HeaderValue)| {
        name != COOKIE
            && role_on(route, name) == Role::Credential
            && !secrets::is_placeholder(value.as_bytes())
    };
    let mut parameters = values_in_query(&request.target, &route.identity.parameters);
    route.identity.address
        || request.headers.iter().any(names_someone)
        || cookies::naming_caller(&request.headers, &route.identity.fields).next().is_some()
        || parameters.any(|value| !secrets::is_placeholder(&value))
}

/// Tells apart the callers under one key, as the origin can: by credentials, or else by address.
pub fn caller(route: &Route, request: &Request, key: &Key) -> u64 {
    let digest = |bytes: &[u8]| xxh3_64(blake3::keyed_hash(&key.0, bytes).as_bytes());
    // A sum, so that the order of the headers does not count.
    let mut sum: u64 = 0;
    for (name, line) in &request.headers {
        if role_on(route, name) == Role::Credential {
            sum = sum.wrapping_add(digest(line.as_bytes()));
        }
    }
    if route.identity.address || !(route.signs_requests() || names_caller(route, request)) {
        let address = forwarded::client(request, &route.globals.trusted_proxies);
        sum = sum.wrapping_add(digest(forwarded::subscriber(address).to_string().as_bytes()));
    }
    sum
}

/// The part of a credential that is the same in every spelling: all but its scheme. For a JWT it is
/// the payload, because an ECDSA signature can be changed without the key.
pub fn essence(credential: &[u8]) -> &[u8] {
    let after_scheme = match fields::split_once(credential, b' ') {
        (scheme, Some(rest)) if scheme.iter().all(u8::is_ascii_alphabetic) => rest.trim_ascii(),
        _ => credential,
    };
    payload(credential).unwrap_or(after_scheme)
}

/// The payload in base64, if the credential is a single JWT.
pub fn payload(credential: &[u8]) -> Option<&[u8]> {
    let pieces: Vec<_> = credential.splitn(4, |&byte| byte == b'.').collect();
    match pieces[..] {
        [_, payload, _] if is_json_object(payload) => Some(payload),
        _ => None,
    }
}

/// The earliest `exp` of the JWTs in the credentials that are part of a read's key.
pub fn expiry(route: &Route, request: &Request) -> Option<SystemTime> {
    let in_query = values_in_query(&request.target, &route.identity.parameters);
    let in_headers =
        if route.scope == Scope::User { header_expiry(route, &request.headers) } else { None };
    in_query.filter_map(|value| expiry_of(&value)).chain(in_headers).min()
}

fn header_expiry(route: &Route, headers: &HeaderMap) -> Option<SystemTime> {
    let unkeyed = route.shared_credential().and_then(|from| only(from, headers).ok());
    let lines = headers.iter().filter(|(name, _)| role_on(route, name) == Role::Credential);
    let values = lines.flat_map(|(_, line)| line.as_bytes().split(|&byte| byte == b';'));
    let is_keyed = |value: &&[u8]| {
        let Some(unkeyed) = unkeyed else { return true };
        let value = value.trim_ascii();
        let (_, cookie_value) = fields::split_once(value, b'=');
        value != unkeyed && cookie_value != Some(unkeyed)
    };
    values.filter(is_keyed).filter_map(expiry_of).min()
}

/// The earliest `exp` of the JWTs in a credential. A token may be inside other text, such as JSON,
/// so each piece that follows a dot is tried as a payload.
pub fn expiry_of(credential: &[u8]) -> Option<SystemTime> {
    let pieces = credential.split(|&byte| byte == b'.').skip(1);
    pieces.filter(|piece| is_json_object(piece)).filter_map(payload_expiry).min()
}

fn payload_expiry(encoded: &[u8]) -> Option<SystemTime> {
    #[derive(serde::Deserialize)]
    struct Payload {
        exp: f64,
    }
    let json = URL_SAFE_NO_PAD.decode(encoded).ok()?;
    let payload: Payload = serde_json::from_slice(&json).ok()?;
    Some(time_of(payload.exp))
}

/// Converts a JWT's seconds since 1970, clamped to what `SystemTime` holds on every platform.
pub fn time_of(seconds: f64) -> SystemTime {
    const YEAR_9999: f64 = 253_402_300_799.0;
    let since = Duration::try_from_secs_f64(seconds.min(YEAR_9999)).unwrap_or_default();
    SystemTime::UNIX_EPOCH + since
}

/// In base64, a `{` followed by a quote, a space or a line break starts with `ey` or `ew`.
fn is_json_object(piece: &[u8]) -> bool {
    matches!(piece, [b'e', b'y' | b'w', ..])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn token(payload: &str) -> String {
        format!("eyJhbGciOiJub25lIn0.{}.c2ln", URL_SAFE_NO_PAD.encode(payload))
    }

    #[test]
    fn an_expiry_is_found_wherever_the_token_stands() {
        for payload in [r#"{"exp":1000}"#, "{ \"exp\": 1000.0 }", "{\n \"exp\": 1e3\n}"] {
            for around in ["Bearer @", "@", "session=@", r#"a={"access":"@"}"#, "s%3A@.signed"] {
                let value = around.replace('@', &token(payload));
                assert_eq!(expiry_of(value.as_bytes()), Some(time_of(1000.0)), "{value}");
            }
        }
        assert_eq!(expiry_of(token("{}").as_bytes()), None);
        assert_eq!(expiry_of(b"Basic eyJ.eyJ.eyJ"), None);
    }

    #[test]
    fn beside_authorization_only_a_session_cookie_identifies() {
        let globals = Globals::default();
        let parse = |lines: &str| Request::get("/", lines);
        let cookies = "cookie: _ga=1; theme=dark; sessionid=s; csrftoken=c";
        let with_token = parse(&format!("{cookies}\nauthorization: Bearer t"));
        assert_eq!(identifying(&globals, &with_token), [b"Bearer t".as_slice(), b"s"]);
        let expected = [b"theme=dark; sessionid=s; csrftoken=c".as_slice(), b"s"];
        assert_eq!(identifying(&globals, &parse(cookies)), expected);
        assert!(identifying(&globals, &parse("cookie: _ga=1")).is_empty());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_number_is_a_time_and_order_is_kept(one: f64, other: f64) {
            prop_assert!(time_of(one.min(other)) <= time_of(one.max(other)));
        }
    }
}
