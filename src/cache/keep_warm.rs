//! Keeps one URL fresh, with or without traffic. Every instance does so, and the lease makes it one fetch.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tracing::{info, warn};

use super::failure::Failure;
use super::flight::{Outcome, Progress};
use super::{Cache, CacheError, Lookup, ReadRequest};
use crate::clock::Moment;
use crate::entry::Entry;
use crate::policy::Vary;
use crate::purge::Validity;

/// How soon a purge is noticed, and so the least time between two fetches that purges cause.
const TICK: Duration = Duration::from_millis(250);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// A refresh starts twice its own duration before the expiry, within these shares of the lifetime.
const LEAST_AHEAD: f64 = 0.2;
const MOST_AHEAD: f64 = 0.75;

impl Cache {
    pub async fn keep_warm(self: Arc<Self>, mut read: ReadRequest) {
        let least_ahead = read.refresh_ahead.max(LEAST_AHEAD);
        read.refresh_ahead = least_ahead;
        let (mut vary, mut backoff, mut slowest) = (Vary::default(), None, Duration::ZERO);
        loop {
            let began = Moment::now();
            let (route, path) =
                (read.route.settings.name.clone(), read.request.target.path().to_owned());
            match self.renew(&mut read, &mut vary).await {
                Ok(entry) => {
                    if backoff.take().is_some() {
                        info!(route, path, "keep_warm works again");
                    }
                    slowest = slowest.mul_f64(0.9).max(Moment::now().since(began));
                    let needed =
                        (slowest * 2).div_duration_f64(entry.expires().since(entry.received()));
                    read.refresh_ahead = needed.min(MOST_AHEAD).max(least_ahead);
                    self.until_due(entry, &mut read).await;
                }
                Err(cause) => {
                    if backoff.is_none() {
                        warn!(route, path, cause, "keep_warm cannot store this URL; backing off");
                    }
                    let pause = backoff
                        .map_or(FIRST_BACKOFF, |last: Duration| (last * 2).min(LONGEST_BACKOFF));
                    sleep(*backoff.insert(pause)).await;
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
        let route = read.route.clone();
        let _turn = route.upstream.turn_to_warm().await;
        // The first flights may only tell what the key varies by.
        for _ in 0..3 {
            read.arrived = self.fleet.purges.now();
            let mut progress = self.refresh(Arc::new(read.clone()), vary.clone());
            let landed =
                progress.wait_for(|progress| matches!(progress, Progress::Landed(_))).await;
            let Ok(Progress::Landed(outcome)) = landed.as_deref() else { continue };
            match outcome {
                Outcome::Entry(entry, _) => {
                    *vary = entry.vary.clone();
                    if read.may_have(entry) {
                        let is_fresh = Moment::now() < entry.expires();
                        return is_fresh.then(|| entry.clone()).ok_or("expired".into());
                    }
                }
                Outcome::Regroup(known) => *vary = known.clone(),
                Outcome::Unshareable { reason, .. } => return Err(reason.name().into()),
                Outcome::Failed(Failure::CacheError(CacheError::OriginError(error)), _) => {
                    return Err(error.to_string());
                }
                Outcome::Failed(..) => return Err("the origin answered with an error".into()),
            }
        }
        Err("no variant suits it".into())
    }

    async fn until_due(&self, entry: Arc<Entry>, read: &mut ReadRequest) {
        // Not at once, whatever the origin has said.
        let due = entry.due(read.refresh_ahead).max(Moment::now() + TICK / 5);
        loop {
            sleep(due.since(Moment::now()).min(TICK)).await;
            read.arrived = self.fleet.purges.now();
            if due <= Moment::now() || self.validity(&entry, read) != Validity::Valid {
                return;
            }
            // Looking it up also keeps it popular with L1.
            if let Lookup::Nothing = self.find(read, Moment::now()) {
                self.store.insert(read.keyed.key, &entry);
            }
        }
    }
}
