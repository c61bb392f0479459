//! A `[[routes]]` table, and `[defaults]`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Param;
use crate::config::Invalidates;
use crate::config::rules::{HeaderRules, KeyRules};
use crate::config::values::{
    ConfigDuration, Fraction, HostName, Identity, Name, OneOrMore, Prefix, Probability, Rate,
    ReadMethod, Size, Status, Text, TextOrFalse, Url, Volatile,
};
use crate::pattern::{Pattern, Template};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table of route keys")]
pub struct Route {
    /// `{name}` takes a segment, and `{*name}` the rest.
    pub path: OneOrMore<Pattern>,
    /// Names such as `api.example.com` and `*.example.com`. By default, any.
    pub host: Option<OneOrMore<HostName>>,
    /// By default, the default upstream.
    pub upstream: Option<String>,
    /// In place of the upstream's.
    pub timeout: Option<ConfigDuration>,
    /// Taken off the path before the origin sees it.
    pub strip_prefix: Option<Prefix>,
    /// Changes on the way to the origin.
    pub request_headers: HeaderRules,
    /// Changes on the way to the client.
    pub response_headers: HeaderRules,
    /// With false, every read goes to the origin.
    pub cache: bool,
    /// Larger responses stream through.
    pub max_object_size: Size,
    /// For 200, 203 and 204 where the origin states no lifetime.
    pub ttl: Option<ConfigDuration>,
    /// The same for 404 and 410.
    pub negative_ttl: Option<ConfigDuration>,
    /// Shortens those two by up to this share.
    pub jitter: Fraction,
    /// Without a `ttl`, keep a reply for a tenth of the time since its `Last-Modified`.
    pub guess_lifetime: bool,
    /// How long after expiry to serve an entry while it is refreshed.
    pub stale_while_revalidate: ConfigDuration,
    /// How long after expiry to serve an entry if the origin fails.
    pub stale_if_error: Option<ConfigDuration>,
    /// What happens to a request with credentials.
    pub scope: Scope,
    /// Under scope `user`, requests without credentials share one entry.
    pub cache_anonymous: bool,
    /// Credentials beyond the built-in ones.
    pub identity: Vec<Identity>,
    /// The `[auth]` table that a request must pass to use the cache. False overrides a default.
    pub auth: Option<TextOrFalse>,
    /// Callers with equal values of these claims share entries. By default, each has its own.
    pub share_by: Option<Vec<String>>,
    /// A request here ends the credential that it carries.
    pub logout: bool,
    /// What to disregard in the origin's `Cache-Control`.
    pub ignore_origin: Vec<Ignored>,
    /// What happens to a reply that sets a cookie, or has a credential in another header.
    pub set_cookie: SetCookie,
    /// Whether clients' `no-cache`, `max-age` and the like count.
    pub honor_client_cache_control: bool,
    /// POST and QUERY are cached by their body, and OPTIONS by what a preflight asks.
    pub cache_methods: Vec<ReadMethod>,
    /// What goes into the key.
    pub key: KeyRules,
    /// Labels for purging, like `album:{id}`.
    pub tags: Vec<Template>,
    /// A read with any other name in its query is purged by every change.
    pub known_query: Option<Vec<String>>,
    /// With false, a write purges only its `invalidates`.
    pub invalidate_on_write: bool,
    /// Tags that a write purges: one list, or a table with a list for each method and for `"*"`.
    /// A write with no list purges all that the origin gave no lifetime.
    pub invalidates: Invalidates,
    /// Fetch again before a PUT or PATCH is answered.
    pub write_through: bool,
    /// An integer that only grows: a lower one never replaces a higher.
    pub version_header: Option<Name>,
    /// What a read gets from an instance that may have missed a purge.
    pub when_degraded: WhenDegraded,
    /// The share of hits that is compared with the origin, in the background.
    pub verify: Probability,
    /// Fields and headers that `verify`, `replay` and `learn` do not compare.
    pub volatile: Vec<Volatile>,
    /// A hit in this last share of the lifetime starts a refresh.
    pub refresh_ahead: Fraction,
    /// Fetched at the start and before every expiry.
    pub keep_warm: Vec<Url>,
    /// Sent when the origin fails and nothing stale is usable.
    pub fallback: Option<Fallback>,
    /// Rules for path and query parameters. A read that breaks one gets 400.
    pub params: BTreeMap<String, Param>,
    /// A read for an id that the filter lacks gets 404.
    pub exists: Option<Exists>,
    /// For misses, on each instance.
    pub rate_limit: Option<RateLimit>,
    /// Makes the response one JSON object, with a member for each part.
    pub compose: Option<BTreeMap<String, Part>>,
}

impl Default for Route {
    fn default() -> Self {
        Self {
            path: OneOrMore(Vec::new()),
            host: None,
            upstream: None,
            timeout: None,
            strip_prefix: None,
            request_headers: HeaderRules::default(),
            response_headers: HeaderRules::default(),
            cache: true,
            max_object_size: Size::mebibytes(8),
            ttl: None,
            negative_ttl: None,
            jitter: Fraction(0.1),
            guess_lifetime: false,
            stale_while_revalidate: ConfigDuration::seconds(0),
            stale_if_error: None,
            scope: Scope::Auto,
            cache_anonymous: false,
            identity: Vec::new(),
            auth: None,
            share_by: None,
            logout: false,
            ignore_origin: Vec::new(),
            set_cookie: SetCookie::Bypass,
            honor_client_cache_control: false,
            cache_methods: vec![ReadMethod(http::Method::GET), ReadMethod(http::Method::HEAD)],
            key: KeyRules::default(),
            tags: Vec::new(),
            known_query: None,
            invalidate_on_write: true,
            invalidates: Invalidates::default(),
            write_through: false,
            version_header: None,
            when_degraded: WhenDegraded::Serve,
            verify: Probability(0.0),
            volatile: Vec::new(),
            refresh_ahead: Fraction(0.0),
            keep_warm: Vec::new(),
            fallback: None,
            params: BTreeMap::new(),
            exists: None,
            rate_limit: None,
            compose: None,
        }
    }
}

impl Route {
    /// Makes `{reply}` and `{sent}` parameters where the path has them.
    pub fn prefer_parameters(&mut self) {
        let is_parameter =
            |name: &str| self.path.0.iter().any(|path| path.names().any(|own| own == name));
        for tag in self.tags.iter_mut().chain(self.invalidates.all_mut()) {
            tag.prefer_parameters(is_parameter);
        }
    }

    /// The keys that requests matching no route inherit from these defaults.
    pub fn for_unmatched(&self) -> Self {
        // Such requests have no parameters or claims, so only tags without holes can apply.
        let is_fixed = |tag: &Template| tag.names().next().is_none();
        // A guessed lifetime is long, so a tag that purges all routes must purge these entries too.
        let tags = self.tags.iter().filter(|tag| self.guess_lifetime && is_fixed(tag));
        let invalidates = if self.invalidates.all().all(is_fixed) {
            self.invalidates.clone()
        } else {
            Invalidates::default()
        };
        Self {
            tags: tags.cloned().collect(),
            invalidates,
            identity: self.identity.clone(),
            guess_lifetime: self.guess_lifetime,
            ..Self::default()
        }
    }

    pub fn hosts(&self) -> &[HostName] {
        self.host.as_ref().map_or(&[], |hosts| &hosts.0)
    }

    /// For metrics and logs.
    pub fn name_for(&self, pattern: &Pattern) -> String {
        format!("{}{pattern}", self.hosts().first().map_or("", |host| &host.0))
    }

    pub fn auth_name(&self) -> Option<&String> {
        self.auth.as_ref()?.0.as_ref()
    }

    /// `auth` implies scope `user`, with claims in place of the credential where they allow it.
    pub fn effective_scope(&self) -> Scope {
        if self.auth_name().is_some() { Scope::User } else { self.scope }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    Auto,
    Public,
    User,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Ignored {
    Freshness,
    NoStore,
    Private,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SetCookie {
    Bypass,
    Strip,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WhenDegraded {
    Serve,
    Bypass,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table, like { status = 200, body = '[]' }")]
pub struct Fallback {
    pub status: Status,
    pub body: String,
    pub content_type: Option<Text>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table, like { filter = \"albums\", key = \"{id}\" }")]
pub struct Exists {
    pub filter: String,
    pub key: Template,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table, like { misses = \"100/s\", per = \"client\" }")]
pub struct RateLimit {
    pub misses: Rate,
    #[serde(default)]
    pub per: Per,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Per {
    #[default]
    Client,
    Route,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table, like { path = \"/albums/{id}\" }")]
pub struct Part {
    /// `{id}` is a parameter, and `{album.userId}` a field of another part.
    pub path: Template,
    /// Null if it fails.
    #[serde(default)]
    pub optional: bool,
}
