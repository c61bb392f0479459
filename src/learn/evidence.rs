//! The reads that repeat an earlier one. The events between the two are the *suspects* of a change.
//! An unchanged reply gives each of them an *alibi*.

use std::collections::{BTreeMap, HashMap};

use super::events::Events;
use super::recorded::{Recorded, Span};
use super::recorded_read::RecordedRead;
use super::values::{Holes, Values};
use super::versions::{Version, as_volatile, is_volatile};
use crate::config::{RouteTable, SharedBy};
use crate::journal::IN_REPLIES;

const MAX_FIELDS: usize = 64;

/// Unless a field changes by itself this often, and in one repeat of this many, a job is the likelier cause.
const LEAST_VOLATILE_CHANGES: u64 = 3;
const VOLATILE_ONE_IN: u64 = 3;

pub struct Evidence {
    pub routes: Vec<RouteEvidence>,
    last_reads: HashMap<u64, LastRead>,
}

#[derive(Default)]
pub struct RouteEvidence {
    /// Its path parameters, then `IN_REPLIES`, and then the query's names and the claims.
    pub holes: Holes,
    /// Some reply has had a member named `id`.
    pub has_ids: bool,
    pub repeats: Vec<Repeat>,
    /// The repeats with no event between the two reads, and how many of those changed.
    pub quiet: u64,
    pub changes_without_event: u64,
    /// How often each field changed without an event.
    pub fields: BTreeMap<String, u64>,
}

pub struct Repeat {
    /// If the reply has changed it covers both reads, and otherwise only the time between them.
    pub span: Span,
    pub has_changed: bool,
    /// Those of the entry that the earlier read would have stored.
    pub values: Values,
    /// A bit for each hole that is a name in its query.
    pub query_names: u32,
    /// Reads that got an old reply because of this change, and the URL of the first.
    pub wrong: Option<Box<(u64, String)>>,
}

struct LastRead {
    span: Span,
    /// Only those in the reply.
    ids: Values,
    /// The index of the repeat that led to this reply.
    change: Option<u32>,
}

impl Evidence {
    pub fn new(table: &RouteTable) -> Self {
        let mut routes = Vec::new();
        for route in &table.all {
            let mut holes = Holes::default();
            for name in route.pattern.names().chain(IN_REPLIES) {
                holes.index_of(name);
            }
            routes.push(RouteEvidence { holes, ..RouteEvidence::default() });
        }
        Self { routes, last_reads: HashMap::new() }
    }

    pub fn observe(
        &mut self,
        read: &RecordedRead,
        version: Version,
        is_wrong: bool,
        events: &Events,
    ) {
        let recorded = &read.recorded;
        let route = &mut self.routes[recorded.route];
        let mut change = None;
        if let Some(last) = self.last_reads.remove(&version.identity) {
            change = last.change;
            let both_reads = last.span.with(recorded.span);
            if let Some(has_changed) = version.has_changed
                && events.gaps.around(both_reads).is_empty()
            {
                let is_quiet = events.timeline.around(both_reads).is_empty();
                if is_quiet {
                    route.note_quiet(recorded, version);
                }
                let between = Span { start: last.span.end, end: recorded.span.start };
                let span = if has_changed { both_reads } else { between };
                let ids = if is_quiet { Values::default() } else { last.ids };
                let index = route.add_repeat(recorded, span, has_changed, ids);
                if has_changed {
                    change = index;
                }
            }
        }
        if is_wrong && let Some(index) = change {
            let first = || (0, recorded.exchange.url.clone()).into();
            route.repeats[index as usize].wrong.get_or_insert_with(first).0 += 1;
        }
        let ids = route.ids_in(recorded);
        self.last_reads.insert(version.identity, LastRead { span: recorded.span, ids, change });
    }

    /// Frees what only `observe` needs.
    pub fn finish(&mut self) {
        self.last_reads = HashMap::new();
    }
}

impl RouteEvidence {
    fn ids_in(&mut self, read: &Recorded) -> Values {
        let found = &read.exchange.values.found;
        self.has_ids |= found.get(IN_REPLIES[0]).is_some_and(|ids| !ids.is_empty());
        let mut values = Values::default();
        for name in IN_REPLIES {
            if let Some(ids) = found.get(name)
                && let Some(hole) = self.holes.find(name)
            {
                values.add(hole, ids);
            }
        }
        values
    }

    /// `None` if its query has a name that can never be a known one.
    fn add_repeat(
        &mut self,
        read: &Recorded,
        span: Span,
        has_changed: bool,
        mut values: Values,
    ) -> Option<u32> {
        // A claim in a tag is also in the key, where it would split the entries that `share_by` shares.
        let splits_entries = |claim: &str| {
            let auth = read.settings.auth.as_ref();
            auth.is_some_and(|auth| {
                auth.shared_by == SharedBy::Claims && !auth.claims.iter().any(|own| own == claim)
            })
        };
        let mut query_names = 0;
        for name in read.holes_in_request() {
            if name.strip_prefix("claim.").is_some_and(splits_entries) {
                continue;
            }
            let hole = self.holes.index_of(&name);
            if name.starts_with("query.") {
                query_names |= 1 << hole?;
            }
            if let Some(hole) = hole
                && let Some(texts) = read.fill(self.holes.template(hole))
            {
                values.add(hole, &texts);
            }
        }
        self.repeats.push(Repeat { span, has_changed, values, query_names, wrong: None });
        u32::try_from(self.repeats.len() - 1).ok()
    }

    fn note_quiet(&mut self, read: &Recorded, version: Version) {
        self.quiet += 1;
        if version.has_changed != Some(true) {
            return;
        }
        self.changes_without_event += 1;
        let Some(changed) = read.exchange.changed.as_ref().filter(|_| version.names_fields) else {
            return;
        };
        for field in changed.fields.iter().filter(|field| !is_volatile(field, read.settings)) {
            if self.fields.len() < MAX_FIELDS || self.fields.contains_key(field) {
                *self.fields.entry(field.clone()).or_default() += 1;
            }
        }
    }

    fn is_usual(&self, changes: u64) -> bool {
        changes >= LEAST_VOLATILE_CHANGES && changes * VOLATILE_ONE_IN >= self.quiet
    }

    /// The items for `volatile`.
    pub fn volatile(&self) -> Vec<String> {
        let usual = self.fields.iter().filter(|(_, changes)| self.is_usual(**changes));
        usual.filter_map(|(field, _)| as_volatile(field)).collect()
    }

    /// True if no rule could keep it right.
    pub fn changes_by_itself(&self) -> bool {
        self.is_usual(self.changes_without_event)
    }
}
