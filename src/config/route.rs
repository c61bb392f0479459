//! One route, checked and with its defaults worked out.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, StatusCode};

use super::file::{self, Ignored, Scope, SetCookie};
use super::mistake::suggest;
use super::rules::{HeaderRules, KeyRules};
use super::values::Identity;
use crate::pattern::{Pattern, Template};
use crate::policy::Rules;
use crate::policy::roles::{Role, role};

const DEFAULT_NEGATIVE_TTL: Duration = Duration::from_secs(10);
const DEFAULT_STALE_IF_ERROR: Duration = Duration::from_secs(300);

/// Redis refuses much longer values, and an entry is more than its body.
const MAX_OBJECT_SIZE: u64 = 256 << 20;

/// One path of a `[[routes]]` table.
#[derive(Debug)]
pub struct Route {
    /// For metrics and logs: the pattern, never a request's path.
    pub name: String,
    pub pattern: Pattern,
    pub host: Option<String>,
    pub upstream: String,
    pub preserve_host: bool,
    pub strip_prefix: Option<String>,
    pub request_headers: HeaderRules,
    pub response_headers: HeaderRules,
    pub cache: bool,
    pub cache_methods: Vec<Method>,
    pub max_object_size: u64,
    pub rules: Rules,
    pub scope: Scope,
    pub identity: Vec<Identity>,
    pub set_cookie: SetCookie,
    pub honor_client_cache_control: bool,
    pub key: KeyRules,
    pub tags: Vec<Template>,
    pub invalidate_on_write: bool,
    pub invalidates: Vec<Template>,
    pub write_through: bool,
    pub version_header: Option<HeaderName>,
    pub refresh_ahead: f64,
    pub fallback: Option<Fallback>,
    pub fingerprint: [u8; 16],
}

#[derive(Debug)]
pub struct Fallback {
    pub status: StatusCode,
    pub content_type: HeaderValue,
    pub body: Bytes,
}

impl From<file::Fallback> for Fallback {
    fn from(keys: file::Fallback) -> Self {
        let usual_type = match serde_json::from_str(&keys.body) {
            Ok(serde::de::IgnoredAny) => "application/json",
            Err(_) => "text/plain; charset=utf-8",
        };
        let content_type =
            keys.content_type.map_or(HeaderValue::from_static(usual_type), |text| text.0);
        Self { status: keys.status.0, content_type, body: keys.body.into() }
    }
}

impl Route {
    pub(super) fn new(
        name: String,
        pattern: &Pattern,
        keys: &file::Route,
        (upstream_name, upstream): (&String, &file::Upstream),
    ) -> Self {
        let (rules, keys) = (rules(keys), keys.clone());
        let route = Self {
            name,
            pattern: pattern.clone(),
            host: keys.host.map(|host| host.0),
            upstream: upstream_name.clone(),
            preserve_host: upstream.preserve_host,
            strip_prefix: keys.strip_prefix.map(|prefix| prefix.0),
            request_headers: keys.request_headers,
            response_headers: keys.response_headers,
            cache: keys.cache,
            cache_methods: keys.cache_methods.into_iter().map(|method| method.0).collect(),
            max_object_size: keys.max_object_size.0,
            rules,
            scope: keys.scope,
            identity: keys.identity,
            set_cookie: keys.set_cookie,
            honor_client_cache_control: keys.honor_client_cache_control,
            key: keys.key,
            tags: keys.tags,
            invalidate_on_write: keys.invalidate_on_write,
            invalidates: keys.invalidates,
            write_through: keys.write_through,
            version_header: keys.version_header.map(|name| name.0),
            refresh_ahead: keys.refresh_ahead.0,
            fallback: keys.fallback.map(Fallback::from),
            fingerprint: [0; 16],
        };
        Self { fingerprint: super::fingerprint::of(&route, upstream), ..route }
    }

    /// Fills templates with the parameters of a path that this route matches.
    pub fn fill<'a>(
        &'a self,
        templates: &'a [Template],
        path: &'a str,
    ) -> impl Iterator<Item = String> {
        templates
            .iter()
            .filter_map(move |template| template.fill(|name| self.pattern.capture(path, name)))
    }
}

fn rules(keys: &file::Route) -> Rules {
    let ttl = keys.ttl.map(|span| span.0);
    // A user's access may have been revoked while the origin is down.
    let stale_if_error =
        if keys.scope == Scope::User { Duration::ZERO } else { DEFAULT_STALE_IF_ERROR };
    Rules {
        ttl,
        negative_ttl: keys.negative_ttl.map(|span| span.0).or(ttl.map(|_| DEFAULT_NEGATIVE_TTL)),
        jitter: keys.jitter.0,
        stale_while_revalidate: keys.stale_while_revalidate.0,
        stale_if_error: keys.stale_if_error.map_or(stale_if_error, |span| span.0),
        ignore_freshness: keys.ignore_origin.contains(&Ignored::Freshness),
        ignore_no_store: keys.ignore_origin.contains(&Ignored::NoStore),
        ignore_private: keys.ignore_origin.contains(&Ignored::Private),
    }
}

/// Finds keys that cannot work together, and names the one to change.
pub(super) fn check(keys: &file::Route) -> Result<(), (&'static str, String)> {
    let rules = rules(keys);
    let caches_get = keys.cache && keys.cache_methods.iter().any(|method| method.0 == Method::GET);
    let is_credential = |name: &HeaderName| {
        role(name.as_str()) == Role::Credential
            || keys.identity.contains(&Identity::Header(name.clone()))
    };
    let conflicts = [
        (keys.path.0.is_empty(), "path", "is missing; add path = \"/{*rest}\" to match everything"),
        (
            keys.max_object_size.0 > MAX_OBJECT_SIZE,
            "max_object_size",
            "too large; the most is \"256MiB\"",
        ),
        (
            keys.write_through && !(keys.invalidate_on_write && keys.cache),
            "write_through",
            "needs `cache` and `invalidate_on_write`; set both to true",
        ),
        (
            keys.cache && rules.ignore_freshness && !rules.supply_lifetimes(),
            "ignore_origin",
            "without the origin's freshness nothing has a lifetime; add a `ttl`",
        ),
        (
            (rules.ignore_no_store || rules.ignore_private) && keys.scope == Scope::Auto,
            "ignore_origin",
            "\"no-store\" and \"private\" can be ignored only if you say whose replies these are; set scope = \"public\" or \"user\"",
        ),
        (
            !keys.keep_warm.is_empty() && keys.scope == Scope::User,
            "keep_warm",
            "under scope \"user\" there is no one to fetch for; remove one of the two",
        ),
        (
            !keys.keep_warm.is_empty() && !caches_get,
            "keep_warm",
            "this route does not cache GET; set `cache` to true, and list GET in `cache_methods`",
        ),
        (
            keys.key.headers.iter().any(|name| name.0 == "x-forwarded-for"),
            "key.headers",
            "X-Forwarded-For is completed only as a request leaves, so it cannot be keyed; remove it",
        ),
        (
            keys.scope == Scope::Public
                && keys.key.headers.iter().any(|name| is_credential(&name.0)),
            "key.headers",
            "scope \"public\" removes credentials, so they cannot be keyed; set scope = \"user\"",
        ),
        (
            keys.key.only_query.is_some() && !keys.key.ignore_query.is_empty(),
            "key",
            "`only_query` already ignores the rest; remove `ignore_query`",
        ),
    ];
    if let Some((_, key, message)) = conflicts.into_iter().find(|(found, ..)| *found) {
        return Err((key, message.into()));
    }
    keys.request_headers.check().map_err(|message| ("request_headers", message))?;
    keys.response_headers.check().map_err(|message| ("response_headers", message))?;
    if let Some(prefix) = &keys.strip_prefix
        && let Some(pattern) = keys.path.0.iter().find(|pattern| !pattern.starts_with(&prefix.0))
    {
        return Err((
            "strip_prefix",
            format!("`{pattern}` does not start with it; begin the path with `{}`", prefix.0),
        ));
    }
    for (key, templates) in [("tags", &keys.tags), ("invalidates", &keys.invalidates)] {
        for name in templates.iter().flat_map(Template::names) {
            check_parameter(name, keys).map_err(|message| (key, message))?;
        }
    }
    Ok(())
}

fn check_parameter(name: &str, keys: &file::Route) -> Result<(), String> {
    match keys.path.0.iter().find(|pattern| pattern.names().all(|own| own != name)) {
        Some(pattern) => Err(format!(
            "`{pattern}` has no parameter `{name}`; {}",
            suggest(name, pattern.names())
        )),
        None => Ok(()),
    }
}
