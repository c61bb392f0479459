//! A line of a journal, as the request that the proxy would see.

use std::borrow::Cow;
use std::net::Ipv4Addr;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Version};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use crate::body;
use crate::config::{Route, RouteTable};
use crate::journal::{JournalExchange, is_id_name};
use crate::pattern::Template;
use crate::route::{BodyValues, Claims, FilledTags, Peer, Request, Target, params};

/// In microseconds since 1970.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub start: u64,
    pub end: u64,
}

impl Span {
    /// One that covers both.
    pub fn with(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }
}

pub struct Recorded<'a> {
    pub exchange: &'a JournalExchange,
    /// The route's index in the table.
    pub route: usize,
    pub settings: &'a Route,
    pub request: Request,
    pub claims: Option<Claims>,
    pub status: StatusCode,
    pub response: HeaderMap,
    pub span: Span,
}

pub fn target_of(exchange: &JournalExchange) -> Option<Target> {
    Target::new(exchange.host.parse().ok()?, exchange.url.parse().ok()?).ok()
}

pub fn route_of(exchange: &JournalExchange, table: &RouteTable) -> Option<(usize, Target)> {
    let target = target_of(exchange)?;
    let route = table.find(target.host_name(), target.path())?;
    Some((route, target))
}

impl<'a> Recorded<'a> {
    /// `None` if no route takes it.
    pub fn new(exchange: &'a JournalExchange, table: &'a RouteTable) -> Option<Self> {
        let (route, target) = route_of(exchange, table)?;
        let settings = &*table.all[route];
        let mut headers = header_map(&exchange.headers);
        settings.request_headers.remove_from(&mut headers);
        let request = Request {
            method: exchange.method.parse().ok()?,
            version: Version::HTTP_11,
            target,
            headers,
            peer: Peer { ip: Ipv4Addr::LOCALHOST.into(), tls: false },
            extensions: Default::default(),
        };
        let status = StatusCode::from_u16(exchange.status).ok()?;
        // The journal has no token to verify, so it counts as valid unless the origin refused it.
        let passes_auth = settings.auth.is_some() && status != StatusCode::UNAUTHORIZED;
        let claims = if passes_auth { claims_of(exchange) } else { None };
        let response = header_map(&exchange.reply);
        let span = Span { start: exchange.at, end: exchange.end() };
        Some(Self { exchange, route, settings, request, claims, status, response, span })
    }

    pub fn is_write(&self) -> bool {
        self.exchange.mutates || self.request.is_write_on(self.settings)
    }

    /// Format 1 may lack the fields of a write that has no body.
    pub fn body_values(&self) -> Cow<'a, BodyValues> {
        let JournalExchange { values, sent, mutates, status, .. } = self.exchange;
        if values.is_unknown() && sent.is_none() && !mutates && *status < 500 {
            return Cow::Owned(body::no_fields());
        }
        Cow::Borrowed(values)
    }

    /// The holes for its path, its query and the claims that may name the caller, in that order.
    pub fn holes_in_request(&self) -> Vec<String> {
        let mut holes: Vec<_> = self.settings.pattern.names().map(String::from).collect();
        holes.extend(
            params::names_in_query(&self.request.target).map(|name| format!("query.{name}")),
        );
        for (name, _) in self.claims.iter().flat_map(Claims::iter) {
            let is_named =
                self.settings.auth.as_ref().is_some_and(|auth| auth.claims.contains(name));
            if is_named || name == "sub" || is_id_name(name) {
                holes.push(format!("claim.{name}"));
            }
        }
        holes
    }

    /// The values of a template that is one hole. `None` if a purge would not know them.
    pub fn fill(&self, hole: &Template) -> Option<Vec<String>> {
        let place = (self.settings, &self.request.target);
        let filled =
            FilledTags::of_write([hole], place, self.claims.as_ref(), &self.exchange.values);
        filled.unfilled.is_empty().then_some(filled.tags)
    }

    /// A digest of its status, headers and body. `None` if the reply does not show the resource.
    pub fn reply(&self) -> Option<u64> {
        let is_trouble = self.status.is_server_error()
            || matches!(self.status.as_u16(), 304 | 408 | 412 | 416 | 429);
        if is_trouble {
            return None;
        }
        let body = self.exchange.body.as_ref()?;
        Some(xxh3_64_with_seed(body.as_bytes(), self.exchange.status.into()))
    }
}

/// One number for several texts.
pub fn digest<T: AsRef<[u8]>>(seed: u64, texts: impl IntoIterator<Item = T>) -> u64 {
    texts.into_iter().fold(seed, |seed, text| xxh3_64_with_seed(text.as_ref(), seed))
}

fn claims_of(exchange: &JournalExchange) -> Option<Claims> {
    let json = exchange.claims.as_ref()?.get().as_bytes();
    let mut claims = Claims::decode(json)?;
    claims.subject = claims.json("sub").map(|_| xxh3_128(json).to_le_bytes());
    Some(claims)
}

/// Leaves out the lines that are not valid headers.
fn header_map(lines: &[(String, String)]) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (name, value) in lines {
        let Ok(name) = name.parse::<HeaderName>() else { continue };
        let Ok(value) = HeaderValue::from_bytes(value.as_bytes()) else { continue };
        headers.append(name, value);
    }
    headers
}
