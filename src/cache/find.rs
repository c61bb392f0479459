//! What a stored entry is worth to a request.

use std::sync::Arc;

use super::{Cache, Read};
use crate::clock::Moment;
use crate::entry::Entry;
use crate::policy::Vary;
use crate::purge::{Stamp, Verdict};

pub enum Found {
    Fresh(Arc<Entry>),
    /// May be served while it is refreshed.
    Due(Arc<Entry>),
    Expired(Arc<Entry>),
    /// Never served. It still tells what the key varies by, and which version was seen.
    Purged(Arc<Entry>),
    /// Entries for other requests, which tell what the key varies by.
    Others(Vary),
    Nothing,
}

impl Found {
    pub fn entry(&self) -> Option<&Arc<Entry>> {
        match self {
            Self::Fresh(entry) | Self::Due(entry) | Self::Expired(entry) | Self::Purged(entry) => {
                Some(entry)
            }
            Self::Others(_) | Self::Nothing => None,
        }
    }

    /// What the key is known to vary by.
    pub fn vary(&self) -> Vary {
        match self {
            Self::Others(vary) => vary.clone(),
            _ => self.entry().map(|entry| entry.vary.clone()).unwrap_or_default(),
        }
    }
}

impl Cache {
    pub(super) fn find(&self, read: &Read, now: Moment) -> Found {
        let Some(variants) = self.store.get(&read.keyed.key) else {
            return Found::Nothing;
        };
        match variants.iter().find(|entry| read.may_have(entry)) {
            Some(entry) => self.judge(entry.clone(), read, now),
            None => {
                variants.first().map_or(Found::Nothing, |entry| Found::Others(entry.vary.clone()))
            }
        }
    }

    /// For an entry that suits the request.
    pub(super) fn judge(&self, entry: Arc<Entry>, read: &Read, now: Moment) -> Found {
        let (terms, age) = (&entry.terms, entry.age(now));
        let client_accepts = read.wants.as_ref().and_then(|wants| wants.accepts(terms, age));
        let may_refresh_later = !terms.stale_while_revalidate.is_zero()
            && age < terms.lifetime + terms.stale_while_revalidate;
        match (self.verdict(&entry, read), client_accepts) {
            (Verdict::Purged, _) => Found::Purged(entry),
            (Verdict::Unproven, _) if read.bypasses_when_degraded() => Found::Purged(entry),
            (Verdict::Unproven, _) if !self.fleet.purges.serves_unproven(now) => {
                Found::Expired(entry)
            }
            (_, Some(false)) => Found::Expired(entry),
            (Verdict::Unproven, accepts) if age < terms.lifetime || accepts.is_some() => {
                Found::Due(entry)
            }
            (Verdict::Valid, _) if age < terms.lifetime => {
                let is_due = read.refresh_ahead > 0.0 && entry.due(read.refresh_ahead) <= now;
                if is_due { Found::Due(entry) } else { Found::Fresh(entry) }
            }
            _ if may_refresh_later => Found::Due(entry),
            (_, Some(true)) => Found::Fresh(entry),
            _ => Found::Expired(entry),
        }
    }

    pub(super) fn verdict(&self, entry: &Entry, read: &Read) -> Verdict {
        self.verdict_at(entry, read, read.arrived)
    }

    pub(super) fn verdict_at(&self, entry: &Entry, read: &Read, stamp: Stamp) -> Verdict {
        self.fleet.purges.verdict(&entry.pedigree, stamp, read.route.purge_rules)
    }

    pub(super) fn is_unproven(&self, entry: &Entry, read: &Read) -> bool {
        self.fleet.purges.is_unproven(&entry.pedigree, read.arrived)
    }

    /// Goes by every purge so far, also those that came while the request waited.
    pub(super) fn may_serve_on_error(&self, entry: &Entry, read: &Read, now: Moment) -> bool {
        let window = entry.terms.stale_if_error;
        let in_window = !window.is_zero() && now < entry.expires() + window;
        in_window
            && read.may_have(entry)
            && match self.verdict_at(entry, read, self.fleet.purges.now()) {
                Verdict::Valid | Verdict::Expired => true,
                Verdict::Unproven => !read.bypasses_when_degraded(),
                Verdict::Purged => false,
            }
    }
}
