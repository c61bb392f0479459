//! What a fleet with room for everything would have answered.
//!
//! A read is not judged if it overlapped a write. A row counts from 50 ms before it was read, and different
//! machines get 100 ms of margin. Nor are replies compared across a gap or the start of a recording, or in
//! a time that one instance's journal has lost to `max_size`.
//!
//! A page counts as its parts. Under `auth`, a caller passes if the origin did not answer 401.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, UNIX_EPOCH};

use http::header::ACCEPT_ENCODING;
use smallvec::SmallVec;

use super::events::Events;
use super::purges::Purges;
use super::recorded::{Recorded, digest};
use super::recorded_read::RecordedRead;
use super::traffic::RecordedTraffic;
use super::versions::{Version, Versions};
use crate::config::{PurgeRules, Settings};
use crate::policy::{
    CacheMeta, Reason, RequestDirectives, RequestFacts, ResponseHead, ResponseTiming, Terms,
    Variant, Vary, decide,
};
use crate::purge::{Label, entry_labels, tags};
use crate::route::{FilledTags, RequestKey};
use crate::store::MAX_VARIANTS;

/// Fixed at the middle of its range, so that two replays agree.
const JITTER: f64 = 0.5;

pub struct CacheModel {
    entries: HashMap<u64, SmallVec<[ModelEntry; 1]>>,
    purges: Purges,
    rules: PurgeRules,
    versions: Versions,
    pub routes: Vec<Tally>,
}

#[derive(Clone, Default)]
pub struct Tally {
    pub reads: u64,
    pub hits: u64,
    /// The reads that got the same reply as the last one like them.
    pub possible: u64,
    pub wrong: u64,
    /// The time that the origin took for the reads that would have been hits.
    pub saved: Duration,
    pub reasons: BTreeMap<&'static str, u64>,
}

pub enum Served {
    Fetched,
    Hit,
    /// A hit, where the origin has answered something else.
    Wrong,
}

struct ModelEntry {
    /// `None` if it has no `Vary`, as most entries do not.
    vary: Option<Box<(Vary, Variant)>>,
    /// `Version::number`.
    reply: Option<u64>,
    fetched: u64,
    /// Both times are cut short by the entry's first purge.
    fresh_until: u64,
    usable_until: u64,
    for_tokens: bool,
}

impl Tally {
    /// `counted` are the hits that a journal has no lines for.
    pub fn total(routes: &[Self], counted: u64) -> Self {
        let sum = |count: fn(&Self) -> u64| routes.iter().map(count).sum::<u64>();
        Self {
            reads: sum(|route| route.reads).saturating_add(counted),
            hits: sum(|route| route.hits).saturating_add(counted),
            possible: sum(|route| route.possible).saturating_add(counted),
            wrong: sum(|route| route.wrong),
            saved: routes
                .iter()
                .map(|route| route.saved)
                .fold(Duration::ZERO, Duration::saturating_add),
            reasons: BTreeMap::new(),
        }
    }
}

impl CacheModel {
    pub fn new(traffic: &RecordedTraffic, settings: &Settings) -> Self {
        Self {
            entries: HashMap::new(),
            purges: Purges::of(traffic, settings),
            rules: settings.routes.purge_rules,
            versions: Versions::default(),
            routes: vec![Tally::default(); settings.routes.all.len()],
        }
    }

    pub fn observe(&mut self, read: &RecordedRead, events: &Events) -> (Served, Option<Version>) {
        let version = self.versions.observe(read);
        let served = read.keyed.and_then(|keyed| self.serve(read, keyed, version, events));
        let tally = &mut self.routes[read.recorded.route];
        // Its hit has been counted already.
        if read.recorded.exchange.sample {
            tally.wrong += u64::from(matches!(served, Ok(Served::Wrong)));
            return (served.unwrap_or(Served::Fetched), version);
        }
        tally.reads += 1;
        tally.possible +=
            u64::from(version.is_some_and(|version| version.has_changed == Some(false)));
        match &served {
            Err(reason) => *tally.reasons.entry(reason.name()).or_default() += 1,
            Ok(Served::Fetched) => {}
            Ok(hit) => {
                tally.hits += 1;
                tally.wrong += u64::from(matches!(hit, Served::Wrong));
                let origin_time = Duration::from_micros(read.recorded.exchange.us);
                tally.saved = tally.saved.saturating_add(origin_time);
            }
        }
        (served.unwrap_or(Served::Fetched), version)
    }

    fn serve(
        &mut self,
        read: &RecordedRead,
        keyed: RequestKey,
        version: Option<Version>,
        events: &Events,
    ) -> Result<Served, Reason> {
        let Recorded { request, span, settings, .. } = &read.recorded;
        let directives =
            settings.honor_client_cache_control.then(|| RequestDirectives::of(&request.headers));
        if directives.as_ref().is_some_and(RequestDirectives::no_store) {
            return Err(Reason::ClientNoStore);
        }
        let suits = |stored: &ModelEntry| {
            stored.vary.as_deref().is_none_or(|(vary, variant)| {
                vary.variant(&keyed.key.0, &request.headers) == *variant
            })
        };
        let key = digest(read.journal, [keyed.key.0]);
        let wants_fetch = directives.as_ref().is_some_and(RequestDirectives::no_cache);
        let usable = |stored: &&ModelEntry| {
            let meta = CacheMeta { for_tokens: stored.for_tokens, ..Default::default() };
            span.start < stored.usable_until
                && keyed.credentials.may_have(&meta)
                && !wants_fetch
                && suits(stored)
        };
        let found = self.entries.get(&key).and_then(|variants| variants.iter().find(usable));
        let served = match found {
            None => Served::Fetched,
            Some(stored) if stored.is_proven_wrong(&read.recorded, version, events) => {
                Served::Wrong
            }
            Some(_) => Served::Hit,
        };
        if found.is_some_and(|stored| span.start < stored.fresh_until) {
            return Ok(served);
        }
        // A miss fetches, and a stale hit starts a refresh.
        let stored = match (store(&read.recorded, keyed, &self.purges, self.rules), &served) {
            (Ok(stored), _) => {
                ModelEntry { reply: version.map(|version| version.number), ..stored }
            }
            (Err(reason), Served::Fetched) => return Err(reason),
            (Err(_), _) => return Ok(served),
        };
        let variants = self.entries.entry(key).or_default();
        variants.retain(|old| span.start < old.usable_until && !suits(old));
        variants.truncate(MAX_VARIANTS - 1);
        variants.insert(0, stored);
        Ok(served)
    }
}

impl ModelEntry {
    fn is_proven_wrong(&self, read: &Recorded, version: Option<Version>, events: &Events) -> bool {
        let differs = self
            .reply
            .zip(version)
            .is_some_and(|(old, new)| old != new.number || new.changed_after >= Some(self.fetched));
        // A read that overlapped a write, or the fetch itself, could rightly have got either reply.
        differs && self.fetched <= read.span.start && !events.may_touch(read.span)
    }
}

/// The entry that the proxy would make of this reply.
fn store(
    read: &Recorded,
    keyed: RequestKey,
    purges: &Purges,
    rules: PurgeRules,
) -> Result<ModelEntry, Reason> {
    let Recorded { settings, request, status, span, exchange, .. } = read;
    let headers = &read.response;
    let received = UNIX_EPOCH + Duration::from_micros(span.end);
    let timing = ResponseTiming { received, delay: Duration::from_micros(exchange.us) };
    let facts = RequestFacts {
        credentials: keyed.credentials,
        formats: keyed.formats,
        chance: JITTER,
        ..Default::default()
    };
    let head = ResponseHead { status: *status, headers, length: Some(exchange.bytes), timing };
    let Terms { meta, vary, is_lifetime_ours, .. } = decide(&facts, &head, &settings.rules).store?;
    if !meta.is_reusable() {
        return Err(Reason::Expired);
    }
    let mut filled =
        FilledTags::of_read(settings, &request.target, read.claims.as_ref(), &exchange.values);
    filled.tags.extend(tags::of_response(headers));
    let mut labels =
        entry_labels(settings, rules, (request, &keyed), &filled, *status, is_lifetime_ours)
            .to_vec();
    labels.extend(Label::of_keyed_credentials(settings, request));

    // The proxy compresses for itself, so one entry serves every `Accept-Encoding`.
    let vary = settings.unkeyed(&vary).with(ACCEPT_ENCODING, false);
    let variant = vary.variant(&keyed.key.0, &request.headers);
    let purged = purges.next(&labels, span.start);
    let until = |age: Duration| {
        let left = u64::try_from(age.saturating_sub(meta.age_on_arrival).as_micros());
        span.end.saturating_add(left.unwrap_or(u64::MAX)).min(purged)
    };
    Ok(ModelEntry {
        vary: (vary != Vary::default()).then(|| (vary, variant).into()),
        reply: None,
        fetched: span.end,
        fresh_until: until(meta.lifetime),
        usable_until: until(meta.lifetime + meta.stale_while_revalidate),
        for_tokens: meta.for_tokens,
    })
}
