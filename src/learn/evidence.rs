//! For each read that repeats an earlier one: whether the reply changed, and which writes came between.
//!
//! Those writes are the *suspects* of a change. An unchanged reply gives each of them an *alibi*.

use std::collections::{BTreeMap, HashMap};

use super::recorded::{MAX_PARAMETERS, PathValues, Recorded, Span, digest};
use super::recorded_read::RecordedRead;
use super::writes::Writes;

/// The writes that one read may look at, on average. It keeps the time linear on a long journal.
const WRITES_PER_READ: usize = 64;
const WRITES_AT_FIRST: usize = 10_000_000;

/// The changes that are kept for each route. Up to as many again are kept if they have few suspects.
const MAX_CHANGES: usize = 2000;
const FEW_SUSPECTS: usize = 3;

const MAX_FIELDS: usize = 64;

/// A kind of write, as seen from one read: with the parameters that the two have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Suspect {
    pub kind: u32,
    pub shared: EqualPairs,
}

/// A set of pairs: a parameter of the read, and one of the write that has the same value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EqualPairs(u64);

/// The evidence that a suspect does not change the reply.
#[derive(Clone, Copy, Default)]
pub struct Alibi {
    /// Reads that were unchanged after it.
    pub unchanged: u32,
    /// How many different writes came before those reads. It may count too few.
    pub writes: u32,
    latest_write: usize,
}

/// The changes that had the same suspects.
pub struct ReplyChange {
    pub count: u32,
    /// Reads that got an old reply because of them.
    pub wrong: u64,
    /// The URL of the first read that showed such a change.
    pub example_url: Box<str>,
    /// For each suspect, the index of its latest write before that read.
    pub example_writes: Vec<usize>,
}

#[derive(Default)]
pub struct RouteEvidence {
    /// Repeated reads.
    pub compared: u64,
    pub alibis: HashMap<Suspect, Alibi>,
    pub changes: Vec<(Vec<Suspect>, ReplyChange)>,
    change_indices: HashMap<Vec<Suspect>, u32>,
    pub changes_without_write: u64,
    /// How often each JSON field changed without a write.
    pub fields: BTreeMap<String, u64>,
}

/// The index of a change among its route's, if it had suspects and was kept.
pub type ChangeId = Option<u32>;

pub struct Evidence {
    pub routes: Vec<RouteEvidence>,
    last_reads: HashMap<u64, LastRead>,
    /// How many more writes may be looked at. Each read adds `WRITES_PER_READ`.
    allowance: usize,
}

#[derive(Clone, Copy)]
struct LastRead {
    reply: u64,
    span: Span,
    /// The change that led to this reply.
    change: ChangeId,
}

impl EqualPairs {
    pub fn pair(read: usize, write: usize) -> Self {
        Self(1 << (read * MAX_PARAMETERS + write))
    }

    fn between(read: &PathValues, write: &PathValues) -> Self {
        let mut shared = Self::default();
        for (in_read, value) in read.iter().enumerate() {
            for (in_write, other) in write.iter().enumerate() {
                if other == value {
                    shared = shared.with(Self::pair(in_read, in_write));
                }
            }
        }
        shared
    }

    pub fn pairs(self) -> impl Iterator<Item = (usize, usize)> {
        let bits = (0..u64::BITS as usize).filter(move |bit| self.0 >> bit & 1 == 1);
        bits.map(|bit| (bit / MAX_PARAMETERS, bit % MAX_PARAMETERS))
    }

    pub fn includes(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl Evidence {
    pub fn new(routes: usize) -> Self {
        let routes = std::iter::repeat_with(RouteEvidence::default).take(routes).collect();
        Self { routes, last_reads: HashMap::new(), allowance: WRITES_AT_FIRST }
    }

    /// Returns the latest change of this read's reply.
    pub fn observe(&mut self, read: &RecordedRead, writes: &Writes) -> ChangeId {
        let reply = read.recorded.reply()?;
        let span = read.recorded.span;
        self.allowance += WRITES_PER_READ;
        let identity = read.identity();
        let mut change = None;
        if let Some(&last) = self.last_reads.get(&identity) {
            let both_reads =
                Span { start: last.span.start.min(span.start), end: last.span.end.max(span.end) };
            if writes.gaps.around(both_reads).is_empty() {
                self.routes[read.recorded.route].compared += 1;
                if last.reply == reply {
                    self.note_unchanged(&read.recorded, last, writes);
                    change = last.change;
                } else {
                    change = self.note_change(&read.recorded, last, both_reads, writes);
                }
            }
        }
        self.last_reads.insert(identity, LastRead { reply, span, change });
        change
    }

    /// Counts a wrong read against the change that made it so.
    pub fn blame(&mut self, route: usize, change: ChangeId) {
        let Some(index) = change else { return };
        if let Some((_, change)) = self.routes[route].changes.get_mut(index as usize) {
            change.wrong += 1;
        }
    }

    /// Only a write that lay wholly between the two reads is shown to have changed nothing.
    fn note_unchanged(&mut self, read: &Recorded, last: LastRead, writes: &Writes) {
        let between = Span { start: last.span.end, end: read.span.start };
        let is_within = |write: Span| between.start <= write.start && write.end <= between.end;
        // It is safe to look at the latest writes alone: fewer alibis only make the rules wider.
        let around = writes.timeline.around(between);
        let latest = around.end.saturating_sub(WRITES_PER_READ).max(around.start)..around.end;
        for (suspect, index) in suspects(read, writes, latest, is_within) {
            let alibi = self.routes[read.route].alibis.entry(suspect).or_default();
            alibi.unchanged = alibi.unchanged.saturating_add(1);
            if alibi.writes == 0 || alibi.latest_write < index {
                alibi.writes += 1;
                alibi.latest_write = index;
            }
        }
    }

    /// Any write between the two reads, or during one of them, may be the cause.
    fn note_change(
        &mut self,
        read: &Recorded,
        last: LastRead,
        both_reads: Span,
        writes: &Writes,
    ) -> ChangeId {
        let route = &mut self.routes[read.route];
        let around = writes.timeline.around(both_reads);
        if around.is_empty() {
            route.note_change_without_write(read, last);
            return None;
        }
        self.allowance = self.allowance.checked_sub(around.len())?;
        let found = suspects(read, writes, around, |write| write.start < both_reads.end);
        let (suspects, example_writes): (Vec<_>, _) = found.into_iter().unzip();
        if let Some(&index) = route.change_indices.get(&suspects) {
            route.changes[index as usize].1.count += 1;
            return Some(index);
        }
        let limit = if suspects.len() <= FEW_SUSPECTS { 2 * MAX_CHANGES } else { MAX_CHANGES };
        if route.changes.len() >= limit {
            return None;
        }
        let index = route.changes.len() as u32;
        let example_url = read.exchange.url.as_str().into();
        route.change_indices.insert(suspects.clone(), index);
        route
            .changes
            .push((suspects, ReplyChange { count: 1, wrong: 0, example_url, example_writes }));
        Some(index)
    }
}

impl RouteEvidence {
    fn note_change_without_write(&mut self, read: &Recorded, last: LastRead) {
        self.changes_without_write += 1;
        let Some(changed) = &read.exchange.changed else { return };
        // The recorder may have compared it with an older reply.
        if digest(read.exchange.status.into(), [&changed.since]) != last.reply {
            return;
        }
        for field in &changed.fields {
            if self.fields.len() < MAX_FIELDS || self.fields.contains_key(field) {
                *self.fields.entry(field.clone()).or_default() += 1;
            }
        }
    }
}

/// The suspects among a range of the timeline, sorted, each with the index of its latest write.
fn suspects(
    read: &Recorded,
    writes: &Writes,
    range: std::ops::Range<usize>,
    is_relevant: impl Fn(Span) -> bool,
) -> Vec<(Suspect, usize)> {
    if range.is_empty() {
        return Vec::new();
    }
    let parameters = read.parameters();
    let mut suspects = Vec::new();
    for index in range {
        let (span, write) = &writes.timeline.items[index];
        if is_relevant(*span) {
            let shared = EqualPairs::between(&parameters, &write.parameters);
            suspects.push((Suspect { kind: write.kind, shared }, index));
        }
    }
    suspects.sort_unstable_by_key(|&(suspect, index)| (suspect, std::cmp::Reverse(index)));
    suspects.dedup_by_key(|(suspect, _)| *suspect);
    suspects
}
