//! An upstream's `quota` and `fleet_max_concurrent`, which all instances share.
//!
//! Redis keeps the counts, and a line of the instances that wait. Each instance also counts its own
//! use, so that without Redis it can keep to its share.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use crate::clock::{Moment, SharedMoment, millis};
use crate::config::file;
use crate::redis::call_window::CallWindow;
use crate::redis::link::{LinkError, RedisLane};
use crate::redis::{Fleet, RedisBackend, scripts};

/// Polling covers a lost wake-up, and keeps this instance's place in the line.
const POLL: Duration = Duration::from_millis(50);

pub struct FleetLimit {
    fleet: Fleet,
    keys: Option<[String; 3]>,
    max_slots: Option<u32>,
    own: Mutex<OwnUse>,
    /// The quota has no room before this time, according to the last answer.
    exhausted_until: SharedMoment,
    /// Set when the renewal of a slot has found instances waiting for one.
    contended_until: SharedMoment,
    /// This instance has one place in the line, which its requests take in turn.
    place: tokio::sync::Mutex<()>,
    id: String,
    woken: Arc<Notify>,
}

struct OwnUse {
    slots: u32,
    calls: Option<CallWindow>,
    /// Calls that were made while Redis was away.
    unreported: u32,
}

/// The right to one call. Dropping it frees its slot, even while Redis's answer is outstanding.
pub struct FleetTurn {
    limit: Arc<FleetLimit>,
    /// `None` where it needs no slot, or is known to have none.
    token: Option<String>,
    watchdog: Option<AbortOnDropHandle<()>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Need {
    /// A retry, which has its slot already.
    Call,
    CallAndSlot,
    /// The same, and a place in the line if there is no room.
    PlaceInLine,
}

impl Fleet {
    pub fn limit(&self, upstream: &str, settings: &file::Upstream) -> Option<Arc<FleetLimit>> {
        let calls = settings.quota.map(CallWindow::new);
        let max_slots = settings.fleet_max_concurrent;
        if calls.is_none() && max_slots.is_none() {
            return None;
        }
        let id = Uuid::new_v4().to_string();
        let woken = Arc::new(Notify::new());
        if let Some(backend) = &self.backend {
            backend.wakeups.lock().insert(id.clone(), woken.clone());
        }
        Some(Arc::new(FleetLimit {
            fleet: self.clone(),
            keys: self.backend.as_ref().map(|backend| backend.names.limits(upstream)),
            max_slots,
            own: OwnUse { slots: 0, calls, unreported: 0 }.into(),
            exhausted_until: SharedMoment::default(),
            contended_until: SharedMoment::default(),
            place: Default::default(),
            id,
            woken,
        }))
    }
}

impl FleetLimit {
    /// How long the quota is known to have no room.
    pub fn exhausted_for(&self) -> Duration {
        self.exhausted_until.get().since(Moment::now())
    }

    pub fn is_contended(&self) -> bool {
        Moment::now() < self.contended_until.get()
    }

    pub async fn try_turn(self: &Arc<Self>) -> Option<FleetTurn> {
        self.take(Need::CallAndSlot).await
    }

    pub async fn may_retry(self: &Arc<Self>) -> bool {
        self.take(Need::Call).await.is_some()
    }

    /// `None` as soon as it is certain that no turn comes before the deadline.
    pub async fn turn_before(self: &Arc<Self>, deadline: Moment) -> Option<FleetTurn> {
        let _place = self.place.lock().await;
        loop {
            let turn = self.take(Need::PlaceInLine).await;
            if turn.is_some() || deadline <= self.exhausted_until.get() {
                return turn;
            }
            let exhausted_for = self.exhausted_for();
            let pause = if exhausted_for.is_zero() { POLL } else { exhausted_for.min(POLL) };
            timeout(pause, self.woken.notified()).await.ok();
        }
    }

    async fn take(self: &Arc<Self>, need: Need) -> Option<FleetTurn> {
        let max_slots = if need == Need::Call { None } else { self.max_slots };
        let token = max_slots.map(|_| Uuid::new_v4().to_string());
        let mut turn = FleetTurn { limit: self.clone(), token, watchdog: None };
        let answer = self.ask_redis(&turn, max_slots, need).await;

        let mut own = self.own.lock();
        let now = Moment::now();
        let (is_granted, wait) =
            answer.unwrap_or_else(|_| self.decide_alone(&mut own, max_slots, now));
        self.exhausted_until.set(now + wait);
        if !is_granted {
            turn.token = None;
            return None;
        }
        if let Some(calls) = &mut own.calls {
            calls.add(now);
        }
        if answer.is_err() {
            own.unreported = own.unreported.saturating_add(1);
        }
        if let Some(token) = turn.token.clone() {
            own.slots += 1;
            turn.watchdog = Some(AbortOnDropHandle::new(tokio::spawn(self.clone().renew(token))));
        }
        Some(turn)
    }

    async fn ask_redis(
        &self,
        turn: &FleetTurn,
        max_slots: Option<u32>,
        need: Need,
    ) -> Result<(bool, Duration), LinkError> {
        let (backend, keys) = self.redis().ok_or(LinkError::Unavailable)?;
        let (quota, unreported) = {
            let OwnUse { calls, unreported, .. } = &mut *self.own.lock();
            let counted = calls.as_mut().map_or(0, |calls| calls.count(Moment::now()));
            (calls.as_ref().map(CallWindow::terms), std::mem::take(unreported).min(counted))
        };
        let place = if need == Need::PlaceInLine { &self.id } else { "" };
        let answer = backend.link.run(RedisLane::Control, &scripts::TURN, keys, |call| {
            call.arg("take").arg(turn.token.as_deref().unwrap_or_default());
            call.arg(millis(backend.lock_ttl)).arg(max_slots.unwrap_or(0));
            call.arg(&quota.unwrap_or_default()).arg(unreported);
            call.arg(place).arg(&backend.names.own_channel)
        });
        match answer.await {
            Ok((is_granted, wait)) => Ok((is_granted, Duration::from_millis(wait))),
            Err(error) => {
                self.own.lock().unreported += unreported;
                Err(error)
            }
        }
    }

    /// Without Redis, each known instance takes an equal share of the limits, and at least one call.
    fn decide_alone(
        &self,
        own: &mut OwnUse,
        max_slots: Option<u32>,
        now: Moment,
    ) -> (bool, Duration) {
        let instances = u32::try_from(self.fleet.instances()).unwrap_or(u32::MAX);
        let share = |whole: u32| (whole / instances).max(1);
        let wait = own.calls.as_mut().map(|calls| calls.wait(share, now)).unwrap_or_default();
        let has_slot = max_slots.is_none_or(|most| own.slots < share(most));
        (wait.is_zero() && has_slot, wait)
    }

    /// Without this the slot lapses, as that of a dead instance does.
    async fn renew(self: Arc<Self>, token: String) {
        while let Some((backend, _)) = self.redis() {
            sleep(backend.lock_ttl / 3).await;
            if self.update_slot("renew", &token).await {
                self.contended_until.set(Moment::now() + backend.lock_ttl / 3);
            }
        }
    }

    /// True if a renewal has found instances waiting.
    async fn update_slot(&self, action: &str, token: &str) -> bool {
        let Some((backend, keys)) = self.redis() else { return false };
        let updated = backend.link.run(RedisLane::Control, &scripts::TURN, keys, |call| {
            call.arg(action).arg(token).arg(millis(backend.lock_ttl))
        });
        updated.await.unwrap_or(false)
    }

    fn redis(&self) -> Option<(&RedisBackend, &[String; 3])> {
        self.fleet.backend.as_deref().zip(self.keys.as_ref())
    }
}

impl Drop for FleetLimit {
    fn drop(&mut self) {
        if let Some((backend, _)) = self.redis() {
            backend.wakeups.lock().remove(&self.id);
        }
    }
}

impl Drop for FleetTurn {
    fn drop(&mut self) {
        let Some(token) = self.token.take() else { return };
        let limit = self.limit.clone();
        if self.watchdog.take().is_some() {
            limit.own.lock().slots -= 1;
        }
        let release = async move {
            limit.update_slot("release", &token).await;
            limit.woken.notify_one();
        };
        if let Some((backend, _)) = self.limit.redis()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            backend.releases.spawn_on(release, &runtime);
        } else {
            self.limit.woken.notify_one();
        }
    }
}
