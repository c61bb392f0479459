//! What a fleet with room for everything would have answered.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, UNIX_EPOCH};

use http::header::ACCEPT_ENCODING;
use smallvec::SmallVec;

use super::recorded::{Recorded, digest};
use super::recorded_read::RecordedRead;
use super::writes::Writes;
use crate::config::PurgeRules;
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
    pub routes: Vec<Tally>,
}

#[derive(Clone, Default)]
pub struct Tally {
    pub reads: u64,
    pub hits: u64,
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
    reply: Option<u64>,
    fetched: u64,
    /// Both times are cut short by the entry's first purge.
    fresh_until: u64,
    usable_until: u64,
    for_tokens: bool,
}

impl CacheModel {
    pub fn new(routes: usize) -> Self {
        Self { entries: HashMap::new(), routes: vec![Tally::default(); routes] }
    }

    pub fn observe(&mut self, read: &RecordedRead, writes: &Writes, rules: PurgeRules) -> Served {
        let served = read.keyed.and_then(|keyed| self.serve(read, keyed, writes, rules));
        let tally = &mut self.routes[read.recorded.route];
        tally.reads += 1;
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
        served.unwrap_or(Served::Fetched)
    }

    fn serve(
        &mut self,
        read: &RecordedRead,
        keyed: RequestKey,
        writes: &Writes,
        rules: PurgeRules,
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
            Some(stored) if stored.is_proven_wrong(&read.recorded, writes) => Served::Wrong,
            Some(_) => Served::Hit,
        };
        if found.is_some_and(|stored| span.start < stored.fresh_until) {
            return Ok(served);
        }
        // A miss fetches, and a stale hit starts a refresh.
        let stored = match (store(&read.recorded, keyed, writes, rules), &served) {
            (Ok(stored), _) => stored,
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
    fn is_proven_wrong(&self, read: &Recorded, writes: &Writes) -> bool {
        let differs = self.reply.zip(read.reply()).is_some_and(|(old, new)| old != new);
        // A read that overlapped a write, or the fetch itself, could rightly have got either reply.
        differs && self.fetched <= read.span.start && !writes.may_touch(read.span)
    }
}

/// The entry that the proxy would make of this reply.
fn store(
    read: &Recorded,
    keyed: RequestKey,
    writes: &Writes,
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
    let purged = writes.next_purge(&labels, span.start);
    let until = |age: Duration| {
        let left = u64::try_from(age.saturating_sub(meta.age_on_arrival).as_micros());
        span.end.saturating_add(left.unwrap_or(u64::MAX)).min(purged)
    };
    Ok(ModelEntry {
        vary: (vary != Vary::default()).then(|| (vary, variant).into()),
        reply: read.reply(),
        fetched: span.end,
        fresh_until: until(meta.lifetime),
        usable_until: until(meta.lifetime + meta.stale_while_revalidate),
        for_tokens: meta.for_tokens,
    })
}
