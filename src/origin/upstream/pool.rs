//! Picks the member that gets a request.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Member;
use super::breaker::Admission;
use crate::clock::{Moment, whole_seconds};
use crate::origin::OriginError;
use crate::route::Request;

pub struct Pool {
    pub members: Vec<Arc<Member>>,
    turn: AtomicUsize,
}

pub struct Selection<'a> {
    pub member: &'a Member,
    pub admission: Admission,
}

impl Pool {
    pub fn new(members: Vec<Arc<Member>>) -> Self {
        Self { members, turn: AtomicUsize::new(0) }
    }

    /// A request that cannot be sent twice keeps away from a member in doubt, if there is another.
    pub fn pick(
        &self,
        request: &Request,
        may_retry: bool,
        now: Moment,
    ) -> Result<Selection<'_>, OriginError> {
        let turn = self.turn.fetch_add(1, Ordering::Relaxed);
        let safest = || {
            self.first(request, turn, now, |member| {
                member.is_healthy() && (may_retry || !member.breaker.lock().is_in_doubt(now))
            })
        };
        // Should every health check fail, the checks may be what is broken.
        let picked = safest()
            .or_else(|| self.first(request, turn, now, Member::is_healthy))
            .or_else(|| self.first(request, turn, now, |_| true));
        picked.ok_or_else(|| self.refusal(request, now))
    }

    pub fn pick_other(
        &self,
        request: &Request,
        failed: &Member,
        now: Moment,
    ) -> Option<Selection<'_>> {
        let is_other = |member: &Member| !std::ptr::eq(member, failed) && member.is_healthy();
        let turn = fastrand::usize(..);
        self.first(request, turn, now, |member| {
            is_other(member) && !member.breaker.lock().is_in_doubt(now)
        })
        .or_else(|| self.first(request, turn, now, is_other))
    }

    /// Refuses at once what `pick` would refuse, without using up a probe.
    pub fn check(&self, request: &Request, now: Moment) -> Result<(), OriginError> {
        match self.refusal(request, now) {
            OriginError::BreakerOpen { retry_after: 0 } => Ok(()),
            refusal => Err(refusal),
        }
    }

    fn refusal(&self, request: &Request, now: Moment) -> OriginError {
        let wait = self.members.iter().map(|member| member.breaker.lock().wait(request, now)).min();
        OriginError::BreakerOpen { retry_after: whole_seconds(wait.unwrap_or_default()) }
    }

    /// Takes turns among the suitable ones, so that they share the load of one that is out.
    fn first(
        &self,
        request: &Request,
        turn: usize,
        now: Moment,
        suits: impl Fn(&Member) -> bool,
    ) -> Option<Selection<'_>> {
        let is_ready = |member: &&Arc<Member>| {
            suits(member) && member.breaker.lock().wait(request, now).is_zero()
        };
        let ready: smallvec::SmallVec<[_; 8]> = self.members.iter().filter(is_ready).collect();
        let (earlier, later) = ready.split_at(turn.checked_rem(ready.len())?);
        later.iter().chain(earlier).find_map(|member| {
            Some(Selection { member, admission: member.breaker.lock().admit(request, now)? })
        })
    }
}
