//! What `herdgate replay` says.

use std::collections::BTreeMap;

use serde::Serialize;

use super::analysis::Analysis;
use super::cache_model::Tally;
use super::case::Case;
use super::causes::Causes;
use super::kinds::RuledKinds;
use super::learnt::ALLOWANCE_OF_ROUTE;
use super::traffic::RecordedTraffic;

const MAX_FIELDS_SHOWN: usize = 5;

#[derive(Serialize)]
pub struct Report {
    pub reads: u64,
    pub hits: u64,
    /// The reads that got the same reply as the last one like them.
    pub possible: u64,
    pub wrong: u64,
    pub saved_seconds: f64,
    /// Only the routes that were read.
    pub routes: Vec<RouteReport>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct RouteReport {
    pub route: String,
    pub reads: u64,
    pub hits: u64,
    /// The reads that got the same reply as the last one like them.
    pub possible: u64,
    pub wrong: u64,
    pub saved_seconds: f64,
    /// Why reads were not cached.
    pub reasons: BTreeMap<&'static str, u64>,
    /// The writes and rows that caused its wrong reads, the worst first.
    pub causes: Vec<Culprit>,
    pub changes_without_write: u64,
    /// The JSON fields that most often changed without a write.
    pub changing_fields: Vec<String>,
    pub same_for_all_users: bool,
    pub same_for_claims: Vec<String>,
}

#[derive(Serialize)]
pub struct Culprit {
    /// Like `PATCH /albums/{id}`.
    pub write: String,
    pub wrong: u64,
    pub example_write: String,
    pub example_read: String,
}

impl Report {
    pub(super) fn of(analysis: &Analysis, traffic: &RecordedTraffic) -> Self {
        let mut warnings = traffic.warnings.clone();
        warnings.extend(analysis.unrecorded_holes());
        let kinds = RuledKinds::all(&analysis.events);
        let with_wrong = analysis.tallies.iter().filter(|tally| tally.wrong > 0).count();
        let allowance = ALLOWANCE_OF_ROUTE / (1 + with_wrong / 8);
        let mut routes = Vec::new();
        for (route, tally) in analysis.tallies.iter().enumerate() {
            if tally.wrong > 0 {
                let causes = culprits(analysis, route, &kinds, allowance);
                routes.push(RouteReport { causes, ..RouteReport::of(analysis, route) });
            } else if tally.reads > 0 {
                routes.push(RouteReport::of(analysis, route));
            }
        }
        let Tally { reads, hits, possible, wrong, saved, .. } =
            Tally::total(&analysis.tallies, traffic.hits_since(0));
        Self { reads, hits, possible, wrong, saved_seconds: saved.as_secs_f64(), routes, warnings }
    }
}

impl RouteReport {
    /// Without its `causes`.
    pub(super) fn of(analysis: &Analysis, route: usize) -> Self {
        let tally = &analysis.tallies[route];
        let evidence = &analysis.evidence.routes[route];
        let sameness = &analysis.sameness[route];
        let mut fields = Vec::from_iter(&evidence.fields);
        fields.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        Self {
            route: analysis.table.all[route].name.clone(),
            reads: tally.reads,
            hits: tally.hits,
            possible: tally.possible,
            wrong: tally.wrong,
            saved_seconds: tally.saved.as_secs_f64(),
            reasons: tally.reasons.clone(),
            causes: Vec::new(),
            changes_without_write: evidence.changes_without_event,
            changing_fields: fields
                .into_iter()
                .take(MAX_FIELDS_SHOWN)
                .map(|(name, _)| name.clone())
                .collect(),
            same_for_all_users: sameness.is_same_for_all(),
            same_for_claims: sameness.deciding_claims(),
        }
    }

    /// Sentences on what changes without a write, and on which users get the same reply.
    pub fn findings(&self) -> Vec<String> {
        let mut findings = Vec::new();
        if self.changes_without_write > 0 {
            let names = self.changing_fields.join(", ");
            let fields = if names.is_empty() { String::new() } else { format!(", in {names}") };
            findings.push(format!(
                "Changed {} times with no write{fields}.",
                self.changes_without_write
            ));
        }
        if self.same_for_all_users {
            findings.push("All users got the same reply. If that always holds, `auth` with `share_by = []` would share it.".into());
        }
        for claim in &self.same_for_claims {
            findings.push(format!("Users with the same `{claim}` got the same reply. If that always holds, `share_by` could name it."));
        }
        findings
    }
}

fn culprits(
    analysis: &Analysis,
    route: usize,
    kinds: &RuledKinds,
    allowance: usize,
) -> Vec<Culprit> {
    let Analysis { table, events, .. } = analysis;
    let repeats = Vec::from_iter(&analysis.evidence.routes[route].repeats);
    let case = Case::new((route, table), &repeats, events, kinds, allowance);
    let causes = Causes::of(&case);
    let mut culprits = BTreeMap::new();
    for change in &case.changes {
        let Some((wrong, url)) = change.0.wrong.as_deref() else { continue };
        let Some(event) = causes.event_behind(change, &case) else { continue };
        let (_, event) = &events.timeline.items[event];
        let write = events.name_of(event.kind, table);
        let example_write = if event.path.is_empty() {
            events.full_name_of(event.kind, table)
        } else {
            format!("{} {}", events.kinds[event.kind].verb.name(), event.path)
        };
        let first =
            Culprit { write: write.clone(), wrong: 0, example_write, example_read: url.clone() };
        culprits.entry(write).or_insert(first).wrong += wrong;
    }
    let mut culprits: Vec<_> = culprits.into_values().collect();
    culprits.sort_by_key(|culprit| std::cmp::Reverse(culprit.wrong));
    culprits
}

pub fn percent(part: u64, whole: u64) -> u64 {
    part.saturating_mul(100).saturating_add(whole / 2).checked_div(whole).unwrap_or(0)
}
