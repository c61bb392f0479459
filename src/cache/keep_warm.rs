//! Keeps one URL fresh, with or without traffic. Every instance does so, and the fetch lock makes it one fetch.

use std::sync::Arc;
use std::time::Duration;

use backon::BackoffBuilder;
use tokio::time::sleep;
use tracing::{info, warn};

use super::failure::FetchFailure;
use super::outcome::Outcome;
use super::waiter::{Delivery, Waiter};
use super::{Cache, CacheError, ReadRequest};
use crate::clock::{BACKOFF, Moment};
use crate::entry::Entry;
use crate::policy::Vary;
use crate::purge::Validity;

/// How soon a purge is noticed, and so the least time between two fetches that purges cause.
const TICK: Duration = Duration::from_millis(250);

/// A refresh starts twice its own duration before the expiry, within these shares of the lifetime.
const LEAST_AHEAD: f64 = 0.2;
const MOST_AHEAD: f64 = 0.75;

impl Cache {
    pub async fn keep_warm(self: Arc<Self>, mut read: ReadRequest) {
        let least_ahead = read.refresh_ahead.max(LEAST_AHEAD);
        read.refresh_ahead = least_ahead;
        let mut vary = Vary::default();
        let mut backoff = None;
        // The longest recent refresh. It decays by a tenth with each new one.
        let mut slowest = Duration::ZERO;
        loop {
            let began = Moment::now();
            let route = read.route.settings.name.clone();
            let path = read.request.target.path().to_owned();
            let permit = read.route.origin.background_permit().await;
            // Boxed, since each URL of a long list has a task, which mostly sleeps.
            let renewed = Box::pin(self.renew(&mut read, &mut vary)).await;
            drop(permit);
            match renewed {
                Ok(entry) => {
                    if backoff.take().is_some() {
                        info!(route, path, "keep_warm works again");
                    }
                    slowest = slowest.mul_f64(0.9).max(Moment::now().since(began));
                    let lifetime = entry.expires().since(entry.received());
                    let needed = (slowest * 2).div_duration_f64(lifetime);
                    read.refresh_ahead = needed.min(MOST_AHEAD).max(least_ahead);
                    self.until_refresh_time(entry, &read).await;
                }
                Err(cause) => {
                    if backoff.is_none() {
                        warn!(route, path, cause, "keep_warm cannot store this URL; backing off");
                    }
                    let pause = backoff.get_or_insert_with(|| BACKOFF.build()).next();
                    sleep(pause.unwrap_or_default()).await;
                }
            }
        }
    }

    /// An entry that is not yet expired, or the reason why there is none.
    async fn renew(
        self: &Arc<Self>,
        read: &mut ReadRequest,
        vary: &mut Vary,
    ) -> Result<Arc<Entry>, String> {
        read.arrived = self.fleet.purges.now();
        let mut waiter = Waiter::for_refresh(self, Arc::new(read.clone()), vary.clone());
        let delivery = waiter.next_delivery().await;
        *vary = waiter.vary;
        let Some(Delivery::Outcome { outcome, .. }) = delivery else {
            return Err("no variant suits it".into());
        };
        match outcome {
            Outcome::Entry(entry, _) => {
                *vary = entry.vary.clone();
                if Moment::now() < entry.expires() { Ok(entry) } else { Err("expired".into()) }
            }
            Outcome::Uncacheable { reason, .. } => Err(reason.name().into()),
            Outcome::Failed(FetchFailure::Error(CacheError::Origin(error)))
            | Outcome::NoTurn(error) => Err(error.to_string()),
            Outcome::Failed(_) | Outcome::Throttled { .. } | Outcome::Retry(_) => {
                Err("the origin answered with an error".into())
            }
        }
    }

    async fn until_refresh_time(&self, entry: Arc<Entry>, read: &ReadRequest) {
        // A short pause at least, however short the entry's lifetime is.
        let refresh_time = entry.refresh_time(read.refresh_ahead).max(Moment::now() + TICK / 5);
        let purges = &self.fleet.purges;
        let purge_meta = entry.purge_meta.clone();
        // Only L1 may hold the body, or a long list would not be bounded by `max_size`.
        drop(entry);
        loop {
            sleep(refresh_time.since(Moment::now()).min(TICK)).await;
            let validity = purges.validity(&purge_meta, purges.now(), read.route.purge_rules);
            if refresh_time <= Moment::now() || validity != Validity::Valid {
                return;
            }
            // Marks the entry as recently used, so that L1 evicts others first.
            self.store.get(&read.keyed.key);
        }
    }
}
