//! Gives each path with traffic a `[[routes]]` table of its own, so that it can have its own rules.

use std::collections::BTreeSet;

use toml_edit::{ArrayOfTables, DocumentMut, Item, Table};

use super::document::{self, strings};
use super::path_tree::PathTree;
use super::traffic::Traffic;
use crate::config::RouteTable;
use crate::pattern::{Pattern, Segment, Tree};

/// A table with one of these cannot be copied: its paths share what the key sets up.
const NOT_COPIED: [&str; 3] = ["keep_warm", "rate_limit", "compose"];

const MAX_NEW_ROUTES: usize = 1000;

pub struct Split {
    pub document: DocumentMut,
    /// The names of the routes whose tables are new.
    pub new: BTreeSet<String>,
}

pub fn split(text: &str, routes: &RouteTable, traffic: &Traffic) -> Result<Split, String> {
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
    if let Some(unmatched) =
        routes.unmatched.filter(|_| !routes.all[1..].iter().any(|route| takes_all(route)))
    {
        // Only a route can have rules of its own. But with one, a read
        // takes the defaults' `ttl` and `scope` too, which must not turn caching or sharing on.
        let mut table = copy_for(&Table::new(), "/{*rest}");
        let defaults = document.get("defaults").and_then(Item::as_table_like);
        let mut keys = defaults.iter().flat_map(|defaults| defaults.iter()).map(|(key, _)| key);
        if keys.all(|key| matches!(key, "tags" | "invalidates" | "identity")) {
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
    Ok(Split { document, new: splitter.new })
}

fn takes_all(route: &crate::config::Route) -> bool {
    route.hosts.is_empty() && route.pattern.is_everything()
}

struct Splitter<'a> {
    routes: &'a RouteTable,
    traffic: &'a Traffic,
    tables: ArrayOfTables,
    new: BTreeSet<String>,
}

impl Splitter<'_> {
    /// `first` is the index of the route for its first path.
    fn split_table(&mut self, mut table: Table, first: usize) {
        let paths = strings(table.get("path"));
        if NOT_COPIED.iter().any(|key| table.contains_key(key)) {
            return self.tables.push(table);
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
        let (text, rest) = (pattern.to_string(), pattern.names().last().unwrap_or_default());
        let mut parent = parent.clone();
        parent.remove("path");
        // The new routes would lack the parameter that these settings use.
        if parent.contains_key("params") || parent.to_string().contains(&format!("{rest}}}")) {
            return;
        }
        // A fixed tag that it both sets and purges is its way to purge everything, which is to be narrowed.
        let tags = strings(parent.get("tags"));
        if let Some(list) = parent.get_mut("invalidates").and_then(Item::as_array_mut) {
            document::retain(list, |tag| tag.contains('{') || !tags.iter().any(|own| own == tag));
        }
        let prefix = text.rsplit_once('/').map_or("", |(prefix, _)| prefix);
        for segments in
            self.traffic.paths.get(&route).iter().flat_map(|tree| PathTree::patterns(tree))
        {
            let path = path_of(prefix, &segments);
            let fits = path.parse().is_ok_and(|pattern| !self.takes_from_another(&pattern, route));
            if fits && self.new.len() < MAX_NEW_ROUTES {
                self.add(&parent, &path, route);
            }
        }
    }

    /// A new pattern must not win a request that a route other than its parent has now.
    fn takes_from_another(&self, new: &Pattern, parent: usize) -> bool {
        let host = self.routes.all[parent].first_host();
        self.routes.all.iter().any(|other| {
            let word = |(index, segment): (usize, &Segment)| match (
                segment,
                other.pattern.segments().get(index),
            ) {
                (Segment::Literal(word), _) | (_, Some(Segment::Literal(word))) => {
                    format!("/{word}")
                }
                _ => "/0".into(),
            };
            let path: String = new.segments().iter().enumerate().map(word).collect();
            let Some(now) = self.routes.find(host, &path).filter(|&now| now != parent) else {
                return false;
            };
            let mut both = Tree::default();
            both.insert(&self.routes.all[now].pattern, false);
            both.insert(new, true).is_some() || both.find(&path) == Some(&true)
        })
    }

    fn add(&mut self, parent: &Table, path: &str, route: usize) {
        self.new.insert(format!("{}{path}", self.routes.all[route].first_host()));
        self.tables.push(copy_for(parent, path));
    }
}

/// The parent's settings, without its comments.
fn copy_for(parent: &Table, path: &str) -> Table {
    let mut table = Table::new();
    table.insert("path", path.into());
    table.decor_mut().set_prefix("\n");
    for (key, item) in parent.iter().filter(|(key, _)| *key != "path") {
        table.insert(
            key,
            item.clone().into_value().map_or(Item::None, |value| value.decorated(" ", "").into()),
        );
    }
    table
}

/// A parameter is named after the word before it: `/albums/{album}`.
fn path_of(prefix: &str, segments: &[Option<&str>]) -> String {
    let (mut path, mut word) = (prefix.to_owned(), prefix.rsplit('/').next().unwrap_or_default());
    for segment in segments {
        path.push('/');
        let Some(literal) = segment else {
            let stem: String =
                word.trim_end_matches('s').chars().filter(char::is_ascii_alphabetic).collect();
            let stem = if stem.len() > 1 { stem } else { "id".into() };
            let names = (1..).map(|number| {
                if number == 1 { format!("{{{stem}}}") } else { format!("{{{stem}{number}}}") }
            });
            let name = names.take(MAX_NEW_ROUTES).find(|name| !path.contains(name));
            path.extend(name);
            continue;
        };
        path += literal;
        word = literal;
    }
    path
}
