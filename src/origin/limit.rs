//! `max_concurrent`: so many requests at the origin, and a short, bounded queue before them.

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::OriginError;
use crate::metrics::GaugeGuard;

const MAX_WAIT: Duration = Duration::from_secs(2);
const QUEUED_PER_SLOT: usize = 4;
const MIN_QUEUE: usize = 64;

pub type Permit = OwnedSemaphorePermit;

pub struct ConcurrencyLimit {
    slots: Arc<Semaphore>,
    queue: Semaphore,
    queued: Gauge,
}

impl ConcurrencyLimit {
    pub fn new(max_concurrent: u32, queued: Gauge) -> Self {
        let slots = (max_concurrent as usize).min(Semaphore::MAX_PERMITS / QUEUED_PER_SLOT);
        let queue = Semaphore::new((slots * QUEUED_PER_SLOT).max(MIN_QUEUE));
        Self { slots: Semaphore::new(slots).into(), queue, queued }
    }

    pub async fn enter(&self) -> Result<Permit, OriginError> {
        if let Ok(permit) = self.slots.clone().try_acquire_owned() {
            return Ok(permit);
        }
        let _place = self.queue.try_acquire().map_err(|_| OriginError::Busy)?;
        let _counted = GaugeGuard::within(&self.queued);
        let permit = timeout(MAX_WAIT, self.slots.clone().acquire_owned()).await;
        permit.ok().and_then(Result::ok).ok_or(OriginError::Busy)
    }
}
