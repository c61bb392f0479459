//! The second pass: every read, between the writes before and after it.

use std::sync::mpsc::sync_channel;

use super::cache_model::{CacheModel, Served};
use super::evidence::Evidence;
use super::recorded::{Recorded, digest};
use super::sameness::Sameness;
use super::traffic::Traffic;
use super::writes::Writes;
use super::{Progress, journal_reader};
use crate::config::RouteTable;
use crate::journal::Exchange;
use crate::policy::{Reason, Vary};
use crate::route::{RequestKey, key_read};

/// Lines that are handed from one thread to the other at a time.
const BATCH: usize = 1024;

pub struct Analysis<'a> {
    pub table: &'a RouteTable,
    pub writes: Writes,
    pub model: CacheModel,
    pub evidence: Evidence,
    pub sameness: Sameness,
}

/// A recorded read, keyed as the proxy would key it.
pub struct Read<'a> {
    pub recorded: Recorded<'a>,
    pub keyed: Result<RequestKey, Reason>,
    /// Stands for the key of the journal's digests. Reads with different ones never meet.
    pub journal: u64,
}

impl<'a> Analysis<'a> {
    pub fn of(
        traffic: &Traffic,
        table: &'a RouteTable,
        progress: Progress,
    ) -> Result<Self, String> {
        let routes = table.all.len();
        let mut analysis = Self {
            table,
            writes: Writes::of(traffic, table),
            model: CacheModel::new(routes),
            evidence: Evidence::new(routes),
            sameness: Sameness::new(routes),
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
                analysis.observe(&exchange, digest(0, [&traffic.runs[run].header.key]));
            }
            reader.join().unwrap_or(Err("the journals could not be read".into()))
        })?;
        Ok(analysis)
    }

    fn observe(&mut self, exchange: &Exchange, journal: u64) {
        let Some(mut recorded) = Recorded::new(exchange, self.table) else { return };
        let is_write = recorded.is_write();
        let Recorded { settings, request, claims, .. } = &mut recorded;
        if is_write || !settings.cache_methods.contains(&request.method) {
            return;
        }
        let body = (!matches!(exchange.method.as_str(), "GET" | "HEAD"))
            .then(|| exchange.sent.as_deref().unwrap_or_default());
        let keyed = match exchange.expired {
            true => Err(Reason::TokenExpired),
            false => key_read(
                settings,
                request,
                claims.as_ref().ok_or(Reason::NoCredentials),
                body.map(str::as_bytes),
            ),
        };
        let read = Read { recorded, keyed: keyed.map(|read| read.keyed), journal };
        self.sameness.observe(&read, &self.writes);
        let change = self.evidence.observe(&read, &self.writes);
        if let Served::Wrong = self.model.observe(&read, &self.writes, self.table.purge_rules) {
            self.evidence.blame(read.recorded.route, change);
        }
    }

    /// Like `PATCH /albums/{id}`.
    pub fn name_of_kind(&self, kind: u32) -> String {
        let kind = &self.writes.kinds[kind as usize];
        format!("{} {}", kind.method, self.table.all[kind.route].name)
    }
}

impl Read<'_> {
    /// Equal for reads that should get equal replies while nothing changes: those that would share an
    /// entry or, if the route would not cache them, those that are the same in every way.
    pub fn identity(&self) -> u64 {
        let Recorded { exchange, request, response, .. } = &self.recorded;
        match (self.keyed, Vary::of(response)) {
            (Ok(RequestKey { key, credentials, .. }), Ok(vary)) if !credentials.are_unkeyed() => {
                let variant =
                    self.recorded.settings.unkeyed(&vary).variant(&key.0, &request.headers);
                digest(self.journal, [&key.0[..], variant.as_bytes()])
            }
            _ => {
                let headers = exchange.headers.iter().flat_map(|(name, value)| [name, value]);
                digest(
                    self.journal,
                    [&exchange.host, &exchange.url]
                        .into_iter()
                        .chain(&exchange.sent)
                        .chain(headers),
                )
            }
        }
    }
}
