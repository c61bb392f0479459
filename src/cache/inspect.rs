//! What the operator may ask about the cache. Nothing here fetches or stores.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use serde::Serialize;

use super::{Cache, Lookup, ReadRequest};
use crate::clock::Moment;
use crate::config::PurgeRules;
use crate::entry::Entry;
use crate::policy::{Reason, Vary};
use crate::purge::{Label, Validity};
use crate::route::{Key, Target};

/// An entry, without its headers and body.
#[derive(Serialize)]
pub struct EntrySummary {
    pub url: String,
    pub tier: &'static str,
    pub state: EntryState,
    pub status: u16,
    /// In seconds.
    pub age: u64,
    /// In seconds.
    pub ttl: i64,
    pub bytes: usize,
    pub tags: Vec<String>,
    pub vary: Vec<String>,
    /// Tells the entries of one URL apart.
    pub variant: String,
    /// It is kept for one caller, or for callers with the same claims.
    pub per_user: bool,
}

#[derive(Clone, Copy, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum EntryState {
    Fresh,
    #[serde(rename = "due")]
    NeedsRefresh,
    Expired,
    Purged,
}

/// What `explain` needs to know about one read.
pub struct Inspection {
    pub key: Key,
    /// The request has credentials that are not part of the key.
    pub credentials: bool,
    pub entry: Option<EntrySummary>,
    /// What the key's entries vary by, also where none suits this request.
    pub vary: Vec<String>,
    /// The request would go past the cache, because this instance has no read lease.
    pub bypasses: bool,
    /// Why the last response was not stored, and how many seconds ago.
    pub refusal: Option<(Reason, u64)>,
    /// The route whose wide purge has removed this request's entry.
    pub purged_by: Option<String>,
}

impl Cache {
    /// Looks where a read would, and checks what it finds in the same way.
    pub async fn inspect(&self, mut read: ReadRequest) -> Inspection {
        self.fleet.catch_up().await;
        let bypasses = read.bypasses_when_degraded() && !self.fleet.holds_read_lease(Moment::now());
        read.arrived = self.fleet.purges.now();
        let mut found = self.look_in_l1(&read, Moment::now());
        let mut tier = "l1";
        let mut l2_marker = None;
        // The first look may only tell what the key varies by.
        for _ in 0..2 {
            if matches!(found, Lookup::Fresh(_) | Lookup::NeedsRefresh(_)) {
                break;
            }
            let (entry, marker) = self.fleet.peek(&read.variant_key(found.vary())).await;
            l2_marker = marker;
            let Some(entry) = entry.filter(|entry| read.may_trust(entry)) else { break };
            if let Some(own) = found.entry()
                && (entry.id == own.id || !read.may_have(&entry))
            {
                break;
            }
            found = self.classify(entry.into(), &read, Moment::now());
            tier = "l2";
        }
        let state = match found {
            Lookup::Fresh(_) => EntryState::Fresh,
            Lookup::NeedsRefresh(_) => EntryState::NeedsRefresh,
            Lookup::Purged(_) => EntryState::Purged,
            _ => EntryState::Expired,
        };
        let note = [found.vary(), Vary::default()]
            .into_iter()
            .find_map(|vary| self.markers.last(&read.keyed, read.variant_key(vary).variant));
        let note = note.map(|note| (note.value, Moment::now().since(note.made).as_secs()));
        Inspection {
            key: read.keyed.key,
            credentials: read.keyed.credentials.are_unkeyed(),
            entry: found.entry().map(|entry| EntrySummary {
                url: read.shown_url(),
                ..summarize(&read.keyed.key, entry, tier, state)
            }),
            vary: found.vary().names().iter().map(ToString::to_string).collect(),
            bypasses,
            purged_by: self.wide_writer(&read, found.entry()).map(Into::into),
            refusal: note.or(l2_marker.map(|reason| (reason, 0))),
        }
    }

    /// The entries in L1 with `text` in their URL or in a tag. It may go through all of L1, so it blocks.
    pub fn entries(&self, text: &str, most: usize, rules: PurgeRules) -> Vec<EntrySummary> {
        let plain = |text: &str| percent_decode_str(text).decode_utf8_lossy().to_lowercase();
        let wanted = plain(text);
        // Stored URLs have neither a scheme nor a fragment.
        let in_url = match wanted.strip_prefix("http://").or(wanted.strip_prefix("https://")) {
            Some(url) => url.split('#').next().unwrap_or(url),
            None => &wanted,
        };
        let matches = |(_, entry): &(Key, Arc<Entry>)| {
            plain(&entry.url).contains(in_url)
                || entry.tags.iter().any(|tag| plain(tag).contains(&wanted))
        };
        let summary = |(key, entry): (Key, Arc<Entry>)| self.summary(&key, &entry, "l1", rules);
        let is_kept = |summary: &EntrySummary| !matches!(summary.state, EntryState::Purged);
        let found = self.store.entries().filter(matches).map(summary).filter(is_kept);
        let mut entries: Vec<_> = found.take(most).collect();
        entries.sort_by(|a, b| (&a.url, &a.variant).cmp(&(&b.url, &b.variant)));
        entries
    }

    /// The entries in L1 with one of these labels. It goes through all of L1, so it blocks.
    pub fn labelled(&self, labels: &[Label], most: usize) -> Vec<(Key, Arc<Entry>)> {
        let has_one =
            |entry: &Entry| labels.iter().any(|label| entry.purge_meta.labels.contains(label));
        self.store.entries().filter(|(_, entry)| has_one(entry)).take(most).collect()
    }

    pub fn summary(
        &self,
        key: &Key,
        entry: &Entry,
        tier: &'static str,
        rules: PurgeRules,
    ) -> EntrySummary {
        let state = match self.fleet.purges.validity_of_idle(&entry.purge_meta, rules) {
            Validity::Purged => EntryState::Purged,
            Validity::Valid if Moment::now() < entry.expires() => EntryState::Fresh,
            _ => EntryState::Expired,
        };
        summarize(key, entry, tier, state)
    }

    pub fn oldest_flights(&self, most: usize) -> Vec<(Moment, Target)> {
        self.flights.oldest(most)
    }

    pub fn sample_gauges(&self) {
        let metrics = &self.metrics;
        let fleet = &self.fleet;
        self.store.run_maintenance();
        metrics.purge_marks.set(fleet.purges.count() as i64);
        metrics.instances.set(fleet.instances() as i64);
        metrics.degraded.set(fleet.is_degraded().into());
        #[cfg(feature = "database")]
        metrics.databases.sample(&self.databases.reports());
        metrics.memory_bytes.set(self.store.bytes().cast_signed());
        metrics.memory_charged_bytes.set(self.memory.charged().cast_signed());
        metrics.memory_limit_bytes.set(self.store.max_size.cast_signed());
        metrics.memory_entries.set(self.store.keys().cast_signed());
    }
}

fn summarize(key: &Key, entry: &Entry, tier: &'static str, state: EntryState) -> EntrySummary {
    let now = Moment::now();
    EntrySummary {
        url: entry.url.to_string(),
        tier,
        state,
        status: entry.status.as_u16(),
        age: entry.age(now).as_secs(),
        ttl: entry.ttl(now),
        bytes: entry.content.bytes.len(),
        tags: entry.tags.clone(),
        vary: entry.vary.names().iter().map(ToString::to_string).collect(),
        variant: blake3::hash(format!("{key} {}", entry.variant).as_bytes()).to_hex()[..6].into(),
        per_user: entry.purge_meta.labels.contains(&Label::key(key)),
    }
}
