//! The checks on one `[[routes]]` table.

use http::header::AUTHORIZATION;
use http::{HeaderName, Method};

use super::error::suggest;
use super::file::{self, File, Scope};
use super::route::rules;
use super::values::{Field, Identity};
use crate::pattern::{BodySide, Hole, Template};
use crate::policy::roles::{Role, role};

/// Leaves room for an entry's headers under Redis's 512 MiB limit on a value.
const MAX_OBJECT_SIZE: u64 = 256 << 20;

/// Finds keys that cannot work together, and names the one to change.
pub(super) fn check(keys: &file::Route, file: &File) -> Result<(), (&'static str, String)> {
    check_auth(keys, file)?;
    let rules = rules(keys);
    let scope = keys.effective_scope();
    let caches_get = keys.cache
        && !keys.invalidates.takes_get_as_write()
        && keys.cache_methods.iter().any(|method| method.0 == Method::GET);
    let conflicts = [
        (keys.path.0.is_empty(), "path", "is missing; add path = \"/{*rest}\" to match everything"),
        (
            keys.host.is_some() && keys.hosts().is_empty(),
            "host",
            "the list is empty; name a host, or remove this key to match any",
        ),
        (
            keys.timeout.is_some_and(|timeout| timeout.0.is_zero()),
            "timeout",
            "too short; give at least \"1ms\"",
        ),
        (
            keys.key.ignore_case && keys.exists.is_some(),
            "exists",
            "a filter knows an id in one case only; remove this key, or `key.ignore_case`",
        ),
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
            (rules.ignore_no_store || rules.ignore_private) && scope == Scope::Auto,
            "ignore_origin",
            "\"no-store\" and \"private\" can be ignored only if you say whose replies these are; set scope = \"public\" or \"user\"",
        ),
        (
            !keys.keep_warm.is_empty() && scope == Scope::User,
            "keep_warm",
            "under scope \"user\" or with `auth` there is no one to fetch for; remove one of the two",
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
                && keys.key.headers.iter().any(|name| is_credential(&name.0, keys)),
            "key.headers",
            "scope \"public\" removes credentials, so they cannot be keyed; set scope = \"user\"",
        ),
        (
            keys.key.only_query.is_some() && !keys.key.ignore_query.is_empty(),
            "key",
            "`only_query` already ignores the rest; remove `ignore_query`",
        ),
        (
            keys.scope == Scope::User
                && keys.key.ignore_headers.iter().any(|name| name.0 == AUTHORIZATION),
            "key.ignore_headers",
            "without `Authorization`, users who differ only in it share entries, and the origin never sees it; remove it from this list, or share with `auth` and `share_by`",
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
    for (name, param) in &keys.params {
        param.check().map_err(|message| ("params", format!("{name}: {message}")))?;
    }
    if let Some(exists) = &keys.exists {
        if exists.key.names().next().is_none() {
            let message =
                "is the same for every request; put the parameter in braces, like \"{id}\"";
            return Err(("exists.key", message.into()));
        }
        for name in exists.key.names() {
            check_parameter(name, keys).map_err(|message| ("exists.key", message))?;
        }
    }
    for tag in &keys.tags {
        check_holes(tag, keys).map_err(|message| ("tags", message))?;
        if let Some(query) = tag.queries().find(|query| query.side == BodySide::Sent) {
            let message = format!(
                "`{{{}}}` is only for `invalidates`; take the id from `{{reply…}}`",
                query.text
            );
            return Err(("tags", message));
        }
    }
    for tag in keys.invalidates.all() {
        check_holes(tag, keys).map_err(|message| ("invalidates", message))?;
    }
    Ok(())
}

/// Checks that the route can fill each `{name}` in a tag.
fn check_holes(tag: &Template, keys: &file::Route) -> Result<(), String> {
    for (name, hole) in tag.names().zip(tag.holes()) {
        match hole {
            Hole::Body(query) => drop(query.path.clone()?),
            Hole::Path(name) if name.contains(['$', '.', '[']) => {
                return Err(format!(
                    "`{{{name}}}` has no source; begin it with `reply`, `sent`, `query` or `claim`, like `{{reply.id}}`"
                ));
            }
            Hole::Path(name) => check_parameter(name, keys)?,
            Hole::Claim(_) if keys.auth_name().is_none() => {
                return Err(format!("`{{{name}}}` needs `auth` on this route; add it"));
            }
            Hole::Claim(_) | Hole::Query(_) => {}
        }
    }
    Ok(())
}

fn check_auth(keys: &file::Route, file: &File) -> Result<(), (&'static str, String)> {
    if keys.auth.is_none() && keys.share_by.is_some() {
        return Err(("share_by", "needs `auth`, which says where claims come from; add it".into()));
    }
    let Some(name) = keys.auth_name() else { return Ok(()) };
    let Some(file::Auth { from, .. }) = file.auth.get(name) else {
        let hint = suggest(name, file.auth.keys().map(String::as_str));
        return Err(("auth", format!("there is no [auth.{name}]; {hint}")));
    };
    if keys.scope == Scope::Public {
        let hint = "\"public\" removes the credential that `auth` checks; set scope = \"user\", or auth = false";
        return Err(("scope", hint.into()));
    }
    if keys.share_by.iter().flatten().any(|claim| claim.is_empty() || claim.contains('{')) {
        return Err(("share_by", "list plain names of claims, like [\"tenant\"]".into()));
    }
    let header = from.header();
    // `Cookie` may be ignored, because the cookie that `auth` reads is kept anyway.
    let is_ignored = matches!(from, Field::Header(_))
        && keys.key.ignore_headers.iter().any(|ignored| ignored.0 == header);
    let key = if is_ignored {
        "key.ignore_headers"
    } else if keys.request_headers.names().any(|changed| changed == header) {
        "request_headers"
    } else {
        return Ok(());
    };
    Err((key, format!("`{header}` carries the credential that `auth` checks; leave it out")))
}

pub(super) fn is_credential(name: &HeaderName, keys: &file::Route) -> bool {
    role(name.as_str()) == Role::Credential
        || keys.identity.contains(&Identity::Field(Field::Header(name.clone())))
}

/// Checks that every path of the route has this parameter.
pub(super) fn check_parameter(name: &str, keys: &file::Route) -> Result<(), String> {
    match keys.path.0.iter().find(|pattern| pattern.names().all(|own| own != name)) {
        Some(pattern) => Err(format!(
            "`{pattern}` has no parameter `{name}`; {}",
            suggest(name, pattern.names())
        )),
        None => Ok(()),
    }
}
