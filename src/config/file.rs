//! The keys of the configuration file, and their defaults.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use serde::Deserialize;

use super::Mistake;
use super::rules::{HeaderRules, KeyRules};
use super::values::{
    Address, HostName, Identity, Name, Namespace, Network, OneOrMore, OriginUrl, Prefix,
    ReadMethod, RedisUrl, Share, Size, Span, Token,
};
use crate::pattern::{Pattern, Template};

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

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [redis] table")]
pub struct Redis {
    pub url: Option<RedisUrl>,
    pub namespace: Namespace,
    pub timeout: Span,
    pub lease_ttl: Span,
    pub confirm_timeout: Span,
    pub member_ttl: Span,
}

impl Default for Redis {
    fn default() -> Self {
        Self {
            url: None,
            namespace: Namespace::default(),
            timeout: Span(Duration::from_millis(250)),
            lease_ttl: Span::seconds(3),
            confirm_timeout: Span(Duration::from_millis(250)),
            member_ttl: Span::seconds(15),
        }
    }
}

impl Redis {
    pub(super) fn check(&self) -> Result<(), Mistake> {
        if self.url.is_none() {
            let message = "add url = \"redis://127.0.0.1:6379\", or remove [redis] to run alone";
            return Err(Mistake::new("redis", message));
        }
        at_least("redis.timeout", self.timeout, 1)?;
        at_least("redis.member_ttl", self.member_ttl, 300)?;
        at_least("redis.lease_ttl", self.lease_ttl, 100)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a named table, like [upstreams.api]")]
pub struct Upstream {
    pub url: Option<OriginUrl>,
    pub preserve_host: bool,
    pub connect_timeout: Span,
    pub timeout: Span,
}

impl Default for Upstream {
    fn default() -> Self {
        Self {
            url: None,
            preserve_host: true,
            connect_timeout: Span::seconds(3),
            timeout: Span::seconds(60),
        }
    }
}

impl Upstream {
    pub(super) fn check(&self, name: &str) -> Result<(), Mistake> {
        let field = |key| format!("upstreams.{name}.{key}");
        if self.url.is_none() {
            return Err(Mistake::new(
                field("url"),
                "is missing; add url = \"http://127.0.0.1:3000\"",
            ));
        }
        at_least(&field("connect_timeout"), self.connect_timeout, 1)?;
        at_least(&field("timeout"), self.timeout, 1)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of route keys")]
pub struct Route {
    pub path: OneOrMore<Pattern>,
    pub host: Option<HostName>,
    pub upstream: Option<String>,
    pub strip_prefix: Option<Prefix>,
    pub request_headers: HeaderRules,
    pub response_headers: HeaderRules,
    pub cache: bool,
    pub max_object_size: Size,
    pub ttl: Option<Span>,
    pub negative_ttl: Option<Span>,
    pub jitter: Share,
    pub stale_while_revalidate: Span,
    pub stale_if_error: Option<Span>,
    pub scope: Scope,
    pub identity: Vec<Identity>,
    pub ignore_origin: Vec<Ignored>,
    pub set_cookie: SetCookie,
    pub honor_client_cache_control: bool,
    pub cache_methods: Vec<ReadMethod>,
    pub key: KeyRules,
    pub tags: Vec<Template>,
    pub invalidate_on_write: bool,
    pub invalidates: Vec<Template>,
    pub write_through: bool,
    pub version_header: Option<Name>,
}

impl Default for Route {
    fn default() -> Self {
        Self {
            path: OneOrMore(Vec::new()),
            host: None,
            upstream: None,
            strip_prefix: None,
            request_headers: HeaderRules::default(),
            response_headers: HeaderRules::default(),
            cache: true,
            max_object_size: Size::mebibytes(8),
            ttl: None,
            negative_ttl: None,
            jitter: Share(0.1),
            stale_while_revalidate: Span::seconds(0),
            stale_if_error: None,
            scope: Scope::Auto,
            identity: Vec::new(),
            ignore_origin: Vec::new(),
            set_cookie: SetCookie::Bypass,
            honor_client_cache_control: false,
            cache_methods: vec![ReadMethod(http::Method::GET), ReadMethod(http::Method::HEAD)],
            key: KeyRules::default(),
            tags: Vec::new(),
            invalidate_on_write: true,
            invalidates: Vec::new(),
            write_through: false,
            version_header: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    Auto,
    Public,
    User,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ignored {
    Freshness,
    NoStore,
    Private,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SetCookie {
    Bypass,
    Strip,
}

fn at_least(field: &str, span: Span, milliseconds: u64) -> Result<(), Mistake> {
    if span.0 < Duration::from_millis(milliseconds) {
        return Err(Mistake::new(field, format!("too short; give at least \"{milliseconds}ms\"")));
    }
    Ok(())
}
