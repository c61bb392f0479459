//! The followed databases, as `/status` shows them.

use serde::Serialize;

use crate::metrics::DatabaseReport;
use crate::redis::MemberStatus;

#[derive(Serialize)]
pub struct DatabaseStatus {
    /// The member that reads the log.
    follower: Option<String>,
    follower_address: Option<String>,
    /// `follows` and `current` are this instance's. The rest is the follower's, if there is one.
    #[serde(flatten)]
    report: DatabaseReport,
}

/// `members` has this instance, and those that have lately reported.
pub fn of(members: &[&MemberStatus]) -> Vec<DatabaseStatus> {
    let own_reports =
        members.iter().filter(|member| member.this).flat_map(|this| &this.report.databases);
    own_reports.map(|own| DatabaseStatus::of(own, members)).collect()
}

impl DatabaseStatus {
    fn of(own: &DatabaseReport, members: &[&MemberStatus]) -> Self {
        let followers = members.iter().filter_map(|member| {
            let mut reports = member.report.databases.iter();
            Some((
                member,
                reports.find(|report| report.follows && report.database == own.database)?,
            ))
        });
        let Some((member, theirs)) = followers.max_by_key(|(member, _)| member.this) else {
            return Self { follower: None, follower_address: None, report: own.clone() };
        };
        let lag_ms = own.lag_ms.max(theirs.lag_ms);
        Self {
            follower: Some(member.id.clone()),
            follower_address: member.report.address.clone(),
            report: DatabaseReport {
                follows: own.follows,
                current: own.current,
                lag_ms,
                ..theirs.clone()
            },
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let DatabaseReport { database, current, warnings, lag_ms, .. } = &self.report;
        let state = match (&self.follower, current) {
            (_, true) => None,
            (Some(_), false) => {
                Some(format!("its follower is {lag_ms} ms behind, so replies say degraded"))
            }
            (None, false) => Some("nobody follows it, so replies say degraded".to_owned()),
        };
        state.iter().chain(warnings).map(|text| format!("database `{database}`: {text}")).collect()
    }
}
