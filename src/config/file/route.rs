//! A `[[routes]]` table, and `[defaults]`.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Param;
use crate::config::rules::{HeaderRules, KeyRules};
use crate::config::values::{
    HostName, Identity, Name, OneOrMore, Prefix, Rate, ReadMethod, Share, Size, Span, Status, Text,
    Url,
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
    pub params: BTreeMap<String, Param>,
    pub exists: Option<Exists>,
    pub rate_limit: Option<RateLimit>,
    pub compose: Option<BTreeMap<String, Part>>,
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
            params: BTreeMap::new(),
            exists: None,
            rate_limit: None,
            compose: None,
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

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, like { filter = \"albums\", key = \"{id}\" }")]
pub struct Exists {
    pub filter: String,
    pub key: Template,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, like { misses = \"100/s\", per = \"client\" }")]
pub struct RateLimit {
    pub misses: Rate,
    #[serde(default)]
    pub per: Per,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Per {
    #[default]
    Client,
    Route,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, like { path = \"/albums/{id}\" }")]
pub struct Part {
    pub path: Template,
    #[serde(default)]
    pub optional: bool,
}
