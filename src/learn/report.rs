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
    /// Those that were read.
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
    /// Of its wrong reads, the worst first.
    pub causes: Vec<Cause>,
    pub changes_without_write: u64,
    /// The JSON fields that most often changed so.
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
    pub(super) fn of(analysis: &Analysis, warnings: Vec<String>) -> Self {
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
        let (tally, evidence) = (&analysis.model.routes[route], &analysis.evidence.routes[route]);
        let (sameness, mut fields) =
            (&analysis.sameness.routes[route], Vec::from_iter(&evidence.fields));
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

    /// In sentences: what changes by itself, and who gets the same.
    pub fn findings(&self) -> Vec<String> {
        let mut findings = Vec::new();
        if self.changes_without_write > 0 {
            let fields = match self.changing_fields.join(", ") {
                none if none.is_empty() => none,
                some => format!(", in {some}"),
            };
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
    let (evidence, mut causes) = (&analysis.evidence.routes[route], BTreeMap::new());
    for ((suspects, change), cause) in evidence.changes.iter().zip(Causes::of(evidence).of_change) {
        let Some(cause) = cause.filter(|_| change.wrong > 0) else { continue };
        let new = || {
            let (url, writes) = &change.example;
            let write = suspects.iter().zip(writes).find(|(suspect, _)| **suspect == cause);
            let path =
                write.map_or("", |(_, &index)| &analysis.writes.timeline.items[index].1.path);
            let example_write =
                format!("{} {path}", analysis.writes.kinds[cause.kind as usize].method);
            Cause {
                write: analysis.name_of_kind(cause.kind),
                wrong: 0,
                example_write,
                example_read: url.to_string(),
            }
        };
        causes.entry(cause.kind).or_insert_with(new).wrong += change.wrong;
    }
    let mut causes: Vec<Cause> = causes.into_values().collect();
    causes.sort_by_key(|cause| std::cmp::Reverse(cause.wrong));
    causes
}
