//! A recorded read, keyed as the proxy would key it.

use super::recorded::{Recorded, digest};
use crate::config::RouteTable;
use crate::journal::JournalExchange;
use crate::policy::{Reason, Vary};
use crate::route::{RequestKey, key_read};

pub struct RecordedRead<'a> {
    pub recorded: Recorded<'a>,
    pub keyed: Result<RequestKey, Reason>,
    /// Identifies the key of the journal's digests. Reads under different keys are never compared.
    pub journal: u64,
}

impl<'a> RecordedRead<'a> {
    /// `None` for a write, or for a request that no route caches.
    pub fn new(exchange: &'a JournalExchange, table: &'a RouteTable, journal: u64) -> Option<Self> {
        let mut recorded = Recorded::new(exchange, table)?;
        let is_write = recorded.is_write();
        let Recorded { exchange, settings, request, claims, .. } = &mut recorded;
        if is_write || !settings.cache_methods.contains(&request.method) {
            return None;
        }
        let body = match exchange.method.as_str() {
            "GET" | "HEAD" => None,
            _ => Some(exchange.sent.as_deref().unwrap_or_default().as_bytes()),
        };
        let keyed = if exchange.expired {
            Err(Reason::TokenExpired)
        } else {
            let claims = claims.as_ref().ok_or(Reason::NoCredentials);
            key_read(settings, request, claims, body).map(|read| read.keyed)
        };
        Some(Self { recorded, keyed, journal })
    }

    /// Equal for reads that should get equal replies while nothing changes: those that would share an
    /// entry or, if the route would not cache them, those that are the same in every way.
    pub fn identity(&self) -> u64 {
        let Recorded { exchange, settings, request, response, .. } = &self.recorded;
        match (self.keyed, Vary::of(response)) {
            (Ok(RequestKey { key, credentials, .. }), Ok(vary)) if !credentials.are_unkeyed() => {
                let variant = settings.unkeyed(&vary).variant(&key.0, &request.headers);
                digest(self.journal, [&key.0[..], variant.as_bytes()])
            }
            _ => {
                let address = [&exchange.host, &exchange.url];
                let headers = exchange.headers.iter().flat_map(|(name, value)| [name, value]);
                digest(self.journal, address.into_iter().chain(&exchange.sent).chain(headers))
            }
        }
    }
}
