//! One route's repeats, set against the events that came between their reads.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use smallvec::SmallVec;

use super::condition::{Common, Condition, Link, MAX_LINKS, Pairing};
use super::events::{Events, Place};
use super::evidence::Repeat;
use super::kinds::RuledKinds;
use crate::config::RouteTable;

/// However long the journal is, an unchanged repeat gives an alibi to this many of its latest events.
const LEAST_ALIBIS: usize = 64;

/// Different events are counted up to this.
const MAX_DIFFERENT: usize = 8;

/// A kind of event, as far as it has this in common with a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Suspect {
    pub kind: usize,
    pub condition: Condition,
}

/// The times that a reply was unchanged after some events.
#[derive(Clone, Default)]
pub struct Alibis {
    pub count: u32,
    /// A few of those events.
    different: SmallVec<[u32; MAX_DIFFERENT]>,
}

pub struct Case<'a> {
    pub events: &'a Events,
    pub kinds: &'a RuledKinds,
    /// For each source.
    pairings: Vec<Pairing>,
    /// The changed repeats that no wide purge would have covered, those with the fewest events first.
    pub changes: Vec<(&'a Repeat, Range<usize>)>,
    /// For each kind.
    alibis: Vec<BTreeMap<Common, Alibis>>,
    pub all_alibis: u64,
    /// How many pairs of a repeat and an event may be looked at in one go.
    pub allowance: usize,
}

impl Alibis {
    pub fn events(&self) -> usize {
        self.different.len()
    }

    fn add(&mut self, count: u32, events: &[u32]) {
        self.count = self.count.saturating_add(count);
        for event in events {
            if self.different.len() < MAX_DIFFERENT && !self.different.contains(event) {
                self.different.push(*event);
            }
        }
    }
}

impl<'a> Case<'a> {
    pub fn new(
        (route, table): (usize, &RouteTable),
        repeats: &[&'a Repeat],
        events: &'a Events,
        kinds: &'a RuledKinds,
        allowance: usize,
    ) -> Self {
        let read = &table.all[route].pattern;
        let pairings = events.sources.iter().map(|source| match source.place {
            Place::Route(write) => {
                Pairing::new(read, Some((&table.all[write].pattern, &source.holes)))
            }
            Place::Table { .. } => Pairing::new(read, None),
        });
        let changed = repeats.iter().filter(|repeat| repeat.has_changed);
        let mut changes: Vec<_> =
            changed.map(|&repeat| (repeat, events.timeline.around(repeat.span))).collect();
        changes.retain(|(_, between)| !between.is_empty() && !kinds.has_wide(between));
        changes.sort_by_key(|(_, between)| between.len());
        let mut case = Self {
            events,
            kinds,
            pairings: pairings.collect(),
            changes,
            alibis: vec![BTreeMap::new(); events.kinds.len()],
            all_alibis: 0,
            allowance,
        };
        case.choose_links();
        case.count_alibis(repeats);
        case
    }

    pub fn pairing(&self, kind: usize) -> &Pairing {
        &self.pairings[self.events.kinds[kind].source]
    }

    /// A link that is added now has no alibis.
    pub fn pairing_mut(&mut self, kind: usize) -> &mut Pairing {
        &mut self.pairings[self.events.kinds[kind].source]
    }

    /// The kind whose rule the event goes by, and what it has in common with the read.
    pub fn meet(&self, repeat: &Repeat, event: usize) -> Option<(usize, Common)> {
        let (span, event) = &self.events.timeline.items[event];
        let kind = self.kinds.rule_of[event.kind].filter(|_| span.start < repeat.span.end)?;
        Some((kind, self.pairing(kind).common(&repeat.values, &event.values)))
    }

    pub fn alibis(&self, kind: usize, is_selected: impl Fn(Common) -> bool) -> Alibis {
        let mut sum = Alibis::default();
        for (_, alibis) in self.alibis[kind].iter().filter(|(common, _)| is_selected(**common)) {
            sum.add(alibis.count, &alibis.different);
        }
        sum
    }

    /// How many of the `changes` fit into the allowance. At least one does.
    pub fn fitting(&self, changes: &[(&Repeat, Range<usize>)]) -> usize {
        let mut left = self.allowance / 8;
        let fits = |(_, between): &&(_, Range<usize>)| {
            let has_room = left > 0;
            left = left.saturating_sub(between.len());
            has_room
        };
        changes.iter().take_while(fits).count()
    }

    /// Takes the pairs of holes that most often shared a value before a change.
    fn choose_links(&mut self) {
        let mut counts = HashMap::<_, u32>::new();
        for (repeat, between) in &self.changes[..self.fitting(&self.changes)] {
            for (_, event) in &self.events.timeline.items[between.clone()] {
                let source = self.events.kinds[event.kind].source;
                for (in_read, mut holes) in
                    repeat.values.shared_with(&event.values).into_iter().enumerate()
                {
                    while holes != 0 {
                        let in_event = holes.trailing_zeros() as usize;
                        holes &= holes - 1;
                        *counts.entry((source, Link { in_read, in_event })).or_default() += 1;
                    }
                }
            }
        }
        let mut links = Vec::from_iter(counts);
        links.sort_unstable_by_key(|&(link, count)| (std::cmp::Reverse(count), link));
        for ((source, link), _) in links {
            // Room is left for the link by which a write to an item purges its lists.
            if self.pairings[source].links.len() < MAX_LINKS - 1 {
                self.pairings[source].add_link(link);
            }
        }
    }

    /// Only an event that lay wholly between the two reads is shown to have changed nothing.
    fn count_alibis(&mut self, repeats: &[&Repeat]) {
        let timeline = &self.events.timeline;
        let unchanged = repeats.iter().filter(|repeat| !repeat.has_changed);
        let mut unchanged: Vec<_> =
            unchanged.map(|repeat| (repeat, timeline.around(repeat.span))).collect();
        unchanged.sort_by_key(|(_, between)| between.len());
        let mut left = self.allowance;
        for (done, (repeat, between)) in unchanged.iter().enumerate() {
            // It is safe to leave some out: fewer alibis only make the rules wider.
            let share = (left / (unchanged.len() - done)).max(LEAST_ALIBIS).min(between.len());
            left = left.saturating_sub(share);
            for index in between.end - share..between.end {
                let (span, event) = &timeline.items[index];
                let is_within = repeat.span.start <= span.start && span.end <= repeat.span.end;
                if is_within
                    && !event.has_failed
                    && let Some((kind, common)) = self.meet(repeat, index)
                {
                    self.alibis[kind].entry(common).or_default().add(1, &[index as u32]);
                    self.all_alibis += 1;
                }
            }
        }
    }
}
