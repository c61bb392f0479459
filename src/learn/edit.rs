//! Writes the rules into the configuration, as `tags` and `invalidates`.
//!
//! A learnt tag is its route's path, with `*` for each parameter that does not matter. So the list of
//! a write reads as the URLs that it changes.

use std::collections::{BTreeMap, BTreeSet};

use toml_edit::{Item, Table};

use super::analysis::Analysis;
use super::document::{self, Commented, strings};
use super::evidence::EqualPairs;
use super::fixed_tags::{ALL, UNLEARNT};
use super::report::RouteReport;
use super::rules::{self, KindEvidence, LEAST_READS, LEAST_WRITES, LearntRule};
use super::split::Split;
use super::writes::WriteKind;
use crate::pattern::{Pattern, Segment};

/// The rules of each route, by the route's index.
#[derive(Default)]
struct Learnt {
    /// Only for a route whose reads are understood.
    tags: BTreeMap<usize, BTreeSet<String>>,
    /// For each kind of write on the route, the tags that it purges.
    invalidates: BTreeMap<usize, BTreeMap<usize, Vec<Commented>>>,
}

/// The `doubted` routes get no tags of their own, so any write purges them.
pub fn write_rules(split: &Split, analysis: &Analysis, doubted: &BTreeSet<String>) -> String {
    let mut document = split.document.clone();
    let mut tables = document::routes(&mut document);
    let mut defaults = document::take_table(&mut document, "defaults");
    let inherited = Inherited::from(&defaults);
    set_tags(&mut defaults, &inherited, [UNLEARNT.into()]);
    set_invalidates(&mut defaults, &inherited, Vec::new());

    // Only a route with a table to itself can have rules.
    let mut sole_routes = Vec::new();
    let mut next_route = usize::from(analysis.table.unmatched.is_some());
    for table in &tables {
        let paths = strings(table.get("path")).len();
        let has_one_route = paths == 1 && !table.contains_key("compose");
        sole_routes.push(has_one_route.then_some(next_route));
        next_route += paths;
    }
    let alone = sole_routes.iter().flatten().copied().collect();
    let learnt = Learnt::from(analysis, &alone, doubted);

    for (table, route) in tables.iter_mut().zip(sole_routes) {
        if table.contains_key("compose") {
            continue;
        }
        let notes = route.map(|route| notes_on_reads(table, route, analysis, split, &learnt));
        document::annotate(table.decor_mut(), &notes.unwrap_or_default());
        match route.and_then(|route| learnt.tags.get(&route)) {
            Some(tags) => set_tags(table, &inherited, tags.iter().cloned()),
            None if table.contains_key("tags") => set_tags(table, &inherited, [UNLEARNT.into()]),
            None => {}
        }
        let mut methods = Vec::new();
        if let Some(kinds) = route.and_then(|route| learnt.invalidates.get(&route)) {
            for (&kind, tags) in kinds {
                methods.push((&analysis.writes.kinds[kind], tags.clone()));
            }
        }
        if !methods.is_empty() || table.contains_key("invalidates") {
            set_invalidates(table, &inherited, methods);
        }
    }
    if defaults.position().is_none() {
        let first_route = tables.iter().filter_map(Table::position).min();
        defaults.set_position(first_route.map(|position| position - 1));
    }
    document.insert("defaults", defaults.into());
    document.insert("routes", tables.into());
    document.to_string()
}

impl Learnt {
    fn from(analysis: &Analysis, alone: &BTreeSet<usize>, doubted: &BTreeSet<String>) -> Self {
        let Analysis { table, writes, evidence, .. } = analysis;
        // A `{*rest}` covers many endpoints, and evidence about one says nothing about another.
        let may_learn =
            |route: usize| alone.contains(&route) && !table.all[route].pattern.is_open_ended();
        let kinds = writes.kinds.iter().enumerate();
        let kinds: Vec<_> =
            kinds.filter(|(_, kind)| may_learn(kind.route) && kind.count >= LEAST_WRITES).collect();
        let mut learnt = Self::default();
        for (index, kind) in &kinds {
            learnt.invalidates.entry(kind.route).or_default().insert(*index, Vec::new());
        }
        for (route, evidence) in evidence.routes.iter().enumerate() {
            let read = &table.all[route];
            let is_known = evidence.compared >= LEAST_READS && evidence.changes_without_write == 0;
            if !may_learn(route) || !is_known || doubted.contains(&read.name) {
                continue;
            }
            let tags = learnt.tags.entry(route).or_default();
            let by_kind = KindEvidence::all(evidence, writes.kinds.len());
            for &(index, kind) in &kinds {
                let write = &table.all[kind.route].pattern;
                let purged =
                    learnt.invalidates.entry(kind.route).or_default().entry(index).or_default();
                let name_in_read = |in_read, _| read.pattern.names().nth(in_read);
                let name_in_write = |_, in_write| write.names().nth(in_write);
                for rule in by_kind[index].rules(rules::related(&read.pattern, write)) {
                    tags.insert(tag(&read.pattern, rule.shared, name_in_read));
                    let purged_tag = tag(&read.pattern, rule.shared, name_in_write);
                    purged.push((purged_tag, evidence_for(&rule)));
                }
            }
        }
        learnt
    }
}

/// The read's path, with `*` for each parameter that is not shared. `name` is given the indices of a
/// shared parameter in the read and in the write, and says what to call it.
fn tag<'a>(
    read: &Pattern,
    shared: EqualPairs,
    name: impl Fn(usize, usize) -> Option<&'a str>,
) -> String {
    let mut tag = String::new();
    let mut parameter = 0;
    for segment in read.segments() {
        if let Segment::Literal(word) = segment {
            tag += &format!("/{word}");
            continue;
        }
        let pair = shared.pairs().find(|&(in_read, _)| in_read == parameter);
        match pair.and_then(|(in_read, in_write)| name(in_read, in_write)) {
            Some(name) => {
                let hole = format!("{{{name}}}");
                tag += "/";
                tag += &match segment {
                    Segment::Parameter(_, affixes) => affixes.around(&hole),
                    _ => hole,
                };
            }
            None => tag += "/*",
        }
        parameter += 1;
    }
    tag
}

fn evidence_for(rule: &LearntRule) -> String {
    let LearntRule { changed, unchanged, .. } = *rule;
    if changed == 0 {
        format!("not cleared yet; {unchanged} reads were unchanged after it")
    } else {
        format!("{changed} reads changed after it, and {unchanged} did not")
    }
}

/// The comments above a route's table. It also turns caching off for a route whose replies change
/// without a write, since no rule can keep that right.
fn notes_on_reads(
    table: &mut Table,
    route: usize,
    analysis: &Analysis,
    split: &Split,
    learnt: &Learnt,
) -> Vec<String> {
    let report = RouteReport::of(analysis, route);
    let settings = &analysis.table.all[route];
    if report.reads == 0 {
        return Vec::new();
    }
    let mut counts = format!(
        "{} reads, of which {} repeated an earlier one.",
        report.reads, analysis.evidence.routes[route].compared
    );
    if !learnt.tags.contains_key(&route) {
        counts += " Any write purges it.";
    }
    let mut notes = vec![counts];
    notes.extend(report.findings());
    // With a `ttl` or `cache` on the route, the user has already said how old a reply may be.
    let user_has_decided = !split.new.contains(&settings.name)
        && (table.contains_key("ttl") || table.contains_key("cache"));
    let needs_cache = table.contains_key("keep_warm") || settings.write_through;
    if report.changes_without_write > 0 && !user_has_decided && !needs_cache {
        table.insert("cache", false.into());
        notes.push(
            "So it is not cached. If a reply as old as the `ttl` will do, set `cache = true`."
                .into(),
        );
    }
    notes
}

/// What a route takes from `[defaults]`, and so must repeat once it has lists of its own.
struct Inherited {
    tags: Vec<String>,
    invalidates: BTreeMap<String, Vec<String>>,
    /// The file has been through `learn` before.
    is_second_run: bool,
}

impl From<&Table> for Inherited {
    fn from(defaults: &Table) -> Self {
        let own = |item| strings(item).into_iter().filter(|tag| !is_fixed(tag));
        let is_second_run = strings(defaults.get("tags")).iter().any(|tag| tag == UNLEARNT);
        let tags: Vec<_> = own(defaults.get("tags")).collect();
        // A tag without parameters that the defaults both set and purge is another name for `all`.
        let narrow =
            |item| own(item).filter(|tag| tag.contains('{') || !tags.contains(tag)).collect();
        let invalidates = match defaults.get("invalidates").and_then(Item::as_table_like) {
            Some(methods) => methods
                .iter()
                .map(|(key, list)| {
                    if names_fields(key) {
                        (key.into(), strings(Some(list)))
                    } else {
                        (key.to_uppercase(), narrow(Some(list)))
                    }
                })
                .collect(),
            None => [("*".into(), narrow(defaults.get("invalidates")))].into(),
        };
        Self { tags, invalidates, is_second_run }
    }
}

/// True for a key like `PATCH title`. Those are the user's own, and stay as they are.
fn names_fields(key: &str) -> bool {
    key.trim().contains(char::is_whitespace)
}

fn is_fixed(tag: &str) -> bool {
    tag == ALL || tag == UNLEARNT
}

/// True if the tag is this path, with `*` for some of the parameters.
fn is_learnt_for(path: &str, tag: &str) -> bool {
    let fits = |(in_path, in_tag): (&str, &str)| {
        in_path == in_tag || (in_path.contains('{') && in_tag == "*")
    };
    path.split('/').count() == tag.split('/').count()
        && path.split('/').zip(tag.split('/')).all(fits)
}

fn set_tags(table: &mut Table, inherited: &Inherited, tags: impl IntoIterator<Item = String>) {
    let paths = strings(table.get("path"));
    let Some(list) = document::list(table, "tags", inherited.tags.clone()) else { return };
    if inherited.is_second_run {
        let is_learnt = |tag: &str| paths.iter().any(|path| is_learnt_for(path, tag));
        document::retain(list, |tag| tag != UNLEARNT && !is_learnt(tag));
    }
    let tags = [ALL.into()].into_iter().chain(tags);
    document::extend(list, tags.map(|tag| (tag, String::new())));
}

fn set_invalidates(
    table: &mut Table,
    inherited: &Inherited,
    learnt: Vec<(&WriteKind, Vec<Commented>)>,
) {
    let plain = |tag: &str| (tag.to_owned(), String::new());
    let is_one_list = table.get("invalidates").is_none_or(Item::is_array);
    if learnt.is_empty() && is_one_list {
        if let Some(list) = document::list(table, "invalidates", []) {
            document::extend(list, [plain(ALL)]);
        }
        return;
    }

    // From here on, `invalidates` is a table with a list for each method.
    let users_list = table.get("invalidates").filter(|item| item.is_array()).cloned();
    let has_users_list = users_list.is_some();
    let is_inherited = !table.contains_key("invalidates");
    let mut methods = document::take_table(table, "invalidates");
    if let Some(list) = users_list {
        methods.insert("*", list);
    }
    if is_inherited {
        for (method, tags) in &inherited.invalidates {
            document::list(&mut methods, method, tags.clone());
        }
    }
    // A list of the user's own holds for every method, even if it says `all`.
    let mut for_all = strings(methods.get("*"));
    if !has_users_list {
        for_all.retain(|tag| !is_fixed(tag));
    }
    let learnt: BTreeMap<_, _> = learnt
        .into_iter()
        .map(|(kind, tags)| (as_spelled(&methods, kind.method.as_str()), (kind.count, tags)))
        .collect();
    for method in learnt.keys().map(String::as_str).chain(["*"]) {
        document::list(&mut methods, method, for_all.clone());
    }

    for (mut method, list) in methods.iter_mut().filter(|(key, _)| !names_fields(key)) {
        let Some(list) = list.as_array_mut() else { continue };
        let is_from_earlier_run = list.iter().any(|tag| tag.as_str() == Some(UNLEARNT));
        let is_own = |tag: &str| for_all.iter().any(|own| own == tag);
        let is_learnt = |tag: &str| is_fixed(tag) || (tag.starts_with('/') && !is_own(tag));
        document::retain(list, |tag| !is_from_earlier_run || !is_learnt(tag));
        let (note, tags) = match learnt.get(method.get()) {
            Some((count, tags)) => {
                (format!("from {count} writes."), [&[plain(UNLEARNT)], &tags[..]].concat())
            }
            None if method == "*" => {
                ("any other method purges everything.".into(), vec![plain(ALL)])
            }
            None => ("too few writes to tell.".into(), vec![plain(ALL)]),
        };
        document::extend(list, tags);
        document::annotate(method.leaf_decor_mut(), &[note]);
    }
    // `*` goes last.
    methods.sort_values_by(|one, _, other, _| (one == "*").cmp(&(other == "*")));
    table.insert("invalidates", methods.into());
}

/// The method in the letter case that the table already uses for it.
fn as_spelled(methods: &Table, method: &str) -> String {
    let mut keys = methods.iter().map(|(key, _)| key);
    keys.find(|key| key.eq_ignore_ascii_case(method)).unwrap_or(method).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_rule_in_the_defaults_is_inherited_whole() {
        let text = "tags = ['site']\ninvalidates = { 'PATCH myTitle' = ['site', 'all'] }";
        let defaults: toml_edit::DocumentMut = text.parse().unwrap();
        let inherited = Inherited::from(defaults.as_table());
        assert_eq!(inherited.invalidates["PATCH myTitle"], ["site", "all"]);
    }
}
