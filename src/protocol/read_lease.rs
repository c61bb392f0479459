//! The right to answer from the cache without saying `degraded`, and what it proves across epochs.

use std::time::Duration;

use crate::clock::Moment;
use crate::purge::Sequence;

/// The holder gives up this share of its lease, in case its clock is slower than a writer's.
const DRIFT_PERCENT: u32 = 5;

#[derive(Default)]
pub struct ReadLease {
    /// Until this time, no purge is confirmed without this instance, even if the lease is suspended.
    expires: Option<Moment>,
    is_suspended: bool,
    /// Where a new epoch began, until the first lease in it.
    epoch_start: Option<Sequence>,
}

/// What the first lease in a new epoch means for the entries from before it.
#[derive(Clone, Copy)]
pub enum EarlierEntries {
    /// The last lease was still running, so no confirmed purge was missed.
    Proven,
    Unproven {
        before: Sequence,
    },
}

impl ReadLease {
    pub fn until(&self) -> Option<Moment> {
        self.expires.filter(|_| !self.is_suspended)
    }

    pub fn suspend(&mut self) {
        self.is_suspended = true;
    }

    pub fn begin_epoch(&mut self, start: Sequence) {
        self.suspend();
        // Two new epochs without a lease between them. The first may have been on a replaced primary,
        // whose L2 gave us old entries, so the old lease proves nothing.
        if self.epoch_start.replace(start).is_some() {
            self.expires = None;
        }
    }

    /// The instance had applied the whole log of the true primary as of `verified`.
    /// Returns a value only for the first lease in a new epoch.
    pub fn renew(
        &mut self,
        verified: Moment,
        length: Duration,
        now: Moment,
    ) -> Option<EarlierEntries> {
        let was_running = self.expires.is_some_and(|expires| now < expires);
        self.expires = Some(verified + length * (100 - DRIFT_PERCENT) / 100);
        self.is_suspended = false;
        let before = self.epoch_start.take()?;
        Some(if was_running { EarlierEntries::Proven } else { EarlierEntries::Unproven { before } })
    }
}
