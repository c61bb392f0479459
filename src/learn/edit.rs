//! Writes what has been learnt into the configuration.

use std::collections::BTreeMap;

use toml_edit::{Array, DocumentMut, Item, Table};

use super::analysis::Analysis;
use super::document::{self, strings};
use super::events::{Place, Verb};
use super::fixed_tags::{ALL, UNLEARNT, is_fixed};
use super::kinds::key_of;
use super::learnt::Learnt;
use super::report::RouteReport;
use super::rule_tables::{self, KeyedRule, own_tags};
use super::split::Split;
use crate::database::rules_for_recorded;

/// The share of hits that a learnt file compares with the origin.
const VERIFY: f64 = 0.01;

/// Lists the fields that change by themselves. True if it has found any.
pub fn add_volatile(split: &mut Split, analysis: &Analysis) -> bool {
    let inherited =
        strings(split.document.get("defaults").and_then(|defaults| defaults.get("volatile")));
    let mut added = BTreeMap::new();
    for_each_route(split, analysis, |table, route| {
        let found = analysis.evidence.routes[route].volatile();
        if !found.is_empty()
            && let Some(list) = document::list(table, "volatile", inherited.clone())
        {
            let comment = "it changes by itself, and a hit has an old value";
            document::extend(list, found.iter().map(|item| (item.clone(), comment.into())));
            added.insert(analysis.table.all[route].name.clone(), found);
        }
    });
    split.with_volatile = added;
    !split.with_volatile.is_empty()
}

/// Turns caching off for the routes whose replies change by themselves in a way that no field names.
pub fn turn_off_unsteady(split: &mut Split, analysis: &Analysis) {
    let new = split.new.clone();
    let mut turned_off = Vec::new();
    for_each_route(split, analysis, |table, route| {
        let settings = &analysis.table.all[route];
        // With a `ttl` or `cache` on the route, the user has already said how old a reply may be.
        let user_has_decided = !new.contains(&settings.name)
            && (table.contains_key("ttl") || table.contains_key("cache"));
        let needs_cache = table.contains_key("keep_warm") || settings.write_through;
        // A `{*rest}` covers other endpoints too.
        let is_one_endpoint = !settings.pattern.is_open_ended();
        if analysis.evidence.routes[route].changes_by_itself()
            && is_one_endpoint
            && !user_has_decided
            && !needs_cache
        {
            let note = "its replies change by themselves. If one as old as the `ttl` will do, set this to true.";
            document::set(table, "cache", false.into(), note);
            turned_off.push(settings.name.clone());
        }
    });
    split.turned_off.extend(turned_off);
}

fn for_each_route(
    split: &mut Split,
    analysis: &Analysis,
    mut change: impl FnMut(&mut Table, usize),
) {
    let routes = split.routes_of_tables(&analysis.table);
    let tables = split.document.get_mut("routes").and_then(Item::as_array_of_tables_mut);
    for (table, route) in tables.into_iter().flat_map(|tables| tables.iter_mut()).zip(routes) {
        if let Some(route) = route {
            change(table, route);
        }
    }
}

pub fn write_rules(split: &Split, analysis: &Analysis, learnt: &Learnt) -> String {
    let mut document = split.document.clone();
    let mut tables = document::routes(&mut document);
    let mut defaults = document::take_table(&mut document, "defaults");
    let inherited = Inherited::from(&defaults);
    set_tags(&mut defaults, &inherited, [UNLEARNT.into()]);
    rule_tables::set_for_writes(&mut defaults, None, Vec::new());
    if !defaults.contains_key("verify") {
        let note = "rules are only likely. After a wrong hit, every change purges its route.";
        document::set(&mut defaults, "verify", VERIFY.into(), note);
    }

    let mut rules = keyed_rules(analysis, learnt, &inherited);
    for (table, route) in tables.iter_mut().zip(split.routes_of_tables(&analysis.table)) {
        if table.contains_key("compose") {
            continue;
        }
        let notes = route.map(|route| notes_on_reads(route, analysis, learnt));
        document::annotate(table.decor_mut(), &notes.unwrap_or_default());
        let understood = route.and_then(|route| learnt.routes.get(&route));
        match understood {
            Some(route) => set_tags(table, &inherited, route.tags.iter().cloned()),
            None if table.contains_key("tags") => set_tags(table, &inherited, [UNLEARNT.into()]),
            None => {}
        }
        if let Some(route) = understood
            && !document::is_users(table, "known_query")
            && !defaults.contains_key("known_query")
        {
            document::set(
                table,
                "known_query",
                Array::from_iter(&route.known_query).into(),
                "any other is purged by every change.",
            );
        }
        let rules = route.and_then(|route| rules.remove(&Place::Route(route))).unwrap_or_default();
        if !rules.is_empty() || table.contains_key("invalidates") {
            rule_tables::set_for_writes(table, defaults.get("invalidates"), rules);
        }
    }
    set_for_databases(&mut document, rules);
    if defaults.position().is_none() {
        let first_route = tables.iter().filter_map(Table::position).min();
        defaults.set_position(first_route.map(|position| position - 1));
    }
    document.insert("defaults", defaults.into());
    document.insert("routes", tables.into());
    document.to_string()
}

/// For each route and table, the rules of its kinds, with the tags that the user's own rules had for them.
fn keyed_rules(
    analysis: &Analysis,
    learnt: &Learnt,
    inherited: &Inherited,
) -> BTreeMap<Place, Vec<KeyedRule>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for (&index, tags) in &learnt.invalidates {
        let kind = &analysis.events.kinds[index];
        let place = &analysis.events.source_of(index).place;
        let (Some(key), Some(fields)) = (key_of(&analysis.events, index), &kind.fields) else {
            continue;
        };
        let lists = match (place, &kind.verb) {
            (Place::Route(route), Verb::Write(method)) => {
                let rules = analysis.table.all[*route].invalidates.rules_for(method, Some(fields));
                rules.iter().map(|rule| rule.tags.to_vec()).collect()
            }
            (Place::Table { database, name }, Verb::Row(action)) => {
                let keys = analysis.databases.get(database);
                keys.and_then(|keys| rules_for_recorded(keys, name, *action, fields))
                    .unwrap_or_default()
            }
            _ => Vec::new(),
        };
        let mut own: Vec<_> = lists
            .iter()
            .flat_map(|list| own_tags(list.iter().map(ToString::to_string).collect()))
            .collect();
        // A tag without parameters that every route has is another name for `all`.
        own.retain(|tag| tag.contains('{') || !inherited.tags.contains(tag));
        let rule = KeyedRule {
            key,
            seen: learnt.kinds.counts[index],
            own,
            learnt: tags.clone(),
            has_changes: learnt.with_changes.contains(&index),
        };
        all.entry(place.clone()).or_default().push(rule);
    }
    for rules in all.values_mut() {
        rules.sort_by(|one, other| one.key.cmp(&other.key));
    }
    all
}

fn set_for_databases(document: &mut DocumentMut, mut rules: BTreeMap<Place, Vec<KeyedRule>>) {
    if !document.contains_key("databases") {
        return;
    }
    let mut databases = document::take_table(document, "databases");
    databases.set_implicit(true);
    for name in Vec::from_iter(databases.iter().map(|(name, _)| name.to_owned())) {
        let is_own = |place: &Place, _: &mut _| matches!(place, Place::Table { database, .. } if *database == name);
        let tables = rules.extract_if(.., is_own).filter_map(|(place, rules)| match place {
            Place::Table { name, .. } => Some((name, rules)),
            Place::Route(_) => None,
        });
        let tables = tables.collect();
        let mut database = document::take_table(&mut databases, &name);
        rule_tables::set_for_rows(&mut database, tables);
        databases.insert(&name, database.into());
    }
    document.insert("databases", databases.into());
}

/// The comments above a route's table.
fn notes_on_reads(route: usize, analysis: &Analysis, learnt: &Learnt) -> Vec<String> {
    let report = RouteReport::of(analysis, route);
    if report.reads == 0 {
        return Vec::new();
    }
    let repeats = analysis.evidence.routes[route].repeats.len();
    let mut counts = format!("{} reads, of which {repeats} repeated an earlier one.", report.reads);
    if !learnt.routes.contains_key(&route) {
        counts += " Any write purges it.";
    }
    [vec![counts], report.findings()].concat()
}

/// What a route takes from `[defaults]`, and so must repeat once it has tags of its own.
struct Inherited {
    tags: Vec<String>,
    /// The file has been through `learn` before.
    is_second_run: bool,
}

impl From<&Table> for Inherited {
    fn from(defaults: &Table) -> Self {
        let mut tags = strings(defaults.get("tags"));
        let is_second_run = tags.iter().any(|tag| tag == UNLEARNT);
        tags.retain(|tag| !is_fixed(tag));
        Self { tags, is_second_run }
    }
}

/// True if the tag is this path, with `*` for some of the parameters and perhaps one more value.
fn is_learnt_for(path: &str, tag: &str) -> bool {
    let tag = tag.split(['#', '?']).next().unwrap_or_default();
    let fits = |(in_path, in_tag): (&str, &str)| {
        in_path == in_tag || (in_path.contains('{') && in_tag.contains('*'))
    };
    path.split('/').count() == tag.split('/').count()
        && path.split('/').zip(tag.split('/')).all(fits)
}

fn set_tags(table: &mut Table, inherited: &Inherited, tags: impl IntoIterator<Item = String>) {
    let paths = strings(table.get("path"));
    let Some(list) = document::list(table, "tags", inherited.tags.clone()) else { return };
    if inherited.is_second_run {
        let is_learnt = |tag: &str| paths.iter().any(|path| is_learnt_for(path, tag));
        document::retain(list, |tag| (tag == ALL || !is_fixed(tag)) && !is_learnt(tag));
    }
    let tags = [ALL.into()].into_iter().chain(tags);
    document::extend(list, tags.map(|tag| (tag, String::new())));
}
