//! What `herdgate replay` says.

use std::collections::BTreeMap;

use serde::Serialize;

use super::analysis::Analysis;
use super::rules::Causes;

const MAX_FIELDS_SHOWN: usize = 5;

#[derive(Serialize)]
pub struct Report {
    pub reads: u64,
    pub hits: u64,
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
    pub wrong: u64,
    pub saved_seconds: f64,
    /// Why reads were not cached.
    pub reasons: BTreeMap<&'static str, u64>,
    /// The writes that caused its wrong reads, the worst first.
    pub causes: Vec<Cause>,
    pub changes_without_write: u64,
    /// The JSON fields that most often changed without a write.
    pub changing_fields: Vec<String>,
    pub same_for_all_users: bool,
    pub same_for_claims: Vec<String>,
}

#[derive(Serialize)]
pub struct Cause {
    /// Like `PATCH /albums/{id}`.
    pub write: String,
    pub wrong: u64,
    pub example_write: String,
    pub example_read: String,
}

impl Report {
    pub(super) fn of(analysis: &Analysis, mut warnings: Vec<String>) -> Self {
        warnings.extend(analysis.unrecorded_holes());
        let were_read =
            (0..analysis.table.all.len()).filter(|&route| analysis.model.routes[route].reads > 0);
        let routes: Vec<_> = were_read.map(|route| RouteReport::of(analysis, route)).collect();
        let total = |count: fn(&RouteReport) -> u64| routes.iter().map(count).sum();
        Self {
            reads: total(|route| route.reads),
            hits: total(|route| route.hits),
            wrong: total(|route| route.wrong),
            saved_seconds: routes.iter().fold(0.0, |sum, route| sum + route.saved_seconds),
            routes,
            warnings,
        }
    }
}

impl RouteReport {
    pub(super) fn of(analysis: &Analysis, route: usize) -> Self {
        let tally = &analysis.model.routes[route];
        let evidence = &analysis.evidence.routes[route];
        let sameness = &analysis.sameness.routes[route];
        let mut fields = Vec::from_iter(&evidence.fields);
        fields.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        Self {
            route: analysis.table.all[route].name.clone(),
            reads: tally.reads,
            hits: tally.hits,
            wrong: tally.wrong,
            saved_seconds: tally.saved.as_secs_f64(),
            reasons: tally.reasons.clone(),
            causes: if tally.wrong > 0 { causes(analysis, route) } else { Vec::new() },
            changes_without_write: evidence.changes_without_write,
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

fn causes(analysis: &Analysis, route: usize) -> Vec<Cause> {
    let evidence = &analysis.evidence.routes[route];
    let mut causes = BTreeMap::new();
    for ((suspects, change), cause) in evidence.changes.iter().zip(Causes::of(evidence).of_change) {
        let Some(cause) = cause else { continue };
        if change.wrong == 0 {
            continue;
        }
        let new = || {
            let mut writes = suspects.iter().zip(&change.example_writes);
            let write = writes.find(|(suspect, _)| **suspect == cause);
            let path =
                write.map_or("", |(_, &index)| &analysis.writes.timeline.items[index].1.path);
            let example_write =
                format!("{} {path}", analysis.writes.kinds[cause.kind as usize].method);
            Cause {
                write: analysis.name_of_kind(cause.kind),
                wrong: 0,
                example_write,
                example_read: change.example_url.to_string(),
            }
        };
        causes.entry(cause.kind).or_insert_with(new).wrong += change.wrong;
    }
    let mut causes: Vec<Cause> = causes.into_values().collect();
    causes.sort_by_key(|cause| std::cmp::Reverse(cause.wrong));
    causes
}
