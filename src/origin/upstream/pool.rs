//! Picks the member that gets a request.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use smallvec::SmallVec;

use super::Member;
use super::breaker::Admission;
use crate::clock::{Moment, whole_seconds};
use crate::origin::OriginError;
use crate::route::Request;

pub struct Pool {
    pub members: Vec<Arc<Member>>,
    /// The round-robin counter.
    next_offset: AtomicUsize,
}

pub struct Selection<'a> {
    pub member: &'a Member,
    pub admission: Admission,
}

impl Pool {
    pub fn new(members: Vec<Arc<Member>>) -> Self {
        Self { members, next_offset: AtomicUsize::new(0) }
    }

    /// A request that cannot be retried avoids a member that has just failed, if there is another.
    pub fn pick(
        &self,
        request: &Request,
        may_retry: bool,
        now: Moment,
    ) -> Result<Selection<'_>, OriginError> {
        let offset = self.next_offset.fetch_add(1, Ordering::Relaxed);
        let is_safe = |member: &Member| {
            member.is_healthy() && (may_retry || !member.breaker.lock().is_in_doubt(now))
        };
        self.round_robin(request, offset, now, is_safe)
            .or_else(|| self.round_robin(request, offset, now, Member::is_healthy))
            // If every health check fails, the checks themselves may be broken.
            .or_else(|| self.round_robin(request, offset, now, |_| true))
            .ok_or_else(|| self.refusal(request, now))
    }

    pub fn pick_other(
        &self,
        request: &Request,
        failed: &Member,
        now: Moment,
    ) -> Option<Selection<'_>> {
        let is_other = |member: &Member| !std::ptr::eq(member, failed) && member.is_healthy();
        let is_safe = |member: &Member| is_other(member) && !member.breaker.lock().is_in_doubt(now);
        let offset = fastrand::usize(..);
        self.round_robin(request, offset, now, is_safe)
            .or_else(|| self.round_robin(request, offset, now, is_other))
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

    /// Rotates among the suitable members only, so that they evenly share the load of one that is out.
    fn round_robin(
        &self,
        request: &Request,
        offset: usize,
        now: Moment,
        suits: impl Fn(&Member) -> bool,
    ) -> Option<Selection<'_>> {
        let is_ready = |member: &&Arc<Member>| {
            suits(member) && member.breaker.lock().wait(request, now).is_zero()
        };
        let ready: SmallVec<[_; 8]> = self.members.iter().filter(is_ready).collect();
        if ready.is_empty() {
            return None;
        }
        let (earlier, later) = ready.split_at(offset % ready.len());
        for member in later.iter().chain(earlier) {
            if let Some(admission) = member.breaker.lock().admit(request, now) {
                return Some(Selection { member, admission });
            }
        }
        None
    }
}
