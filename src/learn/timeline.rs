//! Things that took time, to be looked up by time.

use std::ops::Range;

use super::recorded::Span;

/// In the order in which they ended.
pub struct Timeline<T> {
    pub items: Vec<(Span, T)>,
    /// For each item, the earliest start among it and those after it.
    earliest_start: Vec<u64>,
}

impl<T> Timeline<T> {
    /// Each item is widened by `margin` on both sides.
    pub fn new(mut items: Vec<(Span, T)>, margin: u64) -> Self {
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
