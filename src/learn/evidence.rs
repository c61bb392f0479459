//! For each read that repeats an earlier one: whether the reply changed, and which writes came between.

use std::collections::{BTreeMap, HashMap};

use super::keyed_read::KeyedRead;
use super::recorded::{MAX_PARAMETERS, Parameters, Recorded, Span, digest};
use super::writes::Writes;

/// The writes that one read may look at, on average. It keeps the time linear on a long journal.
const WRITES_PER_READ: usize = 64;
const WRITES_AT_FIRST: usize = 10_000_000;

/// For each route. Beyond that, only those that nearly name their cause are kept.
const MAX_CHANGES: usize = 2000;
const FEW_SUSPECTS: usize = 3;

const MAX_FIELDS: usize = 64;

/// A kind of write, as seen from one read: with the parameters that the two have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Suspect {
    pub kind: u32,
    pub shared: Shared,
}

/// A set of pairs: a parameter of the read, and one of the write that has the same value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shared(u64);

/// What speaks for one suspect's innocence.
#[derive(Clone, Copy, Default)]
pub struct Alibi {
    /// Reads that were unchanged after it.
    pub unchanged: u32,
    /// The different writes before those, or fewer.
    pub writes: u32,
    latest_write: usize,
}

/// The changes that had the same suspects.
pub struct Change {
    pub count: u32,
    /// Reads that got an old reply because of them.
    pub wrong: u64,
    /// The first one's URL, and for each suspect the index of a write.
    pub example: (Box<str>, Vec<usize>),
}

#[derive(Default)]
pub struct RouteEvidence {
    /// Repeated reads.
    pub compared: u64,
    pub alibis: HashMap<Suspect, Alibi>,
    pub changes: Vec<(Vec<Suspect>, Change)>,
    change_indices: HashMap<Vec<Suspect>, u32>,
    pub changes_without_write: u64,
    /// How often each JSON field was part of those.
    pub fields: BTreeMap<String, u64>,
}

/// The index of a change among its route's, if it had suspects and was kept.
pub type ChangeId = Option<u32>;

pub struct Evidence {
    pub routes: Vec<RouteEvidence>,
    last_reads: HashMap<u64, LastRead>,
    allowance: usize,
}

#[derive(Clone, Copy)]
struct LastRead {
    reply: u64,
    span: Span,
    /// The one that led to this reply.
    change: ChangeId,
}

impl Shared {
    pub fn pair(read: usize, write: usize) -> Self {
        Self(1 << (read * MAX_PARAMETERS + write))
    }

    fn between(read: &Parameters, write: &Parameters) -> Self {
        let mut shared = Self::default();
        for (in_read, value) in read.iter().enumerate() {
            let equal = write.iter().enumerate().filter(|(_, other)| *other == value);
            equal.for_each(|(in_write, _)| shared = shared.with(Self::pair(in_read, in_write)));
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
    pub fn observe(&mut self, read: &KeyedRead, writes: &Writes) -> ChangeId {
        let (reply, span) = (read.recorded.reply()?, read.recorded.span);
        self.allowance += WRITES_PER_READ;
        let (identity, mut now) = (read.identity(), LastRead { reply, span, change: None });
        if let Some(&last) = self.last_reads.get(&identity) {
            let either =
                Span { start: last.span.start.min(span.start), end: last.span.end.max(span.end) };
            if writes.gaps.around(either).is_empty() {
                self.routes[read.recorded.route].compared += 1;
                now.change = match last.reply == reply {
                    true => {
                        self.note_unchanged(&read.recorded, last, writes);
                        last.change
                    }
                    false => self.note_change(&read.recorded, last, either, writes),
                };
            }
        }
        self.last_reads.insert(identity, now);
        now.change
    }

    /// Counts a wrong read against the change that made it so.
    pub fn blame(&mut self, route: usize, change: ChangeId) {
        if let Some((_, change)) =
            change.and_then(|index| self.routes[route].changes.get_mut(index as usize))
        {
            change.wrong += 1;
        }
    }

    /// Only a write that lay wholly between the two reads is shown to have changed nothing.
    fn note_unchanged(&mut self, read: &Recorded, last: LastRead, writes: &Writes) {
        let between = Span { start: last.span.end, end: read.span.start };
        let is_within = |write: Span| between.start <= write.start && write.end <= between.end;
        // Fewer alibis only make the rules wider.
        let around = writes.timeline.around(between);
        let latest = around.end.saturating_sub(WRITES_PER_READ).max(around.start)..around.end;
        for (suspect, index) in suspects(read, writes, latest, is_within) {
            let alibi = self.routes[read.route].alibis.entry(suspect).or_default();
            alibi.unchanged = alibi.unchanged.saturating_add(1);
            if alibi.writes == 0 || alibi.latest_write < index {
                (alibi.writes, alibi.latest_write) = (alibi.writes + 1, index);
            }
        }
    }

    /// Any write that touched the time of either read may be the cause.
    fn note_change(
        &mut self,
        read: &Recorded,
        last: LastRead,
        either: Span,
        writes: &Writes,
    ) -> ChangeId {
        let (route, around) = (&mut self.routes[read.route], writes.timeline.around(either));
        if around.is_empty() {
            route.note_change_without_write(read, last);
            return None;
        }
        self.allowance = self.allowance.checked_sub(around.len())?;
        let (suspects, examples): (Vec<_>, _) =
            suspects(read, writes, around, |write| write.start < either.end).into_iter().unzip();
        if let Some(&index) = route.change_indices.get(&suspects) {
            route.changes[index as usize].1.count += 1;
            return Some(index);
        }
        if route.changes.len() >= MAX_CHANGES * if suspects.len() <= FEW_SUSPECTS { 2 } else { 1 } {
            return None;
        }
        let (index, example) =
            (route.changes.len() as u32, (read.exchange.url.as_str().into(), examples));
        route.change_indices.insert(suspects.clone(), index);
        route.changes.push((suspects, Change { count: 1, wrong: 0, example }));
        Some(index)
    }
}

impl RouteEvidence {
    fn note_change_without_write(&mut self, read: &Recorded, last: LastRead) {
        self.changes_without_write += 1;
        // The recorder may have compared it with an older reply.
        let is_since_last =
            |since: &str| digest(read.exchange.status.into(), [since]) == last.reply;
        let changed = read.exchange.changed.iter().filter(|changed| is_since_last(&changed.since));
        for field in changed.flat_map(|changed| &changed.fields) {
            if self.fields.len() < MAX_FIELDS || self.fields.contains_key(field) {
                *self.fields.entry(field.clone()).or_default() += 1;
            }
        }
    }
}

/// In order, each with the index of its latest write.
fn suspects(
    read: &Recorded,
    writes: &Writes,
    range: std::ops::Range<usize>,
    counts: impl Fn(Span) -> bool,
) -> Vec<(Suspect, usize)> {
    if range.is_empty() {
        return Vec::new();
    }
    let parameters = read.parameters();
    let suspect = |index: usize| {
        let (span, write) = &writes.timeline.items[index];
        let suspect =
            Suspect { kind: write.kind, shared: Shared::between(&parameters, &write.parameters) };
        counts(*span).then_some((suspect, index))
    };
    let mut suspects: Vec<_> = range.filter_map(suspect).collect();
    suspects.sort_unstable_by_key(|&(suspect, index)| (suspect, std::cmp::Reverse(index)));
    suspects.dedup_by_key(|(suspect, _)| *suspect);
    suspects
}
