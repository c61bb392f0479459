//! The second pass: every read, between the writes before and after it.

use std::collections::{BTreeSet, HashSet};
use std::sync::mpsc::sync_channel;

use super::cache_model::{CacheModel, Served};
use super::evidence::Evidence;
use super::journal_reader::{self, OnProgress};
use super::recorded::{Recorded, digest};
use super::recorded_read::RecordedRead;
use super::sameness::Sameness;
use super::traffic::RecordedTraffic;
use super::writes::Writes;
use crate::config::RouteTable;
use crate::journal::JournalExchange;
use crate::pattern::Template;

/// Lines that are handed from one thread to the other at a time.
const BATCH: usize = 1024;

pub struct Analysis<'a> {
    pub table: &'a RouteTable,
    pub writes: Writes,
    pub model: CacheModel,
    pub evidence: Evidence,
    pub sameness: Sameness,
    /// The holes, such as `reply.id`, that the journals have values for.
    recorded_holes: HashSet<String>,
}

impl<'a> Analysis<'a> {
    pub fn of(
        traffic: &RecordedTraffic,
        table: &'a RouteTable,
        progress: OnProgress,
    ) -> Result<Self, String> {
        let routes = table.all.len();
        let mut analysis = Self {
            table,
            writes: Writes::of(traffic, table),
            model: CacheModel::new(routes),
            evidence: Evidence::new(routes),
            sameness: Sameness::new(routes),
            recorded_holes: HashSet::new(),
        };
        let (batches, parsed) = sync_channel(4);
        std::thread::scope(|scope| {
            let reader = scope.spawn(move || {
                let mut batch = Vec::new();
                journal_reader::merge(&traffic.runs, progress, |run, exchange| {
                    batch.push((run, exchange));
                    if batch.len() == BATCH {
                        batches.send(std::mem::take(&mut batch)).ok();
                    }
                })?;
                batches.send(batch).map_err(|error| error.to_string())
            });
            for (run, exchange) in parsed.into_iter().flatten() {
                let journal = digest(0, [&traffic.runs[run].header.key]);
                analysis.observe(&exchange, journal);
            }
            reader.join().unwrap_or(Err("the journals could not be read".into()))
        })?;
        Ok(analysis)
    }

    fn observe(&mut self, exchange: &JournalExchange, journal: u64) {
        for hole in exchange.values.found.keys() {
            if !self.recorded_holes.contains(hole) {
                self.recorded_holes.insert(hole.clone());
            }
        }
        let Some(recorded) = Recorded::new(exchange, self.table) else { return };
        let Some(read) = RecordedRead::new(recorded, journal) else { return };
        self.sameness.observe(&read, &self.writes);
        let change = self.evidence.observe(&read, &self.writes);
        let served = self.model.observe(&read, &self.writes, self.table.purge_rules);
        if let Served::Wrong = served {
            self.evidence.blame(read.recorded.route, change);
        }
    }

    /// A warning, if templates read bodies in ways that the journals have no values for.
    pub fn unrecorded_holes(&self) -> Option<String> {
        let routes = self.table.all.iter();
        let templates = routes.flat_map(|route| route.tags.iter().chain(route.invalidates.all()));
        let holes = templates.flat_map(Template::queries).map(|query| &query.text);
        let unrecorded = holes.filter(|hole| !self.recorded_holes.contains(*hole));
        let names: BTreeSet<_> = unrecorded.map(|hole| format!("`{{{hole}}}`")).collect();
        let names = names.into_iter().reduce(|all, name| all + ", " + &name)?;
        Some(format!(
            "the journals have no values for {names}, so those stand for any value here; record with \
             this configuration to see what they win"
        ))
    }

    /// Like `PATCH /albums/{id}`.
    pub fn name_of_kind(&self, kind: u32) -> String {
        let kind = &self.writes.kinds[kind as usize];
        format!("{} {}", kind.method, self.table.all[kind.route].name)
    }
}
