//! The second pass: every read, between the events before and after it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use super::cache_model::{CacheModel, Served, Tally};
use super::events::Events;
use super::evidence::Evidence;
use super::journal_reader::OnProgress;
use super::recorded_read::RecordedRead;
use super::sameness::{RouteSameness, Sameness};
use super::traffic::RecordedTraffic;
use crate::config::{RouteTable, Settings, file};
use crate::pattern::Template;

pub struct Analysis {
    pub table: Arc<RouteTable>,
    pub databases: BTreeMap<String, file::Database>,
    pub events: Events,
    pub evidence: Evidence,
    /// For each route.
    pub tallies: Vec<Tally>,
    pub sameness: Vec<RouteSameness>,
    /// The holes, such as `reply.id`, that the journals have values for.
    recorded_holes: HashSet<String>,
}

impl Analysis {
    pub fn of(
        traffic: &RecordedTraffic,
        settings: &Settings,
        progress: OnProgress,
    ) -> Result<Self, String> {
        let table = settings.routes.clone();
        let events = Events::of(traffic, &table);
        let mut model = CacheModel::new(traffic, settings);
        let mut evidence = Evidence::new(&table);
        let mut sameness = Sameness::new(table.all.len());
        let mut recorded_holes = HashSet::new();
        traffic.for_each_exchange(0, progress, |exchange, journal| {
            for hole in exchange.values.found.keys() {
                if !recorded_holes.contains(hole) {
                    recorded_holes.insert(hole.clone());
                }
            }
            let Some(read) = RecordedRead::new(exchange, &table, journal) else { return };
            sameness.observe(&read, &events);
            if let (served, Some(version)) = model.observe(&read, &events) {
                evidence.observe(&read, version, matches!(served, Served::Wrong), &events);
            }
        })?;
        evidence.finish();
        let databases = settings.databases.clone();
        Ok(Self {
            table,
            databases,
            events,
            evidence,
            tallies: model.routes,
            sameness: sameness.routes,
            recorded_holes,
        })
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
}
