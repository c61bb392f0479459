//! The recorded writes as one configuration sees them, to be looked up by time.

use std::collections::HashMap;
use std::ops::Range;

use http::Method;
use smallvec::SmallVec;

use super::recorded::{Parameters, Recorded, Span};
use super::traffic::Traffic;
use crate::config::RouteTable;
use crate::purge::{Label, WritePurge, may_have_taken_effect, tags};
use crate::route::credentials;

/// The writes with one method on one route.
pub struct WriteKind {
    pub method: Method,
    pub route: usize,
    pub count: u32,
}

pub struct Write {
    /// Its index in `kinds`.
    pub kind: u32,
    pub parameters: Parameters,
    pub path: Box<str>,
}

pub struct Writes {
    pub kinds: Vec<WriteKind>,
    /// Those that may have taken effect.
    pub timeline: Timeline<Write>,
    pub gaps: Timeline<()>,
    /// When each label was purged, in order.
    purges: HashMap<Label, SmallVec<[u64; 1]>>,
}

impl Writes {
    pub fn of(traffic: &Traffic, table: &RouteTable) -> Self {
        let (mut kinds, mut indices, mut writes) =
            (Vec::<WriteKind>::new(), HashMap::new(), Vec::new());
        let mut purges: HashMap<_, SmallVec<_>> = HashMap::new();
        for exchange in traffic.purging() {
            let Some(recorded) = Recorded::new(&exchange, table) else { continue };
            let is_write = recorded.is_write();
            for label in purged_by(&recorded, is_write) {
                purges.entry(label).or_default().push(recorded.span.end);
            }
            if is_write && may_have_taken_effect(recorded.status) {
                let (method, route) = (recorded.request.method.clone(), recorded.route);
                let kind = *indices.entry((method.clone(), route)).or_insert_with(|| {
                    kinds.push(WriteKind { method, route, count: 0 });
                    kinds.len() as u32 - 1
                });
                kinds[kind as usize].count += 1;
                let (parameters, path) =
                    (recorded.parameters(), recorded.request.target.path().into());
                writes.push((recorded.span, Write { kind, parameters, path }));
            }
        }
        purges
            .insert(Label::ALL, traffic.gaps.iter().flat_map(|gap| [gap.start, gap.end]).collect());
        purges.values_mut().for_each(|times| times.sort_unstable());
        let gaps =
            Timeline::new(traffic.gaps.iter().map(|&gap| (gap, ())).collect(), traffic.margin);
        Self { kinds, timeline: Timeline::new(writes, traffic.margin), gaps, purges }
    }

    /// The first purge of any of an entry's labels after its fetch began.
    pub fn next_purge(&self, labels: &[Label], after: u64) -> u64 {
        let next = |label| {
            let times = self.purges.get(label)?;
            times.get(times.partition_point(|&time| time <= after)).copied()
        };
        labels.iter().chain([&Label::ALL]).filter_map(next).min().unwrap_or(u64::MAX)
    }

    /// Whether the origin may have changed in this time.
    pub fn may_touch(&self, span: Span) -> bool {
        !self.timeline.around(span).is_empty() || !self.gaps.around(span).is_empty()
    }
}

fn purged_by(recorded: &Recorded, is_write: bool) -> Vec<Label> {
    let Recorded { settings, request, claims, exchange, .. } = recorded;
    let mut purge = WritePurge::default();
    if is_write {
        if may_have_taken_effect(recorded.status) {
            purge = WritePurge::of(settings, request, claims.as_ref(), &exchange.locations);
        }
        purge.tags.tags.extend(tags::to_invalidate(&recorded.response));
    }
    let mut labels = purge.labels(settings);
    let ended =
        credentials::ended_by(&settings.globals, request, recorded.status, &recorded.response);
    labels.extend(ended.iter().map(|value| Label::credential(value)));
    labels
}

/// Things that took time, in the order in which they ended.
pub struct Timeline<T> {
    pub items: Vec<(Span, T)>,
    /// For each item, the earliest start among it and those after it.
    earliest_start: Vec<u64>,
}

impl<T> Timeline<T> {
    fn new(mut items: Vec<(Span, T)>, margin: u64) -> Self {
        for (span, _) in &mut items {
            *span = Span {
                start: span.start.saturating_sub(margin),
                end: span.end.saturating_add(margin),
            };
        }
        items.sort_by_key(|(span, _)| span.end);
        let lowest = |lowest: &mut u64, (span, _): &(Span, T)| {
            *lowest = span.start.min(*lowest);
            Some(*lowest)
        };
        let mut earliest_start: Vec<_> = items.iter().rev().scan(u64::MAX, lowest).collect();
        earliest_start.reverse();
        Self { items, earliest_start }
    }

    /// Holds every item that overlaps the span, and is empty if none does.
    pub fn around(&self, span: Span) -> Range<usize> {
        let first = self.items.partition_point(|(own, _)| own.end <= span.start);
        first..self.earliest_start.partition_point(|&start| start < span.end).max(first)
    }
}
