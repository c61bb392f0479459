//! An `[auth.NAME]` table, checked against the routes that use it.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::uri::PathAndQuery;
use jsonwebtoken::DecodingKey;

use super::file::{self, File, Scope, at_least};
use super::route_table::upstream;
use super::values::{Certificates, ConfigDuration, Field, Identity, TextOrFalse, Url};
use super::{ConfigError, Route, RouteTable};
use crate::pattern::{Hole, Pattern, Template};

pub(super) const DEFAULT_CHECK_TTL: ConfigDuration = ConfigDuration::seconds(30);

#[derive(Debug)]
pub enum Auth {
    Jwt(Box<Jwt>),
    /// The check's answers are cached under this hidden route, which no client can reach.
    Check(Arc<Route>),
}

#[derive(Clone, Debug)]
pub struct Jwt {
    pub keys: KeySource,
    /// `None` if a token must have no `iss`.
    pub issuer: Option<String>,
    /// `None` if a token must have no `aud`.
    pub audience: Option<String>,
    /// The claims that the configuration uses. All others are dropped.
    pub claims: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum KeySource {
    Fixed(DecodingKey),
    Jwks(JwksUrl),
}

#[derive(Clone, Debug, PartialEq)]
pub struct JwksUrl {
    pub url: Url,
    pub ca: Option<Certificates>,
}

/// The extra settings of a `check`'s hidden route.
#[derive(Debug)]
pub struct Check {
    pub path: PathAndQuery,
    pub ttl: Duration,
    /// The claims that the configuration uses. No others reach Redis.
    pub claims: Vec<String>,
}

/// A route's `auth` and `share_by`.
#[derive(Debug)]
pub struct RouteAuth {
    pub name: String,
    pub from: Field,
    pub shared_by: SharedBy,
    /// The claims in the cache key: those in `share_by`, and those that the route's tags use.
    pub claims: Vec<String>,
    /// Who vouches for the claims: the JWT's issuer and audience, or the check's path and upstream.
    pub(super) authority: String,
}

/// Who shares an entry, beyond having equal `claims`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SharedBy {
    /// The route has `share_by`.
    Claims,
    /// Tokens of one subject that differ only in when they were issued.
    Subject,
    /// A check's answer need not name the user, so the credential stays in the key.
    Credential,
}

/// The key to change, and the message.
type Mistake = (&'static str, String);

impl RouteAuth {
    pub(super) fn new(name: &str, auth: &file::Auth, keys: &file::Route) -> Self {
        let in_tags = keys.tags.iter().flat_map(Template::claims);
        let listed = keys.share_by.iter().flatten().map(String::as_str);
        Self {
            name: name.into(),
            from: auth.from.clone(),
            shared_by: match (&keys.share_by, &auth.jwt) {
                (Some(_), _) => SharedBy::Claims,
                (None, Some(_)) => SharedBy::Subject,
                (None, None) => SharedBy::Credential,
            },
            claims: sorted(listed.chain(in_tags)),
            authority: authority(auth),
        }
    }
}

fn authority(auth: &file::Auth) -> String {
    if let Some(jwt) = &auth.jwt {
        format!("jwt\n{}\n{}", text_or_empty(&jwt.issuer), text_or_empty(&jwt.audience))
    } else if let Some(check) = &auth.check {
        format!("check\n{}\n{}", check.path.0, check.upstream.as_deref().unwrap_or_default())
    } else {
        String::new()
    }
}

fn text_or_empty(value: &Option<TextOrFalse>) -> &str {
    match value {
        Some(TextOrFalse(Some(text))) => text,
        _ => "",
    }
}

impl Auth {
    pub(super) fn compile(
        name: &str,
        keys: &file::Auth,
        file: &File,
        table: &RouteTable,
        folder: &Path,
    ) -> Result<Self, ConfigError> {
        let field = |key: &str| format!("auth.{name}.{key}").trim_end_matches('.').to_owned();
        let blame = |(key, message): Mistake| ConfigError::new(field(key), message);
        let uses_it =
            |route: &&Arc<Route>| route.auth.as_ref().is_some_and(|auth| auth.name == name);
        let routes: Vec<_> = table.all.iter().filter(uses_it).collect();
        let claims = used_claims(keys, &routes);
        match (&keys.jwt, &keys.check) {
            (Some(jwt), None) => {
                let jwt = Jwt::compile(jwt, claims, folder).map_err(blame)?;
                Ok(Self::Jwt(Box::new(jwt)))
            }
            (None, Some(check)) => {
                let ttl = check.ttl.unwrap_or(DEFAULT_CHECK_TTL);
                at_least(&field("check.ttl"), ttl, 1)?;
                let first_route = routes.first().copied().or(table.all.first());
                let default_upstream = first_route.map_or("", |route| route.upstream.as_str());
                let chosen = check.upstream.as_deref().unwrap_or(default_upstream);
                let upstream = upstream(file, chosen, &field("check.upstream"))?;
                let plain = file::Route {
                    scope: Scope::User,
                    identity: vec![Identity::Field(keys.from.clone())],
                    tags: check.tags.clone(),
                    request_headers: check.request_headers.clone(),
                    ..Default::default()
                };
                let path = check_path(check, &keys.from).map_err(blame)?;
                let name = format!("auth:{name}");
                let pattern = Pattern::everything();
                let route = Route::new(name, &pattern, &plain, upstream, &table.globals);
                Ok(Self::Check(route.for_check(Check { path, ttl: ttl.0, claims }).into()))
            }
            _ => Err(blame((
                "",
                "give one of `jwt`, for tokens that herdgate verifies, and `check`, to ask the origin"
                    .into(),
            ))),
        }
    }
}

/// The claims that the routes' keys and `invalidates`, or the check's tags, refer to.
fn used_claims(keys: &file::Auth, routes: &[&Arc<Route>]) -> Vec<String> {
    let in_keys = routes.iter().flat_map(|route| &route.auth).flat_map(|auth| &auth.claims);
    let invalidates = routes.iter().flat_map(|route| route.invalidates.all());
    let check_tags = keys.check.iter().flat_map(|check| &check.tags);
    let in_templates = invalidates.chain(check_tags).flat_map(Template::claims);
    sorted(in_keys.map(String::as_str).chain(in_templates))
}

impl Jwt {
    fn compile(keys: &file::Jwt, claims: Vec<String>, folder: &Path) -> Result<Self, Mistake> {
        let is_https =
            keys.jwks_url.as_ref().is_some_and(|url| url.0.scheme_str() == Some("https"));
        if keys.ca.is_some() && !is_https {
            return Err(("jwt.ca", "is for a `jwks_url` with https://; remove this key".into()));
        }
        let source = match (&keys.jwks_url, &keys.secret, &keys.public_key) {
            (Some(url), None, None) if url.0.host().is_none() => {
                return Err(("jwt.jwks_url", "give a full URL, with https://".into()));
            }
            (Some(url), None, None) => {
                let mut ca = keys.ca.clone();
                if let Some(ca) = &mut ca {
                    ca.load(folder).map_err(|hint| ("jwt.ca", hint))?;
                }
                KeySource::Jwks(JwksUrl { url: url.clone(), ca })
            }
            // With a public key as the HMAC secret, anyone could sign tokens.
            (None, Some(secret), None) if secret.0.contains("-----BEGIN") => {
                return Err(("jwt.secret", "this is a PEM key; give it as `public_key`".into()));
            }
            (None, Some(secret), None) => KeySource::Fixed(
                DecodingKey::from_secret(secret.0.as_bytes())
                    .map_err(|error| ("jwt.secret", error.to_string()))?,
            ),
            (None, None, Some(key)) => {
                KeySource::Fixed(key.load(folder).map_err(|hint| ("jwt.public_key", hint))?)
            }
            _ => return Err(("jwt", "give one of `jwks_url`, `secret` and `public_key`".into())),
        };
        let issuer = keys.issuer.clone().ok_or_else(|| missing("jwt.issuer", "iss"))?;
        let audience = keys.audience.clone().ok_or_else(|| missing("jwt.audience", "aud"))?;
        Ok(Self { keys: source, issuer: issuer.0, audience: audience.0, claims })
    }
}

fn missing(key: &'static str, claim: &str) -> Mistake {
    (key, format!("is missing; give the tokens' `{claim}`, or false if they have none"))
}

fn check_path(check: &file::Check, from: &Field) -> Result<PathAndQuery, Mistake> {
    let mut holes = check.tags.iter().flat_map(|tag| tag.names().zip(tag.holes()));
    if let Some((name, _)) = holes.find(|(_, hole)| !matches!(hole, Hole::Claim(_))) {
        let name = name.strip_prefix("reply.").unwrap_or(name);
        let hint = format!("only the reply's members can fill these; write `{{claim.{name}}}`");
        return Err(("check.tags", hint));
    }
    check.request_headers.check().map_err(|hint| ("check.request_headers", hint))?;
    if check.request_headers.names().any(|name| name == from.header()) {
        let hint = format!("`{}` carries the credential to check; leave it out", from.header());
        return Err(("check.request_headers", hint));
    }
    let url = &check.path.0;
    match url.path_and_query() {
        Some(path) if url.host().is_none() => Ok(path.clone()),
        _ => {
            let hint = "is asked of an upstream; write just a path, like \"/whoami\"";
            Err(("check.path", hint.into()))
        }
    }
}

fn sorted<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    names.collect::<BTreeSet<_>>().into_iter().map(Into::into).collect()
}
