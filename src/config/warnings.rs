//! Warnings about settings that work, but are probably not what was meant.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::ConfigError;
use super::file::{self, File};
use super::route_check::is_credential;
use crate::pattern::{Shape, Template};

/// RFC 7518, section 3.2.
const LEAST_SECRET_BYTES: usize = 32;

pub(super) fn of(file: &File) -> Vec<ConfigError> {
    let mut warnings = Vec::new();
    let mut warn = |field, message| warnings.push(ConfigError::new(field, message));
    let tags = KnownTags::of(file);
    for (index, route) in file.routes.iter().enumerate() {
        for message in tags.complaints(route.invalidates.all()) {
            warn(format!("routes[{index}].invalidates"), message);
        }
        for host in route.hosts() {
            let typed = &host.0;
            let Some(name) = typed.strip_prefix('.') else { continue };
            let message = format!("`{typed}` matches no host; write [\"{name}\", \"*.{name}\"]");
            warn(format!("routes[{index}].host"), message);
        }
        if shares_without_naming_a_user(route, file) {
            let message = "anyone for whom the check answers 200 shares these entries; so that it must \
                           also name a user, give it tags = [\"user:{claim.id}\"]";
            warn(format!("routes[{index}].share_by"), message.into());
        }
        if route.compose.is_none()
            && let Some(name) =
                route.request_headers.set.keys().find(|name| is_credential(&name.0, route))
        {
            let message = format!(
                "`{}` is added to every request here, so it also signs writes from anyone who can \
                 reach the proxy; make sure that it only allows reading",
                name.0
            );
            warn(format!("routes[{index}].request_headers"), message);
        }
    }
    for (name, database) in &file.databases {
        for message in tags.complaints(database.tags()) {
            warn(format!("databases.{name}.invalidates"), message);
        }
        for parameter in &database.url.ignored {
            warn(
                format!("databases.{name}.url"),
                format!("the parameter `{parameter}` is ignored"),
            );
        }
    }
    for (name, upstream) in &file.upstreams {
        if upstream.quota.is_some() && upstream.health_path.is_some() {
            let message = "each instance asks it every second, which `quota` does not count";
            warn(format!("upstreams.{name}.health_path"), message.into());
        }
    }
    for (name, auth) in &file.auth {
        if let Some((key, message)) = auth.jwt.as_ref().and_then(weakness) {
            warn(format!("auth.{name}.jwt.{key}"), message.into());
        }
    }
    warnings
}

/// True if everyone who passes the route's auth check shares entries, and no tag needs a claim.
fn shares_without_naming_a_user(route: &file::Route, file: &File) -> bool {
    let auth = route.auth_name().and_then(|name| file.auth.get(name));
    let Some(check) = auth.and_then(|auth| auth.check.as_ref()) else { return false };
    let names_claim = |tags: &[Template]| tags.iter().any(|tag| tag.claims().next().is_some());
    route.share_by.as_ref().is_some_and(Vec::is_empty)
        && !names_claim(&check.tags)
        && !names_claim(&route.tags)
}

/// The tags that a configuration can give to entries.
#[derive(Default)]
struct KnownTags {
    fixed: BTreeSet<String>,
    shapes: BTreeSet<Shape>,
}

impl KnownTags {
    fn of(file: &File) -> Self {
        let checks = file.auth.values().flat_map(|auth| &auth.check).map(|check| &check.tags);
        let mut tags = Self::default();
        for tag in file.routes.iter().map(|route| &route.tags).chain(checks).flatten() {
            match tag.fill(|_| None) {
                Some(fixed) => tags.fixed.insert(fixed),
                None => tags.shapes.insert(tag.shape()),
            };
        }
        tags
    }

    /// A warning for each of the `purged` tags that no entry gets.
    fn complaints<'a>(&self, purged: impl Iterator<Item = &'a Template>) -> Vec<String> {
        let complain = |unset| {
            let note = if has_star(unset) { " (`*` is no wildcard here)" } else { "" };
            format!(
                "no route's `tags` gives `{unset}`{note}, so it purges only what the origin has \
                 tagged itself; add it to the `tags` of the routes that this write changes"
            )
        };
        purged.filter(|tag| !self.may_include(tag)).map(complain).collect()
    }

    /// True if `tag` could name one of these tags.
    fn may_include(&self, tag: &Template) -> bool {
        match (tag.fill(|_| None), tag.shape()) {
            // A `*` was probably meant as a wildcard, so only an identical tag counts.
            (Some(fixed), _) if has_star(tag) => self.fixed.contains(&fixed),
            (None, shape) if has_star(tag) => self.shapes.contains(&shape),
            (Some(fixed), _) => {
                self.fixed.contains(&fixed) || self.shapes.iter().any(|own| own.matches(&fixed))
            }
            (None, shape) => {
                self.shapes.contains(&shape)
                    || self.shapes.iter().any(|own| own.overlaps(&shape))
                    || self.fixed.iter().any(|own| shape.matches(own))
            }
        }
    }
}

fn has_star(tag: &Template) -> bool {
    tag.shape().to_string().contains('*')
}

/// The key that makes tokens easy to forge, and the warning for it.
fn weakness(jwt: &file::Jwt) -> Option<(&'static str, &'static str)> {
    if jwt.secret.as_ref().is_some_and(|secret| secret.0.len() < LEAST_SECRET_BYTES) {
        return Some(("secret", "a secret of under 32 bytes can be guessed from a token"));
    }
    let url = &jwt.jwks_url.as_ref()?.0;
    let host = url.host()?.trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    if url.scheme_str() == Some("http") && !is_local {
        return Some(("jwks_url", "whoever can change this reply can forge tokens; use https://"));
    }
    None
}
