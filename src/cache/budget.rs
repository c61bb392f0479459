//! Memory for bodies on their way to the store, so that many large misses at once cannot exhaust it.

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

/// Room is counted in these, and each body has the first for nothing.
const UNIT: u64 = 64 << 10;
const MIN_BUDGET: u64 = 16 << 20;
const MAX_WAIT: Duration = Duration::from_secs(2);

pub struct Budget {
    free: Arc<Semaphore>,
    units: u32,
    reserved: Gauge,
}

/// One body's part of the budget.
pub struct Room {
    budget: Arc<Budget>,
    held: Option<OwnedSemaphorePermit>,
}

impl Budget {
    pub fn beside(l1_size: u64, reserved: Gauge) -> Arc<Self> {
        let units = u32::try_from((l1_size / 4).max(MIN_BUDGET) / UNIT).unwrap_or(u32::MAX >> 4);
        Arc::new(Self { free: Semaphore::new(units as usize).into(), units, reserved })
    }

    pub fn room(self: &Arc<Self>) -> Room {
        Room { budget: self.clone(), held: None }
    }
}

impl Room {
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

impl Drop for Room {
    fn drop(&mut self) {
        self.budget.reserved.dec_by(bytes_in(self.units()));
    }
}

fn bytes_in(units: u32) -> i64 {
    i64::from(units) * UNIT.cast_signed()
}
