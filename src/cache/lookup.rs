//! Decides whether a stored entry is fresh, stale or purged for a request.

use std::sync::Arc;
use std::time::Duration;

use super::{Cache, ReadRequest};
use crate::clock::Moment;
use crate::entry::Entry;
use crate::policy::Vary;
use crate::purge::{Sequence, Validity};

/// While purges may be missed, an entry that is read is refreshed this often.
const TRUSTED_FOR: Duration = Duration::from_secs(2);

/// What the cache holds for one request.
pub enum Lookup {
    Fresh(Arc<Entry>),
    /// May be served while it is refreshed.
    NeedsRefresh(Arc<Entry>),
    Expired(Arc<Entry>),
    /// Never served. It still tells what the key varies by, and which version was seen.
    Purged(Arc<Entry>),
    /// Entries for other requests, which tell what the key varies by.
    OtherVariant(Vary),
    Nothing,
}

impl Lookup {
    pub fn entry(&self) -> Option<&Arc<Entry>> {
        match self {
            Self::Fresh(entry)
            | Self::NeedsRefresh(entry)
            | Self::Expired(entry)
            | Self::Purged(entry) => Some(entry),
            Self::OtherVariant(_) | Self::Nothing => None,
        }
    }

    /// What the key is known to vary by.
    pub fn vary(&self) -> Vary {
        match self {
            Self::OtherVariant(vary) => vary.clone(),
            _ => self.entry().map(|entry| entry.vary.clone()).unwrap_or_default(),
        }
    }
}

impl Cache {
    pub(super) fn look_in_l1(&self, read: &ReadRequest, now: Moment) -> Lookup {
        let Some(variants) = self.store.get(&read.keyed.key) else {
            return Lookup::Nothing;
        };
        if let Some(entry) = variants.iter().find(|entry| read.may_have(entry)) {
            return self.check_freshness(entry.clone(), read, now);
        }
        match variants.first() {
            Some(entry) => Lookup::OtherVariant(entry.vary.clone()),
            None => Lookup::Nothing,
        }
    }

    /// For an entry that may be another variant's.
    pub(super) fn classify(&self, entry: Arc<Entry>, read: &ReadRequest, now: Moment) -> Lookup {
        if read.may_have(&entry) {
            self.check_freshness(entry, read, now)
        } else {
            Lookup::OtherVariant(entry.vary.clone())
        }
    }

    fn check_freshness(&self, entry: Arc<Entry>, read: &ReadRequest, now: Moment) -> Lookup {
        let meta = &entry.meta();
        let age = entry.age(now);
        // `None` if the client's directives do not decide it.
        let client_accepts =
            read.directives.as_ref().and_then(|directives| directives.accepts(meta, age));
        let may_refresh_later = !meta.stale_while_revalidate.is_zero()
            && age < meta.lifetime + meta.stale_while_revalidate;
        match (self.validity(&entry, read), client_accepts) {
            (Validity::Purged, _) => Lookup::Purged(entry),
            (Validity::Unproven, _) if read.bypasses_when_degraded() => Lookup::Purged(entry),
            (Validity::Unproven, _) if !self.fleet.purges.serves_unproven(now) => {
                Lookup::Expired(entry)
            }
            (Validity::Expired, _) if self.fleet.purges.is_expired_by_write(&entry.purge_meta) => {
                Lookup::Expired(entry)
            }
            (_, Some(false)) => Lookup::Expired(entry),
            (Validity::Unproven, accepts) if age < meta.lifetime || accepts.is_some() => {
                Lookup::NeedsRefresh(entry)
            }
            (Validity::Valid, _) if age < meta.lifetime => {
                let is_due =
                    read.refresh_ahead > 0.0 && entry.refresh_time(read.refresh_ahead) <= now;
                let is_doubtful = read.lacks_read_lease && entry.received() + TRUSTED_FOR <= now;
                if is_due || is_doubtful {
                    Lookup::NeedsRefresh(entry)
                } else {
                    Lookup::Fresh(entry)
                }
            }
            _ if may_refresh_later => Lookup::NeedsRefresh(entry),
            (_, Some(true)) => Lookup::Fresh(entry),
            _ => Lookup::Expired(entry),
        }
    }

    /// Ignores the client's directives.
    pub(super) fn is_fresh(&self, entry: &Entry, read: &ReadRequest) -> bool {
        Moment::now() < entry.expires() && self.validity(entry, read) == Validity::Valid
    }

    pub(super) fn validity(&self, entry: &Entry, read: &ReadRequest) -> Validity {
        self.validity_at(entry, read, read.arrived)
    }

    pub(super) fn validity_at(
        &self,
        entry: &Entry,
        read: &ReadRequest,
        sequence: Sequence,
    ) -> Validity {
        self.fleet.purges.validity(&entry.purge_meta, sequence, read.route.purge_rules)
    }

    /// Checks against every purge so far, including those that came while the request waited.
    pub(super) fn may_serve_on_error(&self, entry: &Entry, read: &ReadRequest) -> bool {
        let window = entry.meta().stale_if_error;
        let in_window = !window.is_zero() && Moment::now() < entry.expires() + window;
        if !in_window || !read.may_have(entry) {
            return false;
        }
        match self.validity_at(entry, read, self.fleet.purges.now()) {
            Validity::Valid | Validity::Expired => true,
            Validity::Unproven => !read.bypasses_when_degraded(),
            Validity::Purged => false,
        }
    }
}
