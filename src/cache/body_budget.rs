//! Memory for large bodies outside L1: those on their way to it, and those that have left it and
//! are still being sent to slow readers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

/// Memory is reserved in these, and each body has the first for nothing.
const UNIT: u64 = 64 << 10;
const MIN_BUDGET: u64 = 16 << 20;
/// moka frees what it has evicted a little later, which must not look like slow readers.
const MIN_LINGERING: u64 = 64 << 20;
const MAX_WAIT: Duration = Duration::from_secs(2);

/// Limits the bytes in large bodies that L1 does not count.
pub struct BodyBudget {
    free: Arc<Semaphore>,
    units: u32,
    reserved: Gauge,
    /// Bytes in complete large bodies, in L1 or not.
    kept: AtomicU64,
    most_kept: u64,
}

struct CountedBytes(Bytes, Arc<BodyBudget>);

/// One body's part of the budget.
pub struct Reservation {
    budget: Arc<BodyBudget>,
    held: Option<OwnedSemaphorePermit>,
}

impl BodyBudget {
    pub fn beside(l1_size: u64, reserved: Gauge) -> Arc<Self> {
        let units = u32::try_from((l1_size / 4).max(MIN_BUDGET) / UNIT).unwrap_or(u32::MAX >> 4);
        let most_kept = l1_size.saturating_add((l1_size / 4).max(MIN_LINGERING));
        Arc::new(Self {
            free: Semaphore::new(units as usize).into(),
            units,
            reserved,
            kept: 0.into(),
            most_kept,
        })
    }

    pub fn may_keep(&self, length: usize) -> bool {
        length as u64 <= UNIT || self.kept.load(Ordering::Relaxed) <= self.most_kept
    }

    /// Counts a large body until the last slice of it is dropped.
    pub fn keep(self: &Arc<Self>, body: Bytes) -> Bytes {
        if body.len() as u64 <= UNIT {
            return body;
        }
        self.kept.fetch_add(body.len() as u64, Ordering::Relaxed);
        Bytes::from_owner(CountedBytes(body, self.clone()))
    }

    pub fn reservation(self: &Arc<Self>) -> Reservation {
        Reservation { budget: self.clone(), held: None }
    }
}

impl Reservation {
    /// What the body may grow to.
    pub fn size(&self) -> u64 {
        match self.units() {
            // So a body that is larger than the whole budget still fits, alone.
            units if units == self.budget.units => u64::MAX,
            units => (u64::from(units) + 1) * UNIT,
        }
    }

    /// Meanwhile the body is not read, and the origin waits. `false` if no room came in time.
    pub async fn grow_to(&mut self, bytes: u64) -> bool {
        let wanted = u32::try_from(bytes.saturating_sub(1) / UNIT).unwrap_or(u32::MAX);
        let more = wanted.min(self.budget.units).saturating_sub(self.units());
        if more > 0 {
            if !self.budget.may_keep(usize::MAX) {
                return false;
            }
            let granted = timeout(MAX_WAIT, self.budget.free.clone().acquire_many_owned(more));
            let Ok(Ok(granted)) = granted.await else { return false };
            self.budget.reserved.inc_by(bytes_in(more));
            match &mut self.held {
                Some(held) => held.merge(granted),
                None => self.held = Some(granted),
            }
        }
        true
    }

    fn units(&self) -> u32 {
        self.held.as_ref().map_or(0, |held| held.num_permits() as u32)
    }
}

impl AsRef<[u8]> for CountedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for CountedBytes {
    fn drop(&mut self) {
        self.1.kept.fetch_sub(self.0.len() as u64, Ordering::Relaxed);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.reserved.dec_by(bytes_in(self.units()));
    }
}

fn bytes_in(units: u32) -> i64 {
    i64::from(units) * UNIT.cast_signed()
}
