//! The answer of `explain`.

use serde::Serialize;

use crate::cache::EntrySummary;
use crate::config::{RouteAuth, SharedBy};
use crate::policy::Reason;
use crate::route::{KeyReport, Request};

#[derive(Default, Serialize)]
pub struct Explanation {
    pub(super) url: String,
    pub(super) route: Option<String>,
    pub(super) upstream: Option<String>,
    /// `cached`, `uncached`, `absent`, `refused` or `composed`.
    pub(super) state: &'static str,
    /// As `detail` in `Cache-Status`.
    pub(super) reason: Option<&'static str>,
    pub(super) summary: String,
    #[serde(rename = "mend")]
    pub(super) hint: Option<String>,
    pub(super) key: Option<KeyExplanation>,
    pub(super) entry: Option<EntrySummary>,
    /// The route of the write whose wide purge has taken its entry.
    pub(super) purged_by: Option<String>,
    pub(super) parts: Vec<(String, String)>,
    /// For a write: what it would purge, apart from what its reply names.
    pub(super) purges: Option<PurgeExplanation>,
}

#[derive(Serialize)]
pub(super) struct PurgeExplanation {
    pub(super) paths: Vec<String>,
    /// The keys in `invalidates` that it goes by, other than `*`.
    pub(super) rules: Vec<String>,
    /// The names in its body. `None` if that cannot be read.
    pub(super) fields: Option<Vec<String>>,
    /// `{}` stands for any value, and `{reply…}` for those in the origin's reply.
    pub(super) tags: Vec<String>,
    /// Also every entry whose lifetime herdgate has supplied.
    pub(super) wide: bool,
    pub(super) credential: bool,
}

#[derive(Serialize)]
pub(super) struct KeyExplanation {
    pub(super) digest: Option<String>,
    pub(super) host: bool,
    pub(super) scope: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) auth: Option<AuthExplanation>,
    #[serde(flatten)]
    pub(super) report: KeyReport,
}

#[derive(Serialize)]
pub(super) struct AuthExplanation {
    pub(super) name: String,
    /// What stands for the caller in the key, by name.
    pub(super) shared_by: Vec<String>,
}

impl From<&RouteAuth> for AuthExplanation {
    fn from(auth: &RouteAuth) -> Self {
        let own = match auth.shared_by {
            SharedBy::Claims => None,
            SharedBy::Subject => Some("the subject".into()),
            SharedBy::Credential => Some("the credential".into()),
        };
        let claims = auth.claims.iter().map(|claim| format!("claim.{claim}"));
        Self { name: auth.name.clone(), shared_by: own.into_iter().chain(claims).collect() }
    }
}

impl Explanation {
    pub(super) fn say(&mut self, state: &'static str, summary: String, hint: Option<&str>) {
        self.state = state;
        self.summary = summary;
        self.hint = hint.map(Into::into);
    }

    /// Advice on a route's keys is of no use where there is no route.
    pub(super) fn note_no_route(&mut self) {
        if self.state == "uncached" {
            self.summary = format!("No route matches this path. {}", self.summary);
            self.hint = Some("Add a `[[routes]]` table for it, with a `ttl`.".into());
        }
    }

    pub(super) fn say_method(&mut self, request: &Request, effect: &str) {
        let hint = "`cache_methods` can list GET, HEAD, POST, QUERY and OPTIONS.";
        self.say("uncached", format!("{} {effect}.", request.method), Some(hint));
        self.reason = Some("method");
    }

    pub(super) fn say_purged_widely(&mut self, route: String) {
        let summary = format!(
            "A write on the route `{route}` has purged widely, so the next request goes to the origin."
        );
        let hint = "Say what that route's writes change with `invalidates`, or have `herdgate learn` find out.";
        self.say("absent", summary, Some(hint));
        self.purged_by = Some(route);
    }

    pub(super) fn say_uncached(&mut self, reason: Reason) {
        let (meaning, hint) = reason.meaning_and_hint();
        self.say("uncached", meaning.into(), Some(hint));
        self.reason = Some(reason.name());
    }
}
