//! The recorded writes as one configuration sees them, to be looked up by time.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use http::Method;
use smallvec::SmallVec;

use super::recorded::{PathValues, Recorded, Span};
use super::traffic::RecordedTraffic;
use crate::config::RouteTable;
use crate::purge::{Effect, Label, Repeats, WritePurge};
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
    pub parameters: PathValues,
    pub path: Box<str>,
}

pub struct Writes {
    pub kinds: Vec<WriteKind>,
    /// The writes that may have taken effect.
    pub timeline: Timeline<Write>,
    pub gaps: Timeline<()>,
    /// When each label was purged, in order.
    purges: HashMap<Label, SmallVec<[u64; 1]>>,
}

impl Writes {
    pub fn of(traffic: &RecordedTraffic, table: &RouteTable) -> Self {
        let mut kinds: Vec<WriteKind> = Vec::new();
        let mut kind_indices = HashMap::new();
        let mut writes = Vec::new();
        let mut purges: HashMap<_, SmallVec<_>> = HashMap::new();
        for exchange in traffic.purging() {
            let Some(recorded) = Recorded::new(&exchange, table) else { continue };
            let is_write = recorded.is_write();
            for (label, delay) in purged_by(&recorded, is_write) {
                let delay = u64::try_from(delay.as_micros()).unwrap_or(u64::MAX);
                purges.entry(label).or_default().push(recorded.span.end.saturating_add(delay));
            }
            if is_write && Effect::of(recorded.status).may_have_changed_data() {
                let method = kind_method(&recorded);
                let route = recorded.route;
                let kind = *kind_indices.entry((method.clone(), route)).or_insert_with(|| {
                    kinds.push(WriteKind { method, route, count: 0 });
                    kinds.len() as u32 - 1
                });
                // A write that failed may have done nothing, so it does not show what its kind leaves alone.
                if !recorded.status.is_server_error() {
                    kinds[kind as usize].count += 1;
                }
                let parameters = recorded.parameters();
                let path = recorded.request.target.path().into();
                writes.push((recorded.span, Write { kind, parameters, path }));
            }
        }
        // Anything may have been written during a gap, so both of its ends purge everything.
        let gap_ends = traffic.gaps.iter().flat_map(|gap| [gap.start, gap.end]);
        purges.insert(Label::ALL, gap_ends.collect());
        for times in purges.values_mut() {
            times.sort_unstable();
        }
        let gaps = traffic.gaps.iter().map(|&gap| (gap, ())).collect();
        let gaps = Timeline::new(gaps, traffic.margin);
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

/// The method whose list in `invalidates` a write goes by.
fn kind_method(write: &Recorded) -> Method {
    match write.request.writing_methods(write.settings).into_iter().next() {
        Some(method) if method != Method::HEAD => method,
        _ => Method::GET,
    }
}

/// The labels that a request purges, each with how long after the reply that happens.
fn purged_by(recorded: &Recorded, is_write: bool) -> Vec<(Label, Duration)> {
    let Recorded { settings, request, claims, exchange, status, response, .. } = recorded;
    let ended = credentials::ended_by(&settings.globals, request, *status, response);
    let mut purged: Vec<_> =
        ended.iter().map(|value| (Label::credential(value), Duration::ZERO)).collect();
    if is_write {
        let mut purge = WritePurge::of(
            settings,
            request,
            claims.as_ref(),
            &exchange.values,
            Effect::of(*status),
        );
        purge.add_reply(request, response, &exchange.locations);
        purged.extend(purge.changes().iter().map(|change| (change.label(), Duration::ZERO)));
        for change in purge.to_repeat() {
            let times = Repeats::times(settings.globals.longest_ttl);
            purged.extend(times.map(|time| (change.label(), time)));
        }
    }
    purged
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
        let mut earliest_start = Vec::with_capacity(items.len());
        let mut earliest = u64::MAX;
        for (span, _) in items.iter().rev() {
            earliest = earliest.min(span.start);
            earliest_start.push(earliest);
        }
        earliest_start.reverse();
        Self { items, earliest_start }
    }

    /// A range that holds every item that overlaps the span, and perhaps others. Empty if none overlaps.
    pub fn around(&self, span: Span) -> Range<usize> {
        let first = self.items.partition_point(|(own, _)| own.end <= span.start);
        let end = self.earliest_start.partition_point(|&start| start < span.end);
        first..end.max(first)
    }
}
