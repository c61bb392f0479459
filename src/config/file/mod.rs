//! The keys of the configuration file, and their defaults.

mod filter;
mod param;
mod redis;
mod route;
mod upstream;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use serde::Deserialize;

pub use self::redis::*;
pub use filter::*;
pub use param::*;
pub use route::*;
pub use upstream::*;

use super::Mistake;
use super::values::{Address, Network, Size, Span, Token};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct File {
    pub server: Server,
    pub admin: Admin,
    pub memory: Memory,
    pub redis: Option<Redis>,
    pub upstreams: BTreeMap<String, Upstream>,
    pub defaults: Route,
    pub routes: Vec<Route>,
    pub filters: BTreeMap<String, Filter>,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [server] table")]
pub struct Server {
    pub listen: Address,
    pub threads: Option<NonZeroUsize>,
    pub trusted_proxies: Vec<Network>,
    pub default_upstream: Option<String>,
    pub max_request_body: Size,
    pub client_timeout: Span,
    pub shutdown_grace: Span,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            listen: Address::loopback(8080),
            threads: None,
            trusted_proxies: Vec::new(),
            default_upstream: None,
            max_request_body: Size::mebibytes(100),
            // Also the idle timeout, so it lies above the 60 s after which most load balancers close first.
            client_timeout: Span::seconds(75),
            shutdown_grace: Span::seconds(30),
        }
    }
}

impl Server {
    pub(super) fn check(&self) -> Result<(), Mistake> {
        at_least("server.client_timeout", self.client_timeout, 1)
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [admin] table")]
pub struct Admin {
    pub listen: Address,
    pub token: Option<Token>,
}

impl Default for Admin {
    fn default() -> Self {
        Self { listen: Address::loopback(9090), token: None }
    }
}

impl Admin {
    pub(super) fn check(&self, server: &Server) -> Result<(), Mistake> {
        if self.token.is_none() && !self.listen.0.ip().is_loopback() {
            let message = "an address that others can reach needs a token; add token = \"${HERDGATE_ADMIN_TOKEN}\"";
            return Err(Mistake::new("admin.listen", message));
        }
        if self.listen == server.listen && self.listen.0.port() != 0 {
            return Err(Mistake::new("admin.listen", "the proxy listens there; pick another port"));
        }
        Ok(())
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [memory] table")]
pub struct Memory {
    pub max_size: Size,
}

impl Default for Memory {
    fn default() -> Self {
        Self { max_size: Size::mebibytes(256) }
    }
}

pub(super) fn at_least(field: &str, span: Span, milliseconds: u64) -> Result<(), Mistake> {
    if span.0 < Duration::from_millis(milliseconds) {
        return Err(Mistake::new(field, format!("too short; give at least \"{milliseconds}ms\"")));
    }
    Ok(())
}
