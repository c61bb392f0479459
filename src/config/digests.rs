//! Digests by which the instances of a fleet tell that their configurations differ.

use super::file::{Database, File, ParamType};
use super::globals::UNMATCHED;
use super::{Route, RouteTable};

/// A digest of the settings that decide which labels entries get and writes purge. Zero if there
/// are none. It is stored in Redis, so equal settings must give the same value in every version.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PurgeRules(pub u32);

impl PurgeRules {
    pub(super) fn of<'a>(routes: impl Iterator<Item = &'a Route>, file: &File) -> Self {
        let mut rules: Vec<_> = routes.map(|route| (&route.name, labelling(route))).collect();
        for (name, auth) in &file.auth {
            let tags = auth.check.iter().flat_map(|check| &check.tags);
            rules.push((name, tags.map(|tag| format!("check tag {tag}")).collect()));
        }
        for (name, database) in &file.databases {
            rules.push((name, labelling_of_rows(database)));
        }
        if rules.iter().all(|(_, labelling)| labelling.is_empty()) {
            return Self::default();
        }
        // Routes without such settings count too, because each takes paths away from a wider route.
        let line = |(name, labelling): &(&String, Vec<String>)| {
            format!("{name}\n{}", labelling.join("\n"))
        };
        let [a, b, c, d, ..] = *hash_sorted(rules.iter().map(line).collect()).as_bytes();
        Self(u32::from_le_bytes([a, b, c, d]))
    }
}

/// The route's settings that affect labels, as sorted lines of text.
fn labelling(route: &Route) -> Vec<String> {
    // Its rules come from `[defaults]`, which the other routes already cover.
    if route.name == UNMATCHED {
        return Vec::new();
    }
    let key = &route.key;
    let mut settings = Vec::new();
    settings.extend(route.tags.iter().map(|tag| format!("tag {tag}")));
    if let Some(tags) = &route.invalidates.otherwise {
        settings.extend(tags.iter().map(|tag| format!("invalidates {tag}")));
    }
    for (writes, tags) in &route.invalidates.by_writes {
        settings.push(format!("method {writes}"));
        settings.extend(tags.iter().map(|tag| format!("method {writes} {tag}")));
    }
    settings.extend(key.ignore_query.iter().map(|glob| format!("ignore {}", glob.0.pattern())));
    if let Some(globs) = &key.only_query {
        settings.push("only".into());
        settings.extend(globs.iter().map(|glob| format!("only {}", glob.0.pattern())));
    }
    if let Some(names) = &route.known_query {
        settings.push("known".into());
        settings.extend(names.iter().map(|name| format!("known {name}")));
    }
    if key.ignore_case {
        settings.push("any case".into());
    }
    // The first host is part of the route's name.
    settings.extend(route.hosts.iter().skip(1).map(|host| format!("host {}", host.0)));
    let typed = route.params.iter().filter(|(_, param)| param.kind != ParamType::String);
    settings.extend(typed.map(|(name, param)| format!("typed {name} {}", param.kind.described())));
    if let Some(exists) = &route.exists {
        settings.push(format!("id {} {}", exists.filter, exists.key));
    }
    settings.sort_unstable();
    settings
}

fn labelling_of_rows(database: &Database) -> Vec<String> {
    let mut settings: Vec<_> =
        database.ignore.iter().map(|name| format!("ignore {name}")).collect();
    for (rows, tags) in &database.invalidates {
        settings.push(format!("table {rows}"));
        settings.extend(tags.iter().map(|tag| format!("table {rows} {tag}")));
    }
    settings.sort_unstable();
    settings
}

/// A digest of the settings that all instances should agree on, without addresses, sizes or
/// secrets. It is only displayed, so it may change between versions.
pub(super) fn of_configuration(file: &File, routes: &RouteTable) -> String {
    let mut parts: Vec<_> = routes.all.iter().map(|route| format!("{route:?}")).collect();
    // `Debug` hides header values.
    for route in &routes.all {
        for value in route.response_headers.set.values() {
            parts.push(format!("{:?}", value.0.as_bytes()));
        }
    }
    parts.extend(routes.keep_warm.iter().map(|(_, url)| format!("{url:?}")));
    for (name, database) in &file.databases {
        parts.push(format!("{name} {:?}", labelling_of_rows(database)));
    }
    let timings = file.redis.as_ref().map(|redis| (redis.member_ttl, redis.lease_ttl));
    parts.push(format!(
        "{:?}",
        (&file.upstreams, &file.auth, &file.filters, &file.server.trusted_proxies, timings)
    ));
    hash_sorted(parts).to_hex()[..12].into()
}

fn hash_sorted(mut parts: Vec<String>) -> blake3::Hash {
    parts.sort_unstable();
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(format!("{}:{part}", part.len()).as_bytes());
    }
    hasher.finalize()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;

    fn digests(routes: &str) -> (PurgeRules, String) {
        let text = format!("upstreams.api.url = 'http://h'\nroutes = [{routes}]");
        let routes = Settings::parse("test", &text, &|_| None).unwrap().routes;
        (routes.purge_rules, routes.config_digest.clone())
    }

    #[test]
    fn order_and_spelling_do_not_count() {
        assert_eq!(
            digests("{ path = '/a', tags = ['x'], ttl = '1m' }, { path = '/b' }"),
            digests("{ path = '/b' }, { ttl = '60 s', path = ['/a'], tags = ['x'] }"),
        );
    }

    #[test]
    fn a_lifetime_changes_the_configuration_and_not_the_purge_rules() {
        let [short, long] = ["1m", "2m"]
            .map(|ttl| digests(&format!("{{ path = '/a', tags = ['x'], ttl = '{ttl}' }}")));
        assert_eq!(short.0, long.0);
        assert_ne!(short.1, long.1);
    }

    #[test]
    fn each_setting_that_shapes_labels_changes_the_purge_rules() {
        assert_eq!(digests("{ path = '/a', ttl = '1m' }").0, PurgeRules::default());
        let mut seen = vec![PurgeRules::default()];
        for keys in [
            "tags = ['x']",
            "tags = ['y']",
            "invalidates = ['x']",
            "invalidates = { PUT = ['x'] }",
            "invalidates = { 'PUT a' = ['x'] }",
            "key.ignore_query = ['x']",
            "key.only_query = ['x']",
            "key.only_query = []",
            "params.id.type = 'int'",
            "tags = ['x'] }, { path = '/a/new'",
        ] {
            let (rules, _) = digests(&format!("{{ path = '/a/{{id}}', {keys} }}"));
            assert!(!seen.contains(&rules), "{keys}");
            seen.push(rules);
        }
    }

    #[test]
    fn purge_rules_keep_their_stored_value() {
        assert_eq!(digests("{ path = '/a/{id}', tags = ['a:{id}'] }").0, PurgeRules(3_892_579_816));
    }
}
