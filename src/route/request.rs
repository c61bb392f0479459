//! A request head in the one form that routes, keys and shared fetches all see.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use http::header::{COOKIE, HOST, HeaderMap, HeaderValue};
use http::uri::PathAndQuery;
use http::{Extensions, Method, Uri, Version};

use super::params;
use crate::config::Route;
use crate::config::values::Url;
use crate::pattern::normal;
use crate::policy::fields;
use crate::policy::roles::{METHOD_OVERRIDES, METHOD_PARAMETER};

const MAX_TARGET_LENGTH: usize = 8192;

/// The other end of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub ip: IpAddr,
    pub tls: bool,
}

impl Peer {
    pub const UNKNOWN: Self = Self { ip: IpAddr::V4(Ipv4Addr::UNSPECIFIED), tls: false };
}

/// The host, path and query that a request is for.
#[derive(Clone, Debug)]
pub struct Target {
    /// In lower case, with the port if one was given.
    host: HeaderValue,
    /// A normal path, and the query as it was sent.
    resource: PathAndQuery,
    /// The path as it was sent, if it differs from the normal path only in its escapes.
    spelling: Option<Arc<str>>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub version: Version,
    pub target: Target,
    /// Without `Host` and hop-by-hop fields. The proxy has also removed what only a trusted proxy may say.
    pub headers: HeaderMap,
    pub peer: Peer,
    /// For the application behind `CacheLayer`.
    pub extensions: Extensions,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RequestError {
    Host,
    Path,
    TooLong,
}

impl Request {
    pub fn new(head: http::request::Parts, peer: Peer) -> Result<Self, RequestError> {
        let mut headers = head.headers;
        let host = take_host(&head.uri, head.version, &mut headers)?;
        fields::remove_hop_by_hop(&mut headers);
        // RFC 9113, section 8.2.3: HTTP/2 may send each cookie on its own, and HTTP/1 must not.
        if head.version == Version::HTTP_2 && headers.get_all(COOKIE).iter().nth(1).is_some() {
            let cookies = fields::joined(&headers, COOKIE, "; ");
            fields::set(&mut headers, COOKIE, cookies);
        }
        let target = Target::new(host, head.uri)?;
        if target.is_whole_server() && head.method != Method::OPTIONS {
            return Err(RequestError::Path);
        }
        Ok(Self {
            method: head.method,
            version: head.version,
            target,
            headers,
            peer,
            extensions: head.extensions,
        })
    }

    /// A GET that this instance sends itself. `host` is used if the URL has none.
    pub fn own(Url(url): &Url, host: &str) -> Result<Self, RequestError> {
        let host = url.authority().map_or(host, |authority| authority.as_str());
        Ok(Self {
            method: Method::GET,
            version: Version::HTTP_11,
            target: Target::new(host.parse().map_err(|_| RequestError::Host)?, url.clone())?,
            headers: HeaderMap::new(),
            extensions: Extensions::new(),
            peer: Peer { ip: Ipv4Addr::LOCALHOST.into(), tls: false },
        })
    }

    pub fn is_write_on(&self, route: &Route) -> bool {
        self.methods().any(|method| route.is_write(&method))
    }

    /// The methods that make this request a write. If none does, as for a GraphQL mutation, its own.
    pub fn writing_methods(&self, route: &Route) -> Vec<Method> {
        let mut methods: Vec<_> = self.methods().filter(|method| route.is_write(method)).collect();
        methods.dedup();
        if methods.is_empty() {
            methods.push(self.method.clone());
        }
        methods
    }

    /// The request's own method, and its method overrides, which the origin may or may not honour.
    fn methods(&self) -> impl Iterator<Item = Method> {
        let lines = self.headers.iter();
        let in_headers = lines.filter(|(name, _)| METHOD_OVERRIDES.contains(&name.as_str()));
        let in_headers = in_headers.filter_map(|(_, value)| method_named(value.as_bytes()));
        let in_query = params::in_query(&self.target, METHOD_PARAMETER);
        let in_query = in_query.filter_map(|value| method_named(value.as_bytes()));
        // An API may have a parameter of that name for another purpose, as in `_method=json`.
        let in_query = in_query.filter(|method| WRITING_METHODS.contains(&method.as_str()));
        std::iter::once(self.method.clone()).chain(in_headers).chain(in_query)
    }

    /// Whether this is the name that the client used, here or at a proxy before us.
    pub fn is_known_as(&self, host_name: &str) -> bool {
        let mut names = self.forwarded_host_names().chain([self.target.host_name()]);
        names.any(|name| name.eq_ignore_ascii_case(host_name))
    }

    /// The names that the client used at proxies before us, without ports.
    pub fn forwarded_host_names(&self) -> impl Iterator<Item = &str> {
        const MAX_HOPS: usize = 4;
        let hosts = fields::list(&self.headers, "x-forwarded-host").take(MAX_HOPS);
        hosts.filter_map(|host| str::from_utf8(host).ok()).map(name_of_host)
    }
}

const WRITING_METHODS: &[&str] = &[
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "MERGE",
    "COPY",
    "MOVE",
    "MKCOL",
    "PROPPATCH",
    "LOCK",
    "UNLOCK",
    "LINK",
    "UNLINK",
    "PURGE",
];

/// Origins read the first of a list.
fn method_named(text: &[u8]) -> Option<Method> {
    let first = fields::members(text).next()?;
    Method::from_bytes(&first.to_ascii_uppercase()).ok()
}

/// RFC 9112, section 3.2: exactly one `Host`, and the target's own authority overrides it.
fn take_host(
    uri: &Uri,
    version: Version,
    headers: &mut HeaderMap,
) -> Result<HeaderValue, RequestError> {
    if headers.get_all(HOST).iter().nth(1).is_some() {
        return Err(RequestError::Host);
    }
    match (uri.authority(), headers.remove(HOST)) {
        (Some(authority), _) => authority.as_str().parse().map_err(|_| RequestError::Host),
        (None, Some(host)) => Ok(host),
        (None, None) if version == Version::HTTP_10 => Ok(HeaderValue::from_static("localhost")),
        (None, None) => Err(RequestError::Host),
    }
}

impl Target {
    pub fn new(host: HeaderValue, uri: Uri) -> Result<Self, RequestError> {
        let resource = uri.into_parts().path_and_query.ok_or(RequestError::Path)?;
        let host = normal_host(host).ok_or(RequestError::Host)?;
        let Some(normal) = normal_resource(&resource)? else {
            return Ok(Self { host, resource, spelling: None });
        };
        // An origin may resolve dot segments and backslashes to a path that another route guards.
        let path = resource.path();
        let is_harmless = !path.contains('\\')
            && normal::escapes(path).is_some_and(|escaped| escaped == normal.path());
        Ok(Self { host, spelling: is_harmless.then(|| path.into()), resource: normal })
    }

    /// Another resource on the same host.
    pub fn with_resource(&self, resource: PathAndQuery) -> Self {
        Self { host: self.host.clone(), resource, spelling: None }
    }

    /// The `*` of `OPTIONS *`.
    pub fn is_whole_server(&self) -> bool {
        self.resource == "*"
    }

    /// The path as it came, if the origin may see that and it is not the normal one.
    pub fn spelling(&self) -> Option<&str> {
        self.spelling.as_deref()
    }

    /// Forgets how the client spelled the URL, for a fetch that is shared by every spelling.
    pub fn normalize(&mut self) {
        self.spelling = None;
        if self.resource.query() == Some("") {
            self.set_query("");
        }
    }

    pub fn host(&self) -> &HeaderValue {
        &self.host
    }

    /// The host without its port.
    pub fn host_name(&self) -> &str {
        name_of_host(self.host.to_str().unwrap_or_default())
    }

    pub fn path(&self) -> &str {
        self.resource.path()
    }

    pub fn resource(&self) -> &PathAndQuery {
        &self.resource
    }

    pub fn set_query(&mut self, query: &str) {
        let mark = if query.is_empty() { "" } else { "?" };
        if let Ok(resource) = format!("{}{mark}{query}", self.path()).try_into() {
            self.resource = resource;
        }
    }

    pub fn query(&self) -> Option<&str> {
        self.resource.query().filter(|query| !query.is_empty())
    }
}

/// Without the port and any trailing dot.
fn name_of_host(host: &str) -> &str {
    let (name, _) = split_port(host);
    name.trim_end_matches('.')
}

fn split_port(host: &str) -> (&str, &str) {
    match host.bytes().rposition(|byte| byte == b':') {
        Some(colon) if !host.ends_with(']') => (&host[..colon], &host[colon + 1..]),
        _ => (host, ""),
    }
}

fn normal_host(host: HeaderValue) -> Option<HeaderValue> {
    let text = host.to_str().ok()?;
    let (name, port) = split_port(text);
    let valid_name = match name.strip_prefix('[').and_then(|name| name.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => name.bytes().all(|b| b.is_ascii_alphanumeric() || matches!(b, b'.' | b'-' | b'_')),
    };
    let valid_length = (1..=255).contains(&name.len());
    let valid_port = port.is_empty() || port.parse::<u16>().is_ok();
    if !(valid_name && valid_length && valid_port) {
        return None;
    }
    if text.bytes().any(|byte| byte.is_ascii_uppercase()) {
        return text.to_ascii_lowercase().parse().ok();
    }
    Some(host)
}

/// `None` if it is normal already.
fn normal_resource(resource: &PathAndQuery) -> Result<Option<PathAndQuery>, RequestError> {
    if resource.as_str().len() > MAX_TARGET_LENGTH {
        return Err(RequestError::TooLong);
    }
    if resource == "*" {
        return Ok(None);
    }
    let mut normal = match normal::path(resource.path()).ok_or(RequestError::Path)? {
        Cow::Owned(normal) if normal != resource.path() => normal,
        _ => return Ok(None),
    };
    if let Some(query) = resource.query() {
        normal.extend(["?", query]);
    }
    normal.try_into().map(Some).map_err(|_| RequestError::Path)
}

#[cfg(test)]
impl Request {
    pub fn get(target: &str, lines: &str) -> Self {
        let (mut head, ()) = http::Request::get(target).body(()).unwrap().into_parts();
        head.headers = fields::parse(lines);
        head.headers.entry(HOST).or_insert(HeaderValue::from_static("h"));
        Self::new(head, Peer { ip: [127, 0, 0, 1].into(), tls: false }).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_names_or_addresses_and_nothing_else() {
        let name = |host: &str| {
            let target = Target::new(host.parse().unwrap(), Uri::from_static("/"));
            target.ok().map(|target| target.host_name().to_owned())
        };
        assert_eq!(name("API.test:8080").as_deref(), Some("api.test"));
        assert_eq!(name("[::1]:80").as_deref(), Some("[::1]"));
        assert_eq!(name("[::1]").as_deref(), Some("[::1]"));
        for host in ["", "a/b", "a@b", "a:b", "a:1:2", "a b", "a:99999"] {
            assert_eq!(name(host), None, "{host}");
        }
    }
}
