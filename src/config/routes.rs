//! Routes, checked against each other and ready for matching.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::file::{self, File};
use super::mistake::{Mistake, suggest};
use super::values::Identity;
use crate::pattern::{Pattern, Template, Tree};
use crate::policy::Rules;

const DEFAULT_NEGATIVE_TTL: Duration = Duration::from_secs(10);

/// Redis refuses longer values, and an entry is more than its body.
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
    pub cache: bool,
    pub max_object_size: u64,
    pub rules: Rules,
    pub identity: Vec<Identity>,
    pub tags: Vec<Template>,
    pub invalidate_on_write: bool,
    pub invalidates: Vec<Template>,
    pub write_through: bool,
    pub version_header: Option<http::HeaderName>,
    /// A digest of the settings that decide what may be shared. It is part of every key,
    /// so entries stored under other settings are never found.
    pub fingerprint: [u8; 16],
}

#[derive(Debug, Default)]
pub struct RouteTable {
    pub all: Vec<Arc<Route>>,
    by_host: HashMap<String, Tree<usize>>,
    any_host: Tree<usize>,
    unmatched: Option<usize>,
}

impl RouteTable {
    /// The index in `all` of the route for a host name and a normal path.
    pub fn find(&self, host: &str, path: &str) -> Option<usize> {
        let of_host = self.by_host.get(host).and_then(|tree| tree.find(path));
        of_host.or_else(|| self.any_host.find(path)).copied().or(self.unmatched)
    }

    pub(super) fn compile(file: &File) -> Result<Self, Mistake> {
        let default_upstream = match &file.server.default_upstream {
            Some(name) => Some(name),
            None => file.upstreams.keys().next().filter(|_| file.upstreams.len() == 1),
        };
        let mut table = Self::default();
        if let Some(name) = default_upstream {
            let upstream = upstream(file, name, "server.default_upstream")?;
            let keys =
                file::Route { identity: file.defaults.identity.clone(), ..Default::default() };
            table.unmatched = Some(0);
            table.all.push(
                Route::new("unmatched".into(), &Pattern::everything(), &keys, upstream).into(),
            );
        }
        if file.routes.is_empty() && file.defaults.ttl.is_some() {
            let message =
                "applies to routes, and there is none; add [[routes]] with path = \"/{*rest}\"";
            return Err(Mistake::new("defaults.ttl", message));
        }
        if let Some(name) = &file.defaults.upstream {
            upstream(file, name, "defaults.upstream")?;
        }
        for (index, keys) in file.routes.iter().enumerate() {
            let field = |key: &str| format!("routes[{index}].{key}");
            let name = keys.upstream.as_ref().or(default_upstream).ok_or_else(|| {
                let message = "is missing; with several upstreams, name one here or set server.default_upstream";
                Mistake::new(field("upstream"), message)
            })?;
            let upstream = upstream(file, name, &field("upstream"))?;
            check(keys).map_err(|(key, message)| Mistake::new(field(key), message))?;
            for pattern in &keys.path.0 {
                table
                    .add(pattern, keys, upstream)
                    .map_err(|message| Mistake::new(field("path"), message))?;
            }
        }
        Ok(table)
    }

    fn add(
        &mut self,
        pattern: &Pattern,
        keys: &file::Route,
        upstream: NamedUpstream,
    ) -> Result<(), String> {
        let (tree, name) = match &keys.host {
            Some(host) => {
                (self.by_host.entry(host.0.clone()).or_default(), format!("{}{pattern}", host.0))
            }
            None => (&mut self.any_host, pattern.to_string()),
        };
        if let Some(twin) = tree.insert(pattern, self.all.len()) {
            let twin = &self.all[twin].name;
            return Err(format!(
                "`{name}` matches the same requests as `{twin}`; remove one, or give it a host"
            ));
        }
        self.all.push(Route::new(name, pattern, keys, upstream).into());
        Ok(())
    }
}

type NamedUpstream<'a> = (&'a String, &'a file::Upstream);

fn upstream<'a>(file: &'a File, name: &str, field: &str) -> Result<NamedUpstream<'a>, Mistake> {
    file.upstreams.get_key_value(name).ok_or_else(|| {
        let mend = suggest(name, file.upstreams.keys().map(String::as_str));
        Mistake::new(field, format!("there is no upstream `{name}`; {mend}"))
    })
}

/// Finds keys that cannot work together, and names the one to change.
fn check(keys: &file::Route) -> Result<(), (&'static str, String)> {
    if keys.path.0.is_empty() {
        return Err(("path", "is missing; add path = \"/{*rest}\" to match everything".into()));
    }
    if keys.max_object_size.0 > MAX_OBJECT_SIZE {
        return Err(("max_object_size", "too large; the most is \"256MiB\"".into()));
    }
    if keys.write_through && !(keys.invalidate_on_write && keys.cache) {
        return Err((
            "write_through",
            "needs `cache` and `invalidate_on_write`; set both to true".into(),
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

impl Route {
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

    fn new(
        name: String,
        pattern: &Pattern,
        keys: &file::Route,
        (upstream_name, upstream): NamedUpstream,
    ) -> Self {
        let ttl = keys.ttl.map(|span| span.0);
        let negative_ttl =
            keys.negative_ttl.map(|span| span.0).or(ttl.map(|_| DEFAULT_NEGATIVE_TTL));
        let rules = Rules { ttl, negative_ttl, jitter: keys.jitter.0 };
        Self {
            fingerprint: fingerprint(pattern, keys, &rules, upstream_name, upstream),
            name,
            upstream: upstream_name.clone(),
            preserve_host: upstream.preserve_host,
            cache: keys.cache,
            max_object_size: keys.max_object_size.0,
            rules,
            identity: keys.identity.clone(),
            pattern: pattern.clone(),
            host: keys.host.clone().map(|host| host.0),
            tags: keys.tags.clone(),
            invalidate_on_write: keys.invalidate_on_write,
            invalidates: keys.invalidates.clone(),
            write_through: keys.write_through,
            version_header: keys.version_header.clone().map(|name| name.0),
        }
    }
}

/// Leaves out lifetimes and the upstream's addresses: changing those should not empty the cache.
/// A setting at its default adds nothing, so that a new setting does not change existing keys.
fn fingerprint(
    pattern: &Pattern,
    keys: &file::Route,
    rules: &Rules,
    upstream_name: &str,
    upstream: &file::Upstream,
) -> [u8; 16] {
    let mut hasher = blake3::Hasher::new();
    let mut add = |setting: &str, value: &str| {
        if !value.is_empty() {
            hasher.update(format!("{setting}={}:{value}", value.len()).as_bytes());
        }
    };
    let flag = |set: bool| if set { "yes" } else { "" };
    add("upstream", upstream_name);
    add("base", upstream.url.as_ref().map_or("", |url| &url.base));
    // Then this is the only host that the origin sees, and nothing else tells two origins apart.
    let own_host = upstream.url.as_ref().filter(|_| !upstream.preserve_host);
    add("own-host", own_host.map_or("", |url| url.authority.as_str()));
    add("host", keys.host.as_ref().map_or("", |host| &host.0));
    add("ttl", flag(rules.ttl.is_some()));
    add("negative-ttl", flag(rules.negative_ttl.is_some()));
    for identity in &keys.identity {
        match identity {
            Identity::Header(name) => add("identity-header", name.as_str()),
            Identity::Cookie(name) => add("identity-cookie", name),
        }
    }
    for tag in &keys.tags {
        add("tag", &format!("{tag} {pattern}"));
    }
    add("version", keys.version_header.as_ref().map_or("", |name| name.0.as_str()));
    let mut digest = [0; 16];
    hasher.finalize_xof().fill(&mut digest);
    digest
}
