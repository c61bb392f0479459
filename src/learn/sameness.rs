//! Whether different callers got the same reply for one URL.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use http::StatusCode;

use super::events::Events;
use super::recorded::{Recorded, Span, digest};
use super::recorded_read::RecordedRead;
use crate::route::{Members, credentials};

/// With fewer comparisons, nothing is concluded.
const LEAST_COMPARISONS: u64 = 10;

/// At this many, all URLs are forgotten. Little is lost: an old read usually has a write after it.
const MAX_URLS: usize = 100_000;
const MAX_CLAIMS: usize = 64;

pub struct Sameness {
    last_reads: HashMap<u64, CallerRead>,
    pub routes: Vec<RouteSameness>,
}

struct CallerRead {
    caller: u64,
    claims: Option<Arc<str>>,
    reply: u64,
    start: u64,
}

#[derive(Clone, Default)]
pub struct RouteSameness {
    all: Comparisons,
    /// Among callers with an equal value of the claim.
    by_claim: BTreeMap<String, Comparisons>,
}

#[derive(Clone, Copy, Default)]
struct Comparisons {
    same: u64,
    different: u64,
}

impl Sameness {
    pub fn new(routes: usize) -> Self {
        Self { last_reads: HashMap::new(), routes: vec![RouteSameness::default(); routes] }
    }

    /// Compares a read with the last one of its URL, if that was another caller's and nothing was written since.
    pub fn observe(&mut self, read: &RecordedRead, events: &Events) {
        let Recorded { exchange, settings, request, span, status, .. } = &read.recorded;
        let identifying = credentials::identifying(&settings.globals, request);
        let is_signed_in = !identifying.is_empty() && *status != StatusCode::UNAUTHORIZED;
        if !is_signed_in {
            return;
        }
        let Some(reply) = read.recorded.reply() else { return };
        let claims = exchange.claims.as_ref().map(|json| json.get());
        // One user's tokens have the same lasting claims.
        let caller = match claims {
            Some(claims) => digest(0, [claims]),
            None => digest(0, &identifying),
        };
        if self.last_reads.len() == MAX_URLS {
            self.last_reads.clear();
        }
        let url =
            digest(read.journal, [&exchange.host, &exchange.url].into_iter().chain(&exchange.sent));
        let now = CallerRead { caller, claims: claims.map(Into::into), reply, start: span.start };
        let Some(last) = self.last_reads.insert(url, now) else { return };
        let both_reads = Span { start: last.start.min(span.start), end: span.end };
        if last.caller == caller || events.may_touch(both_reads) {
            return;
        }
        let route = &mut self.routes[read.recorded.route];
        let is_same = last.reply == reply;
        route.all.count(is_same);

        let members = |json| serde_json::from_str::<Members>(json).ok();
        let Some(ours) = claims.and_then(members) else { return };
        let Some(theirs) = last.claims.as_deref().and_then(members) else { return };
        for (name, value) in ours {
            let has_room = route.by_claim.len() < MAX_CLAIMS || route.by_claim.contains_key(&name);
            if has_room && theirs.get(&name).is_some_and(|other| other.get() == value.get()) {
                route.by_claim.entry(name).or_default().count(is_same);
            }
        }
    }
}

impl RouteSameness {
    pub fn is_same_for_all(&self) -> bool {
        self.all.were_all_same()
    }

    /// The claims that decide the reply, where callers do not all get the same.
    pub fn deciding_claims(&self) -> Vec<String> {
        if self.all.different == 0 {
            return Vec::new();
        }
        let deciding = self.by_claim.iter().filter(|(_, seen)| seen.were_all_same());
        deciding.map(|(name, _)| name.clone()).collect()
    }
}

impl Comparisons {
    fn count(&mut self, is_same: bool) {
        if is_same {
            self.same += 1;
        } else {
            self.different += 1;
        }
    }

    fn were_all_same(self) -> bool {
        self.different == 0 && self.same >= LEAST_COMPARISONS
    }
}
