//! The cache key: a digest of all that the origin's reply may depend on, except what `Vary` names.

use std::fmt;
use std::hash::{Hash, Hasher};

use http::Method;
use http::header::{ACCEPT, COOKIE, FORWARDED, HeaderMap};
use smallvec::SmallVec;

use super::classify::{ClassifiedHeaders, classify_headers, ignores_cookies};
use super::credentials::{keyed_in_query, names_caller};
use super::{Claims, LeftOut, Request, Role, cookies, forwarded, query, role_on};
use crate::config::file::Scope;
use crate::config::values::Field;
use crate::config::{Route, RouteAuth, SharedBy};
use crate::policy::negotiation::{self, Accept};
use crate::policy::{Credentials, Formats, Reason, Variant, Vary, fields};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(pub [u8; 32]);

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(&self.0[..8]);
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&blake3::Hash::from_bytes(self.0).to_hex())
    }
}

/// A key, and what decides which of its entries the request may take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RequestKey {
    pub key: Key,
    pub credentials: Credentials,
    pub formats: Formats,
    pub audience: Audience,
}

/// An origin may show more to private addresses, so each kind of client has entries of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Audience {
    /// Also every client, on a route that trusts the origin's `Vary`.
    Private,
    Public,
    /// A private client that forwards a public one's request. The origin may treat it as either.
    Relayed,
    /// A request that warms the cache. Its entry is stored as the private clients' variant.
    Everyone,
}

impl Audience {
    /// Turns the private clients' variant into this audience's, and back.
    pub fn shift(self, variant: Variant) -> Variant {
        match self {
            Self::Private | Self::Everyone => variant,
            Self::Public => variant.with_bits_flipped(1),
            Self::Relayed => variant.with_bits_flipped(2),
        }
    }
}

pub struct KeyedRead {
    pub keyed: RequestKey,
    /// It has conditions, a range or directives of its own.
    pub personal: bool,
    pub left_out: LeftOut,
}

impl RequestKey {
    /// For an entry that is the same for everyone.
    pub fn plain(key: Key) -> Self {
        Self {
            key,
            credentials: Credentials::None,
            formats: Formats::Accounted,
            audience: Audience::Private,
        }
    }

    pub fn variant(&self, vary: &Vary, request: &HeaderMap) -> Variant {
        self.audience.shift(vary.variant(&self.key.0, request))
    }
}

/// Computes a read's key, and removes what the key leaves out, so that the origin cannot react to it.
/// A request that must bypass the cache is left as it was.
pub fn key_read(
    route: &Route,
    request: &mut Request,
    claims: Result<&Claims, Reason>,
    body: Option<&[u8]>,
) -> Result<KeyedRead, Reason> {
    if !route.cache {
        return Err(Reason::CacheOff);
    }
    let mut headers = classify_headers(route, request, body.is_some())?;
    let has_credentials = !headers.credentials.is_empty()
        || route.identity.address
        || keyed_in_query(route, request).next().is_some();
    // A browser sends no credentials with a preflight.
    let is_preflight = request.method == Method::OPTIONS && headers.credentials.is_empty();
    if route.scope == Scope::User && !has_credentials && !route.cache_anonymous && !is_preflight {
        return Err(Reason::NoCredentials);
    }
    let mut material = KeyMaterial(SmallVec::from_slice(&route.fingerprint));
    if !is_preflight && let Some(auth) = &route.auth {
        material.add_claims(auth, claims?)?;
    }
    let left_out = leave_out(route, request, &headers);

    let has_unkeyed_cookies =
        headers.credentials.contains(&COOKIE) && !headers.keyed.contains(&COOKIE);
    let credentials = match route.scope {
        Scope::Auto if has_unkeyed_cookies => Credentials::Cookie,
        Scope::Auto if has_credentials => Credentials::Token,
        Scope::Auto | Scope::Public => Credentials::None,
        Scope::User if route.shared_credential().is_some() => Credentials::Claims,
        Scope::User if names_caller(route, request) => Credentials::Own,
        Scope::User => Credentials::Guest,
    };
    let trusted = &route.globals.trusted_proxies;
    if route.scope == Scope::User {
        headers.keyed.append(&mut headers.credentials);
        if route.identity.address {
            material.add(forwarded::client(request, trusted).to_string().as_bytes());
        }
    }
    let audience = if route.distrusts_vary() {
        forwarded::audience(request, trusted)
    } else {
        Audience::Private
    };
    let is_accept_unkeyed = route.distrusts_vary()
        && !headers.keyed.contains(&ACCEPT)
        && Accept::of(&request.headers) != Accept::Other;
    let personal = headers.personal;
    let keyed = RequestKey {
        key: digest(material, route, request, headers, body),
        credentials,
        formats: if is_accept_unkeyed { Formats::AnyOrJson } else { Formats::Accounted },
        audience,
    };
    Ok(KeyedRead { keyed, personal, left_out })
}

fn leave_out(route: &Route, request: &mut Request, headers: &ClassifiedHeaders) -> LeftOut {
    let listed = &route.identity.fields;
    let mut left_out = LeftOut::default();
    if let Some(RouteAuth { from: Field::Cookie(name), .. }) = &route.auth
        && ignores_cookies(route)
    {
        if cookies::except(&request.headers, name).next().is_some() {
            left_out.save_header(request, &COOKIE);
        }
        cookies::keep_only(&mut request.headers, name);
    }

    let removed_credentials =
        if route.scope == Scope::Public { headers.credentials.as_slice() } else { &[] };
    for name in headers.dropped.iter().chain(removed_credentials) {
        let is_credential = role_on(route, name) == Role::Credential
            && (name != COOKIE || cookies::has_others(&request.headers, listed));
        left_out.has_credentials |= is_credential;
        left_out.save_header(request, name);
        request.headers.remove(name);
    }
    if headers.credentials.contains(&COOKIE) {
        if cookies::has_analytics(&request.headers, listed) {
            left_out.save_header(request, &COOKIE);
        }
        cookies::drop_analytics(&mut request.headers, listed);
    }

    if let Some(whole) = request.target.query()
        && route.key.filters_query()
    {
        let kept = query::filtered(whole, &route.key);
        if kept != whole {
            left_out.save_target(request);
            request.target.set_query(&kept);
        }
    }
    left_out
}

fn digest(
    mut material: KeyMaterial,
    route: &Route,
    request: &Request,
    mut headers: ClassifiedHeaders,
    body: Option<&[u8]>,
) -> Key {
    let target = &request.target;
    material.0.push(request.peer.tls.into());
    material.add(if route.preserve_host { target.host().as_bytes() } else { b"" });
    if route.key.ignore_case {
        material.add(target.path().to_ascii_lowercase().as_bytes());
    } else {
        material.add(target.path().as_bytes());
    }
    material.add_query(target.query().unwrap_or_default());

    headers.negotiated.sort_unstable_by(|a, b| a.as_str().cmp(b.as_str()));
    for name in &headers.negotiated {
        material.add(name.as_str().as_bytes());
        material.add(&negotiation::keyed_value(name, &request.headers).unwrap_or_default());
    }
    headers.keyed.sort_unstable_by(|a, b| a.as_str().cmp(b.as_str()));
    for name in &headers.keyed {
        if let Some(from) = route.shared_credential()
            && from.header() == name
        {
            // The claims replace this credential in the key. Any other cookies stay in it.
            if let Field::Cookie(own) = from {
                for cookie in cookies::except(&request.headers, own) {
                    material.add(name.as_str().as_bytes());
                    material.add(cookie);
                }
            }
            continue;
        }
        for line in request.headers.get_all(name) {
            material.add(name.as_str().as_bytes());
            if name == FORWARDED {
                material.add(&without_addresses(line.as_bytes()));
            } else {
                material.add(line.as_bytes());
            }
        }
    }
    if let Some(body) = body {
        // No header has an empty name, so this cannot collide with one.
        material.add(b"");
        material.add(request.method.as_str().as_bytes());
        material.add(blake3::hash(body).as_bytes());
    }
    Key(blake3::hash(&material.0).into())
}

/// `Forwarded` mixes the host and scheme, which shape a reply, with the client's address, which does not.
fn without_addresses(forwarded: &[u8]) -> Vec<u8> {
    let is_address = |pair: &[u8]| {
        let (name, _) = fields::split_once(pair, b'=');
        name.eq_ignore_ascii_case(b"for") || name.eq_ignore_ascii_case(b"by")
    };
    let pairs = forwarded.split_inclusive(|byte| b";,".contains(byte));
    pairs.filter(|pair| !is_address(pair)).flatten().copied().collect()
}

/// Length-prefixed fields, so that different fields never give the same bytes.
struct KeyMaterial(SmallVec<[u8; 256]>);

impl KeyMaterial {
    /// The claims' names, and who vouches for them, are in the route's fingerprint.
    fn add_claims(&mut self, auth: &RouteAuth, claims: &Claims) -> Result<(), Reason> {
        self.add(&claims.kind);
        for client in claims.client() {
            self.add(client.as_bytes());
        }
        if auth.shared_by == SharedBy::Subject {
            self.add(&claims.subject.ok_or(Reason::ClaimMissing)?);
        }
        for name in &auth.claims {
            self.add(claims.json(name).ok_or(Reason::ClaimMissing)?.as_bytes());
        }
        Ok(())
    }

    /// Keeps the order of the parameters, since an origin may sort or sign by it.
    fn add_query(&mut self, text: &str) {
        if text.contains('&') {
            // Avoids the keys of version 0.2, which ignore the order.
            self.add(b"#in order");
        }
        self.add(query::spell(text).as_bytes());
    }

    fn add(&mut self, field: &[u8]) {
        match u8::try_from(field.len()) {
            Ok(length) if length < u8::MAX => self.0.push(length),
            _ => {
                self.0.push(u8::MAX);
                self.0.extend_from_slice(&(field.len() as u64).to_le_bytes());
            }
        }
        self.0.extend_from_slice(field);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::config::tests::route;

    const TTL: &str = "ttl = \"60s\"";

    fn keyed(keys: &str, target: &str, lines: &str) -> RequestKey {
        let anonymous = Err(Reason::NoCredentials);
        key_read(&route(keys), &mut Request::get(target, lines), anonymous, None).unwrap().keyed
    }

    #[test]
    fn unknown_headers_are_keyed_only_where_we_supply_the_lifetime() {
        assert_ne!(keyed(TTL, "/a", "x-tenant: 1"), keyed(TTL, "/a", "x-tenant: 2"));
        assert_eq!(keyed("", "/a", "x-tenant: 1"), keyed("", "/a", "x-tenant: 2"));
        assert_eq!(keyed(TTL, "/a", "user-agent: curl/8\nsec-ch-ua: b"), keyed(TTL, "/a", ""));
    }

    #[test]
    fn unknown_headers_are_keyed_where_we_store_what_the_origin_forbids() {
        let keys = "scope = 'public'\nignore_origin = ['private']";
        assert_ne!(keyed(keys, "/a", "x-tenant: 1"), keyed(keys, "/a", "x-tenant: 2"));
    }

    #[test]
    fn a_listed_credential_is_keyed_and_still_a_credential() {
        let with = |line| keyed("key.headers = ['X-API-Key']", "/a", line);
        assert_ne!(with("x-api-key: 1").key, with("x-api-key: 2").key);
        assert!(with("x-api-key: 1").credentials.are_unkeyed());
    }

    #[test]
    fn the_public_host_is_keyed_and_the_clients_address_is_not() {
        assert_ne!(keyed("", "/a", "x-forwarded-host: a"), keyed("", "/a", "x-forwarded-host: b"));
        let forwarded = |value: &str| keyed("", "/a", &format!("forwarded: {value}"));
        assert_eq!(forwarded("for=1.1.1.1;host=a"), forwarded("for=2.2.2.2;host=a"));
        assert_ne!(forwarded("for=1.1.1.1;host=a"), forwarded("for=1.1.1.1;host=b"));
    }

    #[test]
    fn any_cookie_but_analytics_is_a_credential() {
        assert!(!keyed(TTL, "/a", "cookie: _ga=1; _ga_X=2").credentials.are_unkeyed());
        assert!(keyed(TTL, "/a", "cookie: _ga=1\ncookie: theme=dark").credentials.are_unkeyed());
        assert!(
            keyed("identity = [\"cookie:_ga\"]", "/a", "cookie: _ga=1").credentials.are_unkeyed()
        );
    }

    #[test]
    fn the_order_of_a_query_counts_and_its_escapes_do_not() {
        assert_eq!(keyed("", "/a?x=1&y=2", ""), keyed("", "/a?%78=1&y=2", ""));
        assert_ne!(keyed("", "/a?x=1&y=2", ""), keyed("", "/a?y=2&x=1", ""));
        assert_ne!(keyed("", "/a?x=1&x=2", ""), keyed("", "/a?x=2&x=1", ""));
        assert_ne!(keyed("", "/a?x+y=1&x%20y=2", ""), keyed("", "/a?x%20y=2&x+y=1", ""));
        assert_ne!(keyed("", "/a?x=1%26y=2", ""), keyed("", "/a?x=1&y=2", ""));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn different_requests_have_different_keys(
            one in prop::array::uniform4("[ab]{0,1}"),
            other in prop::array::uniform4("[ab]{0,1}"),
        ) {
            let key = |[host, path, query, value]: &[String; 4]| {
                keyed(TTL, &format!("/{path}?{query}"), &format!("host: h{host}\nx-a: {value}"))
            };
            prop_assert_eq!(key(&one) == key(&other), one == other);
        }
    }
}
