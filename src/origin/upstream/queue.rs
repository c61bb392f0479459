//! The wait for a turn at an upstream, under `max_concurrent` and the fleet's limits.

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;

use crate::clock::{Moment, whole_seconds};
use crate::config::file;
use crate::metrics::GaugeGuard;
use crate::origin::{Lane, OriginError, Turn};
use crate::redis::FleetLimit;

/// In each lane.
const MAX_QUEUED: usize = 10_000;

pub struct Queue {
    slots: Arc<Semaphore>,
    fleet: Option<Arc<FleetLimit>>,
    /// Each lane's free places, and the right to be its first. tokio hands both out in order.
    lanes: [(Semaphore, Mutex<()>); 2],
    time_limit: Duration,
    queued: Gauge,
}

impl Queue {
    pub fn new(settings: &file::Upstream, fleet: Option<Arc<FleetLimit>>, queued: Gauge) -> Self {
        let slots = (settings.max_concurrent as usize).min(Semaphore::MAX_PERMITS);
        Self {
            slots: Semaphore::new(slots).into(),
            fleet,
            lanes: [(); 2].map(|()| (Semaphore::new(MAX_QUEUED), Mutex::new(()))),
            time_limit: settings.queue_timeout.0,
            queued,
        }
    }

    /// Without a lane, the request does not wait. Its time counts from `since`.
    /// `check` is asked before each charge to the quota, and may refuse the request.
    pub async fn enter(
        &self,
        lane: Option<Lane>,
        since: Moment,
        check: impl Fn() -> Result<(), OriginError>,
    ) -> Result<Turn, OriginError> {
        check()?;
        let turn = match (self.at_once().await, lane) {
            (None, Some(lane)) => {
                Box::pin(self.wait(lane, since + self.time_limit, || check().is_ok())).await
            }
            (turn, _) => turn,
        };
        if turn.is_none() {
            check()?;
        }
        turn.ok_or_else(|| {
            match self.fleet.as_ref().map(|fleet| whole_seconds(fleet.exhausted_for())) {
                Some(retry_after @ 1..) => OriginError::OverQuota { retry_after },
                _ => OriginError::Busy,
            }
        })
    }

    /// A second attempt keeps its slot, but is another call to the quota.
    pub async fn may_retry(&self) -> bool {
        let Some(fleet) = &self.fleet else { return true };
        Box::pin(fleet.may_retry()).await
    }

    async fn at_once(&self) -> Option<Turn> {
        if self.lanes.iter().any(|(places, _)| places.available_permits() < MAX_QUEUED) {
            return None;
        }
        let slot = self.slots.clone().try_acquire_owned().ok()?;
        let fleet = match &self.fleet {
            Some(fleet) => Some(Box::pin(fleet.try_turn()).await?),
            None => None,
        };
        Some(Turn::new(slot, fleet))
    }

    async fn wait(
        &self,
        lane: Lane,
        deadline: Moment,
        is_wanted: impl Fn() -> bool,
    ) -> Option<Turn> {
        let (places, first) = &self.lanes[lane as usize];
        let (_place, _counted) = (places.try_acquire().ok()?, GaugeGuard::within(&self.queued));
        let in_turn = async {
            let _first = first.lock().await;
            let slot = self.slots.clone().acquire_owned().await.ok().filter(|_| is_wanted())?;
            let fleet = match &self.fleet {
                Some(fleet) => Some(fleet.turn_before(deadline).await?),
                None => None,
            };
            Some(Turn::new(slot, fleet))
        };
        timeout(deadline.since(Moment::now()), in_turn).await.ok()?
    }
}
