//! The rules that the promise rests on. The simulator switches each off in turn, to show that it
//! would notice the loss. Outside tests all are always on.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SafetyRule {
    /// A read lease counts from when its exchange was sent, not from the reply.
    LeaseFromSending,
    /// A writer waits for each member's acknowledgement, or for the end of its lease.
    WaitForMembers,
    /// After waiting a lease out, a writer checks that the primary is still the primary.
    CheckAfterWaiting,
    /// A new member list, and so a new epoch, confirms nothing for one lease.
    NewListWaits,
    /// An exchange counts only once the replicas have acknowledged it.
    Fence,
    /// A primary that restarts must be acknowledged by the replicas that it had before.
    RestartKeepsFence,
    /// Where a replica does not acknowledge, the Sentinels must name the primary.
    SentinelQuorum,
    /// What was stored before a new epoch is unproven, unless the read lease spans the change.
    UnprovenEntries,
    /// Purges that a new epoch may lack are appended again.
    AppendAgain,
    /// A record says by which purge rules it was made. The follower's caller adds that label.
    #[cfg(test)]
    RecordRules,
}

#[cfg(not(test))]
impl SafetyRule {
    pub fn is_on(self) -> bool {
        true
    }
}

#[cfg(test)]
thread_local! {
    static OFF: std::cell::Cell<Option<SafetyRule>> = const { std::cell::Cell::new(None) };
}

#[cfg(test)]
impl SafetyRule {
    pub fn is_on(self) -> bool {
        OFF.get() != Some(self)
    }

    /// For this thread. `None` switches all on again.
    pub fn switch_off(rule: Option<Self>) {
        OFF.set(rule);
    }
}
