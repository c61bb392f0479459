//! Which kinds of event get a rule, and which rule each event would go by.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::events::{Event, Events, Kind, Place, Verb};
use crate::config::WriteSelector;
use crate::config::file::RowSelector;

/// A kind that was seen fewer times gets no rule, so it purges everything.
pub const LEAST_EVENTS: u32 = 5;

/// How many of the events beside a write are looked at for a row.
const MAX_BESIDE: usize = 64;

pub struct RuledKinds {
    /// For each kind, the one whose rule it goes by. With `None` it purges everything.
    pub rule_of: Vec<Option<usize>>,
    /// How often each kind was seen.
    pub counts: Vec<u32>,
    /// For each kind, whether it is a write that mostly came with a row of its own.
    pub has_rows: Vec<bool>,
    /// For each event, how many before it purge everything.
    wide_before: Vec<u32>,
    /// For each kind, the events that go by its rule.
    members: Vec<Vec<u32>>,
}

impl RuledKinds {
    /// Every kind on its own, for naming the cause of a change.
    pub fn all(events: &Events) -> Self {
        Self::new(events, (0..events.kinds.len()).map(Some).collect(), u64::MAX)
    }

    /// `routes` are those that can have rules. Only the events before `until` count.
    pub fn frequent(events: &Events, routes: &BTreeSet<usize>, until: u64) -> Self {
        let counts = count(events, until);
        let mut ruled = BTreeMap::<_, Vec<_>>::new();
        for (index, kind) in events.kinds.iter().enumerate() {
            let has_table = match events.sources[kind.source].place {
                Place::Route(route) => routes.contains(&route),
                Place::Table { .. } => true,
            };
            if has_table && counts[index] >= LEAST_EVENTS && key_of(events, index).is_some() {
                ruled.entry(kind.source).or_default().push(index);
            }
        }
        // As the proxy does, it takes the rule with the fewest fields that has all of its own.
        let rule_of = |kind: &Kind| {
            let own = kind.fields.as_ref()?;
            let width = |&index: &usize| {
                let rule = &events.kinds[index];
                let listed = rule.fields.as_ref()?;
                let fits = rule.verb == kind.verb
                    && own.is_subset(listed)
                    && own.is_empty() == listed.is_empty();
                fits.then_some((listed.len(), index))
            };
            ruled.get(&kind.source)?.iter().filter_map(width).min().map(|(_, index)| index)
        };
        Self::new(events, events.kinds.iter().map(rule_of).collect(), until)
    }

    fn new(events: &Events, rule_of: Vec<Option<usize>>, until: u64) -> Self {
        let items = &events.timeline.items;
        let is_row = |kind: usize| matches!(events.kinds[kind].verb, Verb::Row(_));
        let mut with_rows = vec![0; events.kinds.len()];
        let mut wide_before = vec![0];
        let mut wide = 0;
        let mut members = vec![Vec::new(); events.kinds.len()];
        for (index, (span, event)) in (0..).zip(items) {
            match rule_of[event.kind] {
                Some(kind) => members[kind].push(index),
                None => wide += 1,
            }
            wide_before.push(wide);
            let mut beside = items[events.timeline.around(*span)].iter().take(MAX_BESIDE);
            if span.end < until
                && !is_row(event.kind)
                && beside.any(|(_, other)| is_row(other.kind) && is_row_of(event, other, events))
            {
                with_rows[event.kind] += 1;
            }
        }
        let counts = count(events, until);
        // A write that sets a field to what it was leaves no row.
        let has_rows =
            with_rows.iter().zip(&counts).map(|(&with_rows, &all)| with_rows * 2 > all).collect();
        Self { rule_of, counts, has_rows, wide_before, members }
    }

    pub fn ruled(&self) -> impl Iterator<Item = usize> {
        (0..self.rule_of.len()).filter(|&kind| self.rule_of[kind] == Some(kind))
    }

    /// Those among the `events` that go by this kind's rule.
    pub fn events_of(&self, kind: usize, events: &Range<usize>) -> &[u32] {
        let members = &self.members[kind];
        let before = |end: usize| members.partition_point(|&event| (event as usize) < end);
        &members[before(events.start)..before(events.end)]
    }

    pub fn has_wide(&self, events: &Range<usize>) -> bool {
        self.wide_before[events.end] > self.wide_before[events.start]
    }
}

/// True if the two share an id. The caller's does not count: a row such as `last_seen` comes with any write.
fn is_row_of(write: &Event, row: &Event, events: &Events) -> bool {
    let holes = &events.source_of(write.kind).holes;
    let shared = write.values.shared_with(&row.values);
    (0..holes.len()).any(|hole| shared[hole] != 0 && !holes.name(hole).starts_with("claim."))
}

fn count(events: &Events, until: u64) -> Vec<u32> {
    let mut counts = vec![0; events.kinds.len()];
    for (span, event) in &events.timeline.items {
        counts[event.kind] += u32::from(span.end < until && !event.has_failed);
    }
    counts
}

/// Its key in `invalidates`. `None` if no key can spell it.
pub fn key_of(events: &Events, kind: usize) -> Option<String> {
    let fields = events.kinds[kind].fields.as_ref()?;
    // The journal has only a digest of such a name, and the file would expand the other.
    if fields.iter().any(|field| field.starts_with('~') || field.contains("${")) {
        return None;
    }
    match (&events.kinds[kind].verb, &events.source_of(kind).place) {
        (Verb::Write(method), _) => WriteSelector::of(method, fields).map(|key| key.to_string()),
        (Verb::Row(action), Place::Table { name, .. }) => {
            let columns = (!fields.is_empty()).then(|| fields.clone());
            let key = RowSelector { table: name.clone(), action: Some(*action), columns };
            (RowSelector::try_from(key.to_string()).as_ref() == Ok(&key)).then(|| key.to_string())
        }
        (Verb::Row(_), Place::Route(_)) => None,
    }
}
