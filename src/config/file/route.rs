//! A `[[routes]]` table, and `[defaults]`.

use serde::Deserialize;

use crate::config::rules::{HeaderRules, KeyRules};
use crate::config::values::{
    HostName, Identity, Name, OneOrMore, Prefix, ReadMethod, Share, Size, Span, Status, Text, Url,
};
use crate::pattern::{Pattern, Template};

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
    pub refresh_ahead: Share,
    pub keep_warm: Vec<Url>,
    pub fallback: Option<Fallback>,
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
            refresh_ahead: Share(0.0),
            keep_warm: Vec::new(),
            fallback: None,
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

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, like { status = 200, body = '[]' }")]
pub struct Fallback {
    pub status: Status,
    pub body: String,
    pub content_type: Option<Text>,
}
