//! A flight's task. It is spawned, so no client's disconnect or slow reading touches it.

use std::sync::Arc;

use http::HeaderMap;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::failure::Failure;
use super::flight::{Leader, Outcome, Source};
use super::{Cache, CacheError, CacheResponse, Lookup, ReadRequest};
use crate::clock::Moment;
use crate::entry::Entry;
use crate::metrics::GaugeGuard;
use crate::origin::OriginError;
use crate::policy::{ForwardReason, Forwarded, Reason};
use crate::purge::Validity;
use crate::redis::{Claim, FetchLock, VariantKey};

/// A wait covers the holder's fill and that of one who takes over, each to its deadline.
const FILLS_TO_WAIT: u32 = 2;

pub struct Flight {
    pub cache: Arc<Cache>,
    /// The request that started it.
    pub read: Arc<ReadRequest>,
    pub variant_key: VariantKey,
    pub why: ForwardReason,
    pub leader: Leader,
    /// Takes a response that only that request may see. A refresh has no one waiting.
    pub own: Option<oneshot::Sender<CacheResponse>>,
    /// Fields of the response that are not stored, and go to that request alone.
    pub withheld: HeaderMap,
    /// Entries that a fetch would replace, from L1 and from L2. The newest is last.
    pub retained: Vec<Arc<Entry>>,
}

impl Flight {
    pub fn start(
        cache: &Arc<Cache>,
        read: Arc<ReadRequest>,
        variant_key: VariantKey,
        why: ForwardReason,
        leader: Leader,
        own: Option<oneshot::Sender<CacheResponse>>,
    ) {
        let (withheld, retained) = Default::default();
        let flight =
            Self { cache: cache.clone(), read, variant_key, why, leader, own, withheld, retained };
        cache.tasks.spawn(cache.abandon.clone().run_until_cancelled_owned(Box::pin(flight.run())));
    }

    async fn run(mut self) {
        let _counted = GaugeGuard::within(&self.cache.metrics.flights);
        let time_limit =
            self.read.route.upstream.timeout * FILLS_TO_WAIT + self.cache.fleet.takeover_time();
        match timeout(time_limit, self.look()).await {
            Ok(Ok(_)) if self.read.only_if_cached() && self.own.is_some() => {
                self.leader.land(Outcome::Failed(Failure::CacheError(CacheError::NotCached), None));
            }
            Ok(Ok(mut lease)) => {
                match self.own.as_ref().map_or(Ok(()), |_| self.read.charge_miss()) {
                    Ok(()) => Box::pin(self.fill(lease)).await,
                    Err(limited) => {
                        lease.release().await;
                        self.give_to_leader(CacheResponse::new(
                            Err(limited),
                            Forwarded::because(self.why),
                        ));
                        // Another waiter may be within its own limit.
                        self.leader.land(Outcome::Regroup(self.variant_key.vary.clone()));
                    }
                }
            }
            Ok(Err(outcome)) => self.leader.land(outcome),
            Err(_) => self
                .leader
                .land(Outcome::Failed(OriginError::Timeout.into(), self.stale_for_errors())),
        }
    }

    /// Ends with the right to fetch, or with an outcome that needed no fetch of ours.
    async fn look(&mut self) -> Result<FetchLock, Outcome> {
        // The flight before this one may have landed since the request looked.
        let found = self.cache.find(&self.read, Moment::now());
        self.weigh(found, "l1")?;
        if self.leader.is_solo() && !self.read.only_if_cached() {
            return Ok(self.cache.fleet.pass(&self.variant_key));
        }
        let mut claimant = self
            .cache
            .fleet
            .claimant(&self.variant_key, self.retained.first().map(|entry| entry.id));
        loop {
            match claimant.claim().await {
                Claim::FetchLock(lease) => return Ok(lease),
                Claim::Entry(entry) if !self.cache.budget.may_keep(entry.content.bytes.len()) => {
                    return Err(Outcome::Unshareable {
                        reason: Reason::MemoryBusy,
                        credentials: false,
                    });
                }
                Claim::Entry(entry) => {
                    let entry = self.adopt(*entry).await;
                    self.consider(entry, claimant.has_waited())?;
                }
                Claim::Failed(failure) => {
                    let failure = match Failure::decode(&failure) {
                        Failure::Page(page) => {
                            Failure::Page(self.adopt(Arc::unwrap_or_clone(page)).await)
                        }
                        error => error,
                    };
                    return Err(Outcome::Failed(failure, self.stale_for_errors()));
                }
                Claim::Pass(_) if self.read.only_if_cached() => return Ok(FetchLock::in_process()),
                Claim::Pass(reason) => {
                    let is_replaced = match reason {
                        Reason::Expired => {
                            self.retained.iter().all(|entry| entry.meta.is_reusable())
                        }
                        Reason::TooSlow => false,
                        _ => true,
                    };
                    if is_replaced {
                        self.drop_retained();
                    }
                    return Err(self.unshareable(reason));
                }
            }
        }
    }

    async fn adopt(&self, mut entry: Entry) -> Arc<Entry> {
        self.cache.fleet.adopt(&mut entry).await;
        entry.url = self.read.request.target.shown().into();
        if let Some(content) = Arc::get_mut(&mut entry.content) {
            content.bytes = self.cache.budget.keep(std::mem::take(&mut content.bytes));
        }
        Arc::new(entry)
    }

    /// `Ok` means that the entry from L2 does not settle the flight.
    fn consider(&mut self, entry: Arc<Entry>, waited: bool) -> Result<(), Outcome> {
        self.cache.store.insert(self.variant_key.keyed.key, &entry);
        if self.read.may_have(&entry) {
            // What was fetched while we waited is ours even if its body outlasted its lifetime.
            if waited && self.cache.validity(&entry, &self.read) == Validity::Valid {
                return Err(Outcome::Entry(entry, Source::Peer));
            }
            self.weigh(self.cache.judge(entry.clone(), &self.read, Moment::now()), "l2")?;
        }
        if entry.vary != self.variant_key.vary {
            return Err(Outcome::Regroup(entry.vary.clone()));
        }
        Ok(())
    }

    /// An entry that is due for a refresh will do for a request, but not for that refresh.
    fn weigh(&mut self, found: Lookup, tier: &'static str) -> Result<(), Outcome> {
        match found {
            Lookup::Fresh(entry) => return Err(Outcome::Entry(entry, Source::Stored(tier))),
            Lookup::NeedsRefresh(entry) if self.own.is_some() => {
                return Err(Outcome::Entry(entry, Source::Stored(tier)));
            }
            Lookup::NeedsRefresh(entry) | Lookup::Expired(entry) | Lookup::Purged(entry) => {
                self.retained.push(entry);
                self.retained.sort_by_key(|entry| entry.received());
            }
            Lookup::Others(_) | Lookup::Nothing => {}
        }
        Ok(())
    }
}
