//! What a first pass over the journals finds.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use http::Method;

use super::journal_reader::{self, JournalLine, OnProgress, Run};
use super::path_tree::PathTree;
use super::recorded::{self, Span};
use crate::config::{Route, RouteTable};
use crate::journal::JournalExchange;
use crate::policy::roles::METHOD_OVERRIDES;

/// How far the clocks of two machines may differ, in microseconds.
const CLOCK_SKEW: u64 = 100_000;

#[derive(Default)]
pub struct RecordedTraffic {
    pub runs: Vec<Run>,
    /// The lines that may purge something, as JSON, which is smaller than their parsed form.
    purging: Vec<Box<[u8]>>,
    /// Times in which anything may have been written.
    pub gaps: Vec<Span>,
    /// For each route of the table, its requests.
    pub requests: Vec<u64>,
    /// For each route that ends in `{*rest}`, the paths that `rest` has matched.
    pub paths: BTreeMap<usize, PathTree>,
    /// By how much each write and gap is widened on both sides.
    pub margin: u64,
    pub warnings: Vec<String>,
}

/// A cheap test that errs towards true, so that the first pass need not parse each read as a request.
fn may_purge(exchange: &JournalExchange, route: &Route) -> bool {
    let is_read = matches!(exchange.method.as_str(), "GET" | "HEAD" | "OPTIONS");
    let overrides_method = exchange.url.contains("method")
        || exchange.headers.iter().any(|(name, _)| METHOD_OVERRIDES.contains(&name.as_str()));
    let clears_cookie =
        exchange.reply.iter().any(|(name, value)| name == "set-cookie" && !value.is_empty());
    !is_read
        || route.is_write(&Method::GET)
        || overrides_method
        || clears_cookie
        || exchange.status == 401
}

impl RecordedTraffic {
    pub fn scan(
        journals: &[PathBuf],
        table: &RouteTable,
        progress: OnProgress,
    ) -> Result<Self, String> {
        let mut traffic = Self { requests: vec![0; table.all.len()], ..Self::default() };
        let mut warnings = Vec::new();
        let mut dropped = 0u64;
        let mut seen = BTreeSet::new();
        for path in journals {
            // A file that is named twice would count twice.
            if !seen.insert(path.canonicalize().unwrap_or(path.into())) {
                continue;
            }
            let runs = journal_reader::scan(path, &mut warnings, progress, |line| match line {
                JournalLine::Exchange(exchange) => traffic.note(&exchange, table),
                JournalLine::Gap(gap) => {
                    dropped = dropped.saturating_add(gap.dropped);
                    traffic.gaps.push(Span { start: gap.at, end: gap.at.saturating_add(gap.us) });
                }
                JournalLine::Header(_) => {}
            })?;
            traffic.runs.extend(runs);
        }
        if traffic.requests.iter().all(|&count| count == 0) {
            return Err(
                "the journals hold no request for any route; record some traffic first".into()
            );
        }
        // What happened before a recording began is not known.
        let starts =
            traffic.runs.iter().map(|run| Span { start: run.header.at, end: run.header.at });
        traffic.gaps.extend(starts);
        let runs_differ_in = |field: fn(&Run) -> &String| {
            traffic.runs.iter().map(field).collect::<BTreeSet<_>>().len() > 1
        };
        if runs_differ_in(|run| &run.header.key) {
            warnings.push(
                "the journals were made with different keys, so their reads cannot be compared with each \
                 other; give all instances the same HERDGATE_JOURNAL_KEY".into(),
            );
        }
        if dropped > 0 {
            warnings.push(format!(
                "{dropped} lines are missing, so nothing is concluded across their gaps"
            ));
        }
        let margin = if runs_differ_in(|run| &run.header.machine) { CLOCK_SKEW } else { 0 };
        Ok(Self { margin, warnings, ..traffic })
    }

    pub fn purging(&self) -> impl Iterator<Item = JournalExchange> {
        self.purging.iter().filter_map(|json| serde_json::from_slice(json).ok())
    }

    fn note(&mut self, exchange: &JournalExchange, table: &RouteTable) {
        let Some((index, target)) = recorded::route_of(exchange, table) else { return };
        let route = &table.all[index];
        self.requests[index] += 1;
        if may_purge(exchange, route)
            && let Ok(json) = serde_json::to_vec(exchange)
        {
            self.purging.push(json.into());
        }
        // Errors are left out, because scanners try paths that the API does not have.
        if route.pattern.is_open_ended() && exchange.status < 400 {
            let rest = target.path().split('/').skip(route.pattern.segments().len());
            self.paths.entry(index).or_default().insert(rest);
        }
    }
}
