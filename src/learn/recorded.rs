//! A line of a journal, as the request that the proxy would see.

use std::net::Ipv4Addr;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Version};
use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

use crate::config::{Route, RouteTable};
use crate::journal::JournalExchange;
use crate::route::{Claims, Peer, Request, Target};

/// Only a path's first parameters are compared.
pub const MAX_PARAMETERS: usize = 8;

/// Digests of a request's path parameters, in the order of its route's pattern.
pub type PathValues = SmallVec<[u64; 4]>;

/// In microseconds since 1970.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub start: u64,
    pub end: u64,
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

    pub fn parameters(&self) -> PathValues {
        let path = self.request.target.path();
        let value = |name| self.settings.parameter(path, name).unwrap_or_default();
        let names = self.settings.pattern.names().take(MAX_PARAMETERS);
        names.map(|name| xxh3_64(value(name).as_bytes())).collect()
    }

    /// A digest of its status and body. `None` if the reply does not show the resource.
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
