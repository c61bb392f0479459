//! Gives each path with traffic a `[[routes]]` table of its own, so that it can have its own rules.

use std::collections::{BTreeMap, BTreeSet};

use toml_edit::{ArrayOfTables, DocumentMut, Item, Table};

use super::document::{self, strings};
use super::path_tree::SeenSegment;
use super::traffic::RecordedTraffic;
use crate::config::{Route, RouteTable};
use crate::pattern::{Pattern, Segment, Tree};

/// A table with one of these settings cannot be split, because its paths share what that sets up.
const NOT_COPIED: [&str; 3] = ["keep_warm", "rate_limit", "compose"];

const MAX_NEW_ROUTES: usize = 2000;

pub struct Split {
    pub document: DocumentMut,
    /// The names of the routes whose tables are new.
    pub new: BTreeSet<String>,
    /// The routes that have been given these `volatile` items.
    pub with_volatile: BTreeMap<String, Vec<String>>,
    /// The routes that have been given `cache = false`.
    pub turned_off: BTreeSet<String>,
}

impl Split {
    /// For each `[[routes]]` table, the index of its route, if it has just one that is not composed.
    pub fn routes_of_tables(&self, routes: &RouteTable) -> Vec<Option<usize>> {
        let tables = self.document.get("routes").and_then(Item::as_array_of_tables);
        let mut next = usize::from(routes.unmatched.is_some());
        let route_of = |table: &Table| {
            let paths = strings(table.get("path")).len();
            next += paths;
            (paths == 1 && !table.contains_key("compose")).then(|| next - 1)
        };
        tables.into_iter().flatten().map(route_of).collect()
    }

    /// The routes that can have rules. A `{*rest}` covers many endpoints, and evidence about one says
    /// nothing about another.
    pub fn sole_routes(&self, routes: &RouteTable) -> BTreeSet<usize> {
        let alone = self.routes_of_tables(routes).into_iter().flatten();
        alone.filter(|&route| !routes.all[route].pattern.is_open_ended()).collect()
    }
}

pub fn split(text: &str, routes: &RouteTable, traffic: &RecordedTraffic) -> Result<Split, String> {
    let mut document: DocumentMut =
        text.parse().map_err(|_| "the configuration is not valid TOML")?;
    let mut splitter =
        Splitter { routes, traffic, tables: ArrayOfTables::new(), new: BTreeSet::new() };
    let mut next = usize::from(routes.unmatched.is_some());
    for table in document::routes(&mut document) {
        let first = next;
        next += strings(table.get("path")).len();
        splitter.split_table(table, first);
    }
    if let Some(unmatched) = routes.unmatched
        && !routes.all[1..].iter().any(|route| takes_all(route))
    {
        // Unmatched paths need a route in order to have rules. But a route also inherits the defaults'
        // `ttl` and `scope`, which must not turn caching or sharing on for them.
        let mut table = copy_for(&Table::new(), "/{*rest}");
        let defaults = document.get("defaults").and_then(Item::as_table_like);
        let is_harmless = |key: &str| matches!(key, "tags" | "invalidates" | "identity" | "verify");
        if defaults.is_none_or(|defaults| defaults.iter().all(|(key, _)| is_harmless(key))) {
            splitter.add_seen_paths(&Table::new(), unmatched);
        } else {
            table.insert("cache", false.into());
        }
        table
            .decor_mut()
            .set_prefix("\n# Paths that have no route. Their writes purge everything.\n");
        splitter.tables.push(table);
    }
    document.insert("routes", splitter.tables.into());
    // Read again, so that the tables are in the order of the text, as their routes are.
    let document = document.to_string().parse().map_err(|_| "the new routes are not valid TOML")?;
    Ok(Split {
        document,
        new: splitter.new,
        with_volatile: BTreeMap::new(),
        turned_off: BTreeSet::new(),
    })
}

fn takes_all(route: &Route) -> bool {
    route.hosts.is_empty() && route.pattern.is_everything()
}

struct Splitter<'a> {
    routes: &'a RouteTable,
    traffic: &'a RecordedTraffic,
    tables: ArrayOfTables,
    new: BTreeSet<String>,
}

impl Splitter<'_> {
    /// `first` is the index of the route for its first path.
    fn split_table(&mut self, mut table: Table, first: usize) {
        let paths = strings(table.get("path"));
        if NOT_COPIED.iter().any(|key| table.contains_key(key)) {
            self.tables.push(table);
            return;
        }
        let mut left = paths.len();
        for (route, path) in (first..).zip(&paths) {
            if self.routes.all[route].pattern.is_open_ended() {
                self.add_seen_paths(&table, route);
            } else if self.traffic.requests[route] > 0 && left > 1 {
                left -= 1;
                self.add(&table, path, route);
                if let Some(list) = table.get_mut("path").and_then(Item::as_array_mut) {
                    document::retain(list, |other| other != path);
                }
            }
        }
        self.tables.push(table);
    }

    fn add_seen_paths(&mut self, parent: &Table, route: usize) {
        let pattern = &self.routes.all[route].pattern;
        let text = pattern.to_string();
        let rest = pattern.names().last().unwrap_or_default();
        let mut parent = parent.clone();
        parent.remove("path");
        // The new routes would lack the parameter that these settings use.
        if parent.contains_key("params") || parent.to_string().contains(&format!("{rest}}}")) {
            return;
        }
        // A tag without parameters that the parent both sets and purges is its way to purge everything.
        // The new routes do not purge it, so that their rules can be narrower.
        let tags = strings(parent.get("tags"));
        if let Some(list) = parent.get_mut("invalidates").and_then(Item::as_array_mut) {
            document::retain(list, |tag| tag.contains('{') || !tags.iter().any(|own| own == tag));
        }
        let prefix = text.rsplit_once('/').map_or("", |(prefix, _)| prefix);
        let Some(seen) = self.traffic.paths.get(&route) else { return };
        for segments in seen.patterns(prefix.rsplit('/').next().unwrap_or_default()) {
            let path = path_of(prefix, &segments);
            let fits = path.parse().is_ok_and(|pattern| !self.takes_from_another(&pattern, route));
            if fits && self.new.len() < MAX_NEW_ROUTES {
                self.add(&parent, &path, route);
            }
        }
    }

    /// True if the new pattern would take requests from a route other than its parent.
    fn takes_from_another(&self, new: &Pattern, parent: usize) -> bool {
        let host = self.routes.all[parent].first_host();
        self.routes.all.iter().any(|other| {
            let path = sample_path(new, &other.pattern);
            let Some(current) = self.routes.find(host, &path) else { return false };
            if current == parent {
                return false;
            }
            // The tree's values say which pattern is the new one.
            let mut both = Tree::default();
            both.insert(&self.routes.all[current].pattern, false);
            both.insert(new, true).is_some() || both.find(&path) == Some(&true)
        })
    }

    fn add(&mut self, parent: &Table, path: &str, route: usize) {
        self.new.insert(format!("{}{path}", self.routes.all[route].first_host()));
        self.tables.push(copy_for(parent, path));
    }
}

/// A path that matches `new`, with the words of `other` in the places of its parameters.
fn sample_path(new: &Pattern, other: &Pattern) -> String {
    let mut path = String::new();
    for (index, segment) in new.segments().iter().enumerate() {
        path.push('/');
        match (segment, other.segments().get(index)) {
            (Segment::Literal(word), _) => path.push_str(word),
            (Segment::Parameter(_, affixes), _) if *affixes != Default::default() => {
                path.push_str(&affixes.around("0"));
            }
            (_, Some(Segment::Literal(word))) => path.push_str(word),
            (_, Some(Segment::Parameter(_, affixes))) => path.push_str(&affixes.around("0")),
            _ => path.push('0'),
        }
    }
    path
}

/// The parent's settings, without its comments.
fn copy_for(parent: &Table, path: &str) -> Table {
    let mut table = Table::new();
    table.insert("path", path.into());
    table.set_position(parent.position());
    table.decor_mut().set_prefix("\n");
    for (key, item) in parent.iter().filter(|(key, _)| *key != "path") {
        let copy = match item.clone().into_value() {
            Ok(value) => value.decorated(" ", "").into(),
            Err(_) => Item::None,
        };
        table.insert(key, copy);
    }
    table
}

fn path_of(prefix: &str, segments: &[SeenSegment]) -> String {
    let mut path = prefix.to_owned();
    let mut last_word = prefix.rsplit('/').next().unwrap_or_default();
    for segment in segments {
        path.push('/');
        match segment {
            SeenSegment::Word(word) => {
                path += word;
                last_word = word;
            }
            SeenSegment::Value { extension } => {
                path += &parameter_after(last_word, &path).unwrap_or_default();
                path += extension;
            }
        }
    }
    path
}

/// A parameter is named after the word before it: `/albums/{album}`. If the path already has that
/// name, it gets a number.
fn parameter_after(word: &str, path: &str) -> Option<String> {
    let singular = word
        .strip_suffix("ies")
        .map_or(word.trim_end_matches('s').into(), |start| format!("{start}y"));
    let stem: String = singular.chars().filter(char::is_ascii_alphabetic).collect();
    let stem = if stem.len() > 1 { stem } else { "id".into() };
    let mut names = (1..=MAX_NEW_ROUTES).map(|number| {
        if number == 1 { format!("{{{stem}}}") } else { format!("{{{stem}{number}}}") }
    });
    names.find(|name| !path.contains(name))
}
