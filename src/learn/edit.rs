//! Writes the rules into the configuration, as `tags` and `invalidates`.
//!
//! A learnt tag is its route's path, with `*` for each parameter that does not matter. So the list of
//! a write reads as the URLs that it changes.

use std::collections::{BTreeMap, BTreeSet};

use toml_edit::{Item, Table};

use super::analysis::Analysis;
use super::document::{self, Commented, strings};
use super::evidence::Shared;
use super::fixed_tags::{ALL, UNLEARNT};
use super::report::RouteReport;
use super::rules::{self, Case, LEAST_READS, LEAST_WRITES, Rule};
use super::split::Split;
use crate::pattern::{Pattern, Segment};

/// For each route, by its index.
#[derive(Default)]
struct Learnt {
    /// Only for a route whose reads are understood.
    tags: BTreeMap<usize, BTreeSet<String>>,
    /// By the kind of write.
    invalidates: BTreeMap<usize, BTreeMap<usize, Vec<Commented>>>,
}

/// The `doubted` routes stay wide.
pub fn write_rules(split: &Split, analysis: &Analysis, doubted: &BTreeSet<String>) -> String {
    let mut document = split.document.clone();
    let (mut tables, mut defaults) =
        (document::routes(&mut document), document::take_table(&mut document, "defaults"));
    let inherited = Inherited::from(&defaults);
    set_tags(&mut defaults, &inherited, [UNLEARNT.into()]);
    set_invalidates(&mut defaults, &inherited, Vec::new());

    // Only a route with a table to itself can have rules.
    let (mut alone, mut next) = (Vec::new(), usize::from(analysis.table.unmatched.is_some()));
    for table in &tables {
        let paths = strings(table.get("path")).len();
        alone.push((paths == 1 && !table.contains_key("compose")).then_some(next));
        next += paths;
    }
    let learnt = Learnt::from(analysis, &alone.iter().flatten().copied().collect(), doubted);
    for (table, route) in
        tables.iter_mut().zip(alone).filter(|(table, _)| !table.contains_key("compose"))
    {
        let notes = route.map(|route| notes_on_reads(table, route, analysis, split, &learnt));
        document::annotate(table.decor_mut(), &notes.unwrap_or_default());
        match route.and_then(|route| learnt.tags.get(&route)) {
            Some(tags) => set_tags(table, &inherited, tags.iter().cloned()),
            None if table.contains_key("tags") => set_tags(table, &inherited, [UNLEARNT.into()]),
            None => {}
        }
        let kinds = route.and_then(|route| learnt.invalidates.get(&route)).into_iter().flatten();
        let methods: Vec<_> =
            kinds.map(|(&kind, tags)| (&analysis.writes.kinds[kind], tags.clone())).collect();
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
        // What lies under a `{*rest}` is of many kinds, and one says nothing about the next.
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
            let (tags, cases) =
                (learnt.tags.entry(route).or_default(), Case::all(evidence, writes.kinds.len()));
            for (index, kind) in &kinds {
                let write = &table.all[kind.route].pattern;
                for rule in cases[*index].rules(rules::related(&read.pattern, write)) {
                    tags.insert(tag(&read.pattern, rule.shared, |own, _| {
                        read.pattern.names().nth(own)
                    }));
                    let purged =
                        tag(&read.pattern, rule.shared, |_, theirs| write.names().nth(theirs));
                    let list = learnt
                        .invalidates
                        .entry(kind.route)
                        .or_default()
                        .entry(*index)
                        .or_default();
                    list.push((purged, evidence_for(&rule)));
                }
            }
        }
        learnt
    }
}

/// `name` is given a pair of parameters, and says what to call its value.
fn tag<'a>(
    read: &Pattern,
    shared: Shared,
    name: impl Fn(usize, usize) -> Option<&'a str>,
) -> String {
    let mut parameters = 0..;
    let segment = |segment: &Segment| match segment {
        Segment::Literal(word) => format!("/{word}"),
        _ => {
            let own = parameters.next();
            let name = shared
                .pairs()
                .find(|(read, _)| Some(*read) == own)
                .and_then(|(read, write)| name(read, write));
            name.map_or("/*".into(), |name| format!("/{{{name}}}"))
        }
    };
    read.segments().iter().map(segment).collect()
}

fn evidence_for(rule: &Rule) -> String {
    match rule {
        Rule { changed: 0, unchanged, .. } => {
            format!("not cleared yet; {unchanged} reads were unchanged after it")
        }
        Rule { changed, unchanged, .. } => {
            format!("{changed} reads changed after it, and {unchanged} did not")
        }
    }
}

/// It also turns caching off for a route that no rule can keep right.
fn notes_on_reads(
    table: &mut Table,
    route: usize,
    analysis: &Analysis,
    split: &Split,
    learnt: &Learnt,
) -> Vec<String> {
    let (report, settings) = (RouteReport::of(analysis, route), &analysis.table.all[route]);
    if report.reads == 0 {
        return Vec::new();
    }
    let counts = format!(
        "{} reads, of which {} repeated an earlier one.",
        report.reads, analysis.evidence.routes[route].compared
    );
    let mut notes = vec![if learnt.tags.contains_key(&route) {
        counts
    } else {
        counts + " Any write purges it."
    }];
    notes.extend(report.findings());
    // A lifetime of its own says how old its replies may be.
    let has_own_say = !split.new.contains(&settings.name)
        && (table.contains_key("ttl") || table.contains_key("cache"));
    let needs_cache = table.contains_key("keep_warm") || settings.write_through;
    if report.changes_without_write > 0 && !has_own_say && !needs_cache {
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
        // A fixed tag that is both set and purged by default is another name for `all`.
        let narrow =
            |item| own(item).filter(|tag| tag.contains('{') || !tags.contains(tag)).collect();
        let invalidates = match defaults.get("invalidates").and_then(Item::as_table_like) {
            Some(methods) => methods
                .iter()
                .map(|(method, list)| (method.to_uppercase(), narrow(Some(list))))
                .collect(),
            None => [("*".into(), narrow(defaults.get("invalidates")))].into(),
        };
        Self { tags, invalidates, is_second_run }
    }
}

fn is_fixed(tag: &str) -> bool {
    tag == ALL || tag == UNLEARNT
}

/// Whether it is this path, with `*` for some of the parameters.
fn is_learnt_for(path: &str, tag: &str) -> bool {
    let fits =
        |(own, theirs): (&str, &str)| own == theirs || (own.starts_with('{') && theirs == "*");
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
    document::extend(list, [ALL.into()].into_iter().chain(tags).map(|tag| (tag, String::new())));
}

fn set_invalidates(
    table: &mut Table,
    inherited: &Inherited,
    learnt: Vec<(&super::writes::WriteKind, Vec<Commented>)>,
) {
    let plain = |tag: &str| (tag.to_owned(), String::new());
    let own_list = table.get("invalidates").is_none_or(Item::is_array);
    if learnt.is_empty() && own_list {
        return document::list(table, "invalidates", [])
            .into_iter()
            .for_each(|list| document::extend(list, [plain(ALL)]));
    }
    let own = table.get("invalidates").filter(|item| item.is_array()).cloned();
    let is_inherited = !table.contains_key("invalidates");
    let mut methods = document::take_table(table, "invalidates");
    methods.extend(own.clone().map(|list| ("*", list)));
    for (method, tags) in inherited.invalidates.iter().filter(|_| is_inherited) {
        document::list(&mut methods, method, tags.clone());
    }
    // A list of the user's own holds for every method, even if it says `all`.
    let for_all: Vec<_> = strings(methods.get("*"))
        .into_iter()
        .filter(|tag| own.is_some() || !is_fixed(tag))
        .collect();
    let spelled = |methods: &Table, name: &str| {
        methods
            .iter()
            .map(|(own, _)| own.to_owned())
            .find(|own| own.eq_ignore_ascii_case(name))
            .unwrap_or(name.into())
    };
    let learnt: BTreeMap<_, _> = learnt
        .into_iter()
        .map(|(kind, tags)| (spelled(&methods, kind.method.as_str()), (kind.count, tags)))
        .collect();
    for method in learnt.keys().map(String::as_str).chain(["*"]) {
        document::list(&mut methods, method, for_all.clone());
    }
    for (mut method, list) in methods.iter_mut() {
        let (Some(list), learnt) = (list.as_array_mut(), learnt.get(method.get())) else {
            continue;
        };
        let is_from_earlier_run = list.iter().any(|tag| tag.as_str() == Some(UNLEARNT));
        let is_own = |tag: &str| for_all.iter().any(|own| own == tag);
        let is_learnt = |tag: &str| is_fixed(tag) || (tag.starts_with('/') && !is_own(tag));
        document::retain(list, |tag| !is_from_earlier_run || !is_learnt(tag));
        let (note, tags) = match learnt {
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
    methods.sort_values_by(|one, _, other, _| (one == "*").cmp(&(other == "*")));
    table.insert("invalidates", methods.into());
}
