//! The cache key: a digest of all that the origin's reply may depend on, short of `Vary`.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};

use http::Method;
use http::header::{COOKIE, FORWARDED, HeaderName};
use smallvec::SmallVec;

use super::credentials::{in_query, names_caller};
use super::{Claims, Request, Role, cookies, forwarded, query, role};
use crate::config::file::Scope;
use crate::config::values::{Field, Name};
use crate::config::{Route, RouteAuth, SharedBy};
use crate::policy::{Credentials, Reason, fields};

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

/// A key, and whether the request may take any entry under it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RequestKey {
    pub key: Key,
    pub credentials: Credentials,
}

/// Keys a read, and takes from it whatever the key leaves out, so that the origin cannot react to it.
/// A request that must bypass the cache is left as it was. Also says whether it has personal headers.
pub fn key_read(
    route: &Route,
    request: &mut Request,
    claims: Result<&Claims, Reason>,
    body: Option<&[u8]>,
) -> Result<(RequestKey, bool), Reason> {
    if !route.cache {
        return Err(Reason::CacheOff);
    }
    let ClassifiedHeaders { mut keyed, credentials, dropped, personal } =
        classify_headers(route, request, body.is_some())?;
    let has_credentials = !credentials.is_empty()
        || route.identity.address
        || credentials_in_query(route, request).next().is_some();
    // A browser sends no credentials with a preflight.
    let is_preflight = request.method == Method::OPTIONS && credentials.is_empty();
    if route.scope == Scope::User && !has_credentials && !route.cache_anonymous && !is_preflight {
        return Err(Reason::NoCredentials);
    }
    let mut material = KeyMaterial(SmallVec::from_slice(&route.fingerprint));
    if let Some(auth) = route.auth.as_ref().filter(|_| !is_preflight) {
        material.add_claims(auth, claims?)?;
        if let Field::Cookie(name) = &auth.from
            && ignores_cookies(route)
        {
            cookies::keep_only(&mut request.headers, name);
        }
    }
    for name in dropped.iter().chain(credentials.iter().filter(|_| route.scope == Scope::Public)) {
        request.headers.remove(name);
    }
    if credentials.contains(&COOKIE) {
        cookies::drop_analytics(&mut request.headers, &route.identity.fields);
    }
    if let Some(query) = request.target.query().filter(|_| route.key.filters_query()) {
        request.target.set_query(&query::filtered(query, &route.key));
    }
    let kind = match route.scope {
        Scope::Auto if credentials.contains(&COOKIE) && !keyed.contains(&COOKIE) => {
            Credentials::Cookie
        }
        Scope::Auto if has_credentials => Credentials::Token,
        Scope::Auto | Scope::Public => Credentials::None,
        Scope::User if route.shared_credential().is_some() => Credentials::Claims,
        Scope::User if names_caller(route, request) => Credentials::Own,
        Scope::User => Credentials::Guest,
    };
    if route.scope == Scope::User {
        keyed.extend(credentials);
        if route.identity.address {
            let address = forwarded::client(request, &route.globals.trusted_proxies);
            material.add(address.to_string().as_bytes());
        }
    }
    keyed.sort_unstable_by(|a, b| a.as_str().cmp(b.as_str()));
    let key = digest(material, route, request, &keyed, body);
    Ok((RequestKey { key, credentials: kind }, personal))
}

/// The names of those that the key keeps. They stay in the URL under every scope.
fn credentials_in_query<'a>(
    route: &'a Route,
    request: &'a Request,
) -> impl Iterator<Item = Cow<'a, str>> {
    let names = in_query(&request.target, &route.identity.parameters).map(|(name, _)| name);
    names.filter(|name| route.key.keeps_parameter(name))
}

/// What `key_read` does with each header, by name. Values may be secrets.
#[derive(serde::Serialize)]
pub struct KeyReport {
    pub headers: Vec<String>,
    pub credentials: Vec<String>,
    pub dropped_headers: Vec<String>,
    pub dropped_query: Vec<String>,
}

pub fn report(route: &Route, request: &Request, has_body: bool) -> KeyReport {
    let mut classified = classify_headers(route, request, has_body).unwrap_or_default();
    if let Some(from) = route.shared_credential() {
        let has_other_cookies = matches!(from, Field::Cookie(own) if !ignores_cookies(route)
            && cookies::except(&request.headers, own).next().is_some());
        classified.credentials.retain(|name| name != from.header() || has_other_cookies);
    }
    let names = |names: Names| names.iter().map(HeaderName::to_string).collect();
    let mut credentials: Vec<String> = names(classified.credentials);
    if route.scope != Scope::Public {
        credentials
            .extend(credentials_in_query(route, request).map(|name| format!("query:{name}")));
        credentials.extend(route.identity.address.then(|| "address".into()));
    }
    let pairs = url::form_urlencoded::parse(request.target.query().unwrap_or_default().as_bytes());
    KeyReport {
        headers: names(classified.keyed),
        credentials,
        dropped_headers: names(classified.dropped),
        dropped_query: pairs
            .map(|(name, _)| name.into_owned())
            .filter(|name| !route.key.keeps_parameter(name))
            .collect(),
    }
}

fn ignores_cookies(route: &Route) -> bool {
    route.key.ignore_headers.iter().any(|ignored| ignored.0 == COOKIE)
}

type Names = SmallVec<[HeaderName; 2]>;

#[derive(Default)]
struct ClassifiedHeaders {
    keyed: Names,
    credentials: Names,
    dropped: Names,
    personal: bool,
}

fn classify_headers(
    route: &Route,
    request: &Request,
    has_body: bool,
) -> Result<ClassifiedHeaders, Reason> {
    let (mut classified, headers) = (ClassifiedHeaders::default(), &request.headers);
    for name in headers.keys() {
        let among = |names: &[Name]| names.iter().any(|listed| listed.0 == name);
        let list = match role_on(route, name) {
            _ if route.auth.as_ref().is_some_and(|auth| auth.from.header() == name) => {
                &mut classified.credentials
            }
            _ if among(&route.key.ignore_headers) => &mut classified.dropped,
            Role::Credential
                if name == COOKIE && !cookies::has_others(headers, &route.identity.fields) =>
            {
                &mut classified.dropped
            }
            Role::Credential => {
                if route.scope == Scope::Auto && among(&route.key.headers) {
                    classified.keyed.push(name.clone());
                }
                &mut classified.credentials
            }
            Role::Precondition => return Err(Reason::Precondition),
            Role::Personal => {
                classified.personal = true;
                continue;
            }
            Role::Address => &mut classified.keyed,
            Role::Unknown
                if route.rules.overrule_origin()
                    || route.auth.is_some()
                    || request.method == Method::OPTIONS
                    || (has_body && name.as_str().starts_with("content-")) =>
            {
                &mut classified.keyed
            }
            Role::Unknown | Role::Harmless if among(&route.key.headers) => &mut classified.keyed,
            Role::Unknown | Role::Harmless => continue,
        };
        list.push(name.clone());
    }
    Ok(classified)
}

pub fn role_on(route: &Route, name: &HeaderName) -> Role {
    match role(name.as_str()) {
        _ if route.rules.credential_headers.contains(name) => Role::Credential,
        Role::Address if !route.preserve_host && names_client_host(name) => Role::Personal,
        role => role,
    }
}

fn names_client_host(name: &HeaderName) -> bool {
    matches!(name.as_str(), "x-forwarded-host" | "x-forwarded-port" | "forwarded")
}

fn digest(
    mut material: KeyMaterial,
    route: &Route,
    request: &Request,
    headers: &[HeaderName],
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
    material.add(query::normal_form(target.query().unwrap_or_default()).as_bytes());
    for name in headers {
        if let Some(from) = route.shared_credential().filter(|from| from.header() == name) {
            // The claims stand for it, but not for the cookies beside it.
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
        // No header has an empty name, so none can be taken for this.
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

/// Fields with their lengths in front, so that no byte can pass from one to the next.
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
        key_read(&route(keys), &mut Request::get(target, lines), anonymous, None).unwrap().0
    }

    #[test]
    fn unknown_headers_are_keyed_only_where_we_supply_the_lifetime() {
        assert_ne!(keyed(TTL, "/a", "x-tenant: 1"), keyed(TTL, "/a", "x-tenant: 2"));
        assert_eq!(keyed("", "/a", "x-tenant: 1"), keyed("", "/a", "x-tenant: 2"));
        assert_eq!(keyed(TTL, "/a", "user-agent: a\nsec-ch-ua: b"), keyed(TTL, "/a", ""));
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
    fn order_counts_within_one_name_only() {
        assert_eq!(keyed("", "/a?x=1&y=2", ""), keyed("", "/a?y=2&%78=1", ""));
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
