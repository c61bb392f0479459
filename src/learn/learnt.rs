//! The rules of all routes, as tags.
//!
//! A tag is its route's path, with `*` for each parameter that does not matter, and then perhaps one
//! more value: `/albums/*/tracks#id=7` is on the replies of that route that mention the id 7.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};

use super::analysis::Analysis;
use super::case::{Case, Suspect};
use super::condition::Condition;
use super::document::Commented;
use super::evidence::{Repeat, RouteEvidence};
use super::fixed_tags;
use super::kinds::RuledKinds;
use super::rules::{self, Ground, Rule};
use crate::pattern::Segment;

/// A route with fewer repeated reads gets no rules, so any write purges it.
pub const LEAST_REPEATS: usize = 20;

/// The same for a name in the query.
const LEAST_REPEATS_OF_NAME: usize = 10;

/// How many pairs of a repeat and an event are looked at, in all and for one route.
const ALLOWANCE: usize = 48_000_000;
pub const ALLOWANCE_OF_ROUTE: usize = 4_000_000;

/// A kind lists this many routes that it is not cleared of. Beyond that it purges whole tiers of them.
const MAX_UNSETTLED: usize = 8;

pub struct Learnt {
    pub kinds: RuledKinds,
    /// Only the routes that are understood, by their indices.
    pub routes: BTreeMap<usize, LearntRoute>,
    /// For each kind that has a rule, the tags that it purges.
    pub invalidates: BTreeMap<usize, Vec<Commented>>,
    /// The kinds after which some read has changed.
    pub with_changes: BTreeSet<usize>,
    /// The rules that stand only because they are not cleared.
    pub unsettled: usize,
    pub cleared: Vec<String>,
}

pub struct LearntRoute {
    pub tags: BTreeSet<String>,
    pub known_query: Vec<String>,
}

/// What one route's evidence has given.
struct Finding {
    route: usize,
    known_query: Vec<String>,
    /// Each tier has four times the evidence of the one below.
    tier: u32,
    rules: Vec<TaggedRule>,
    cleared: Vec<String>,
}

struct TaggedRule {
    rule: Rule,
    on_entry: String,
    purged: String,
}

impl Learnt {
    /// `routes` are those that can have rules. Only what happened before `until` counts.
    pub fn from(
        analysis: &Analysis,
        routes: &BTreeSet<usize>,
        until: u64,
        lists_cleared: bool,
    ) -> Self {
        let kinds = RuledKinds::frequent(&analysis.events, routes, until);
        let has_evidence = |&route: &usize| {
            let evidence = &analysis.evidence.routes[route];
            evidence.repeats.len() >= LEAST_REPEATS && !evidence.changes_by_itself()
        };
        let routes: Vec<_> = routes.iter().copied().filter(has_evidence).collect();
        let allowance = (ALLOWANCE / routes.len().max(1)).min(ALLOWANCE_OF_ROUTE);
        let mut findings = on_all_cores(&routes, |route| {
            Finding::of(route, analysis, &kinds, (until, allowance), lists_cleared)
        });
        findings.sort_unstable_by_key(|finding| finding.route);

        let invalidates = kinds.ruled().map(|kind| (kind, Vec::new())).collect();
        let mut learnt = Self {
            kinds,
            routes: BTreeMap::new(),
            invalidates,
            with_changes: BTreeSet::new(),
            unsettled: 0,
            cleared: Vec::new(),
        };
        let mut unsettled = BTreeMap::<_, Vec<_>>::new();
        for finding in &mut findings {
            let known_query = std::mem::take(&mut finding.known_query);
            learnt.routes.insert(finding.route, LearntRoute { tags: BTreeSet::new(), known_query });
            learnt.cleared.append(&mut finding.cleared);
        }
        for finding in &findings {
            for tagged in &finding.rules {
                if tagged.rule.ground == Ground::NotCleared {
                    unsettled.entry(tagged.rule.suspect.kind).or_default().push((finding, tagged));
                } else {
                    learnt.add(finding.route, tagged);
                }
            }
        }
        for (kind, rules) in unsettled {
            learnt.add_unsettled(kind, rules);
        }
        learnt
    }

    fn add(&mut self, route: usize, TaggedRule { rule, on_entry, purged }: &TaggedRule) {
        let comment = match rule.ground {
            Ground::Changes(changes) => {
                format!("{changes} reads changed after it, and {} did not", rule.alibis)
            }
            Ground::OwnItem => "the item that is written, or a list of such".into(),
            Ground::NotCleared => format!("not cleared by {} unchanged reads", rule.alibis),
        };
        if let Ground::Changes(_) = rule.ground {
            self.with_changes.insert(rule.suspect.kind);
        }
        self.tag(route, on_entry.clone());
        self.invalidates.entry(rule.suspect.kind).or_default().push((purged.clone(), comment));
    }

    fn add_unsettled(&mut self, kind: usize, mut rules: Vec<(&Finding, &TaggedRule)>) {
        self.unsettled += rules.len();
        rules.sort_by_key(|(finding, _)| std::cmp::Reverse(finding.tier));
        let highest_pooled = rules.get(MAX_UNSETTLED).map(|(finding, _)| finding.tier);
        let mut tiers = BTreeSet::new();
        for (finding, tagged) in rules {
            if Some(finding.tier) > highest_pooled {
                self.add(finding.route, tagged);
            } else {
                self.tag(finding.route, fixed_tags::unsettled(finding.tier));
                tiers.insert(finding.tier);
            }
        }
        let tags = tiers.into_iter().map(|tier| (fixed_tags::unsettled(tier), String::new()));
        self.invalidates.entry(kind).or_default().extend(tags);
    }

    fn tag(&mut self, route: usize, tag: String) {
        if let Some(route) = self.routes.get_mut(&route) {
            route.tags.insert(tag);
        }
    }
}

impl Finding {
    fn of(
        route: usize,
        analysis: &Analysis,
        kinds: &RuledKinds,
        (until, allowance): (u64, usize),
        lists_cleared: bool,
    ) -> Option<Self> {
        let Analysis { table, events, .. } = analysis;
        let evidence = &analysis.evidence.routes[route];
        let mut repeats: Vec<_> =
            evidence.repeats.iter().filter(|repeat| repeat.span.end < until).collect();
        let (known_query, known_bits) = known_query(evidence, &repeats);
        repeats.retain(|repeat| repeat.query_names & !known_bits == 0);
        if repeats.len() < LEAST_REPEATS {
            return None;
        }
        let mut case = Case::new((route, table), &repeats, events, kinds, allowance);
        let rules = rules::of_route(&mut case, evidence, (route, table))?;

        let mut cleared = Vec::new();
        if lists_cleared {
            for kind in
                kinds.ruled().filter(|&kind| rules.iter().all(|rule| rule.suspect.kind != kind))
            {
                let alibis =
                    rules::alibis_within(Suspect { kind, condition: Condition::default() }, &case)
                        .count;
                let rows = if kinds.has_rows[kind] { "; its rows have rules" } else { "" };
                let event = events.full_name_of(kind, table);
                cleared.push(format!(
                    "{}\t{event}\t{alibis} unchanged reads, {} times seen{rows}",
                    table.all[route].name, kinds.counts[kind]
                ));
            }
        }
        let tagged = |rule: Rule| {
            let holes = &events.source_of(rule.suspect.kind).holes;
            let tag = |name: &dyn Fn(usize, usize) -> String| {
                tag(route, rule.suspect, analysis, &case, name)
            };
            let on_entry = tag(&|in_read, _| evidence.holes.name(in_read).into());
            let purged = tag(&|_, in_event| holes.name(in_event).into());
            TaggedRule { rule, on_entry, purged }
        };
        let tier = case.all_alibis.max(1).ilog(4);
        Some(Self {
            route,
            known_query,
            tier,
            rules: rules.into_iter().map(tagged).collect(),
            cleared,
        })
    }
}

/// The names, and a bit for the hole of each.
fn known_query(evidence: &RouteEvidence, repeats: &[&Repeat]) -> (Vec<String>, u32) {
    let mut names = Vec::new();
    let mut bits = 0;
    for hole in 0..evidence.holes.len() {
        let Some(name) = evidence.holes.name(hole).strip_prefix("query.") else { continue };
        let count = repeats.iter().filter(|repeat| repeat.query_names >> hole & 1 == 1).count();
        // With `~`, the journal has only its digest.
        if count >= LEAST_REPEATS_OF_NAME && !name.starts_with('~') {
            names.push(name.into());
            bits |= 1 << hole;
        }
    }
    names.sort_unstable();
    (names, bits)
}

/// `name` is given the indices of a hole of the read and one of the event, and says what to call their value.
fn tag(
    route: usize,
    suspect: Suspect,
    analysis: &Analysis,
    case: &Case,
    name: &dyn Fn(usize, usize) -> String,
) -> String {
    let pairing = case.pairing(suspect.kind);
    let mut link = pairing.link_of(suspect.condition);
    let mut tag = String::new();
    let mut in_read = 0;
    for segment in analysis.table.all[route].pattern.segments() {
        tag.push('/');
        let affixes = match segment {
            Segment::Literal(word) => {
                tag += word;
                continue;
            }
            Segment::Parameter(_, affixes) => affixes,
            Segment::Rest(_) => &Default::default(),
        };
        let in_prefix = pairing
            .prefix
            .get(in_read)
            .copied()
            .filter(|_| in_read < usize::from(suspect.condition.depth));
        let in_event =
            in_prefix.or_else(|| Some(link.take_if(|link| link.in_read == in_read)?.in_event));
        tag += &affixes.around(
            &in_event.map_or("*".into(), |in_event| format!("{{{}}}", name(in_read, in_event))),
        );
        in_read += 1;
    }
    if let Some(link) = link {
        let hole = analysis.evidence.routes[route].holes.name(link.in_read);
        let label = match hole.strip_prefix("query.") {
            Some(name) => format!("?{name}"),
            None => format!("#{}", hole.trim_start_matches("reply..")),
        };
        tag += &format!("{label}={{{}}}", name(link.in_read, link.in_event));
    }
    tag
}

fn on_all_cores<T: Send>(routes: &[usize], work: impl Fn(usize) -> Option<T> + Sync) -> Vec<T> {
    let next = AtomicUsize::new(0);
    let take = || routes.get(next.fetch_add(1, Ordering::Relaxed)).copied();
    let cores = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    std::thread::scope(|scope| {
        let spawn =
            |_| scope.spawn(|| std::iter::from_fn(take).filter_map(&work).collect::<Vec<_>>());
        let threads: Vec<_> = (0..cores).map(spawn).collect();
        // A route without a result has no rules, so every write purges it.
        threads.into_iter().filter_map(|thread| thread.join().ok()).flatten().collect()
    })
}
