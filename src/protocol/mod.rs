//! How instances agree on what has been purged. `docs/consistency.md` gives the promise, and
//! `rule.rs` the races that could break it.
//!
//! These are state machines with no I/O and no clock. A driver hands [`Follower`] the time and what
//! Redis has said, and sends what it asks for: `fleet` over real connections, `tests/sim` on
//! virtual time.
//!
//! Nothing is indexed or scanned. A purge appends labels to one log, a Redis stream. Every instance
//! keeps a *tombstone* for each label, which says when it was last purged. An entry records the log
//! position from before its fetch began, and is purged if one of its labels has a later tombstone.
//!
//! In an *exchange*, one script appends an instance's purges, acknowledges what it has applied, and
//! returns what it has not. One that reaches the end of the log renews the read lease. Losing the
//! primary ends the lease at once. An exchange counts only behind the *fence*: `WAIT` must show it
//! on every replica that has acknowledged within `member_ttl`.
//!
//! An instance makes an exchange whenever a purge is announced, and at every *heartbeat*: 500 ms, or a
//! sixth of `member_ttl` if that is less. A read lease lasts two heartbeats, less 5%.
//!
//! The log holds 100,000 labels, as a table of tombstones does, but it counts repeats. An instance that
//! starts, or has missed more than that, gets the older purges from a summary that another has left in
//! Redis. Without one, it drops what is older than the log.
//!
//! The log has an *epoch*. A new one begins when the log is missing, or when the primary was
//! restarted or promoted, because the log may then lack its end.

mod exchange;
mod fence;
mod follower;
mod membership;
mod pending;
mod read_lease;
mod record;
mod rule;
mod sentinels;
mod server_info;

use std::time::Duration;

pub use exchange::LogKeys;
pub use follower::{Follower, FollowerEvent, Health, Transmit};
pub use membership::{MemberDetails, member_id};
pub use pending::{Confirmation, Ticket};
#[cfg(test)]
pub use rule::SafetyRule;
pub use sentinels::{HostPort, SentinelAnswer, Sentinels};
pub use server_info::ServerInfo;

pub const LONGEST_HEARTBEAT: Duration = Duration::from_millis(500);

/// No instance has a longer read lease, whatever its settings.
const LONGEST_LEASE: Duration = LONGEST_HEARTBEAT.saturating_mul(2);

/// The configured intervals, and the times that follow from them.
#[derive(Clone, Copy)]
pub struct Timing {
    pub member_ttl: Duration,
    /// For one call to Redis.
    pub timeout: Duration,
}

impl Timing {
    /// How often the read lease is renewed and the Sentinels are asked.
    pub fn heartbeat(self) -> Duration {
        LONGEST_HEARTBEAT.min(self.member_ttl / 6)
    }

    pub fn lease(self) -> Duration {
        self.heartbeat() * 2
    }

    /// How often a new connection checks that a single address still leads to the same server.
    pub fn address_check(self) -> Duration {
        self.member_ttl / 3
    }

    /// How long entries from before a new epoch are served while they are refreshed. It is shorter
    /// if the server lost its data, since a promoted replica nearly always has every purge.
    fn unproven_window(self, lost_data: bool) -> Duration {
        if lost_data { self.member_ttl / 3 } else { self.member_ttl }
    }

    /// How long `WAIT` may block.
    fn replica_timeout(self) -> Duration {
        self.timeout.min(self.heartbeat())
    }

    /// The deadline for one exchange.
    ///
    /// An idle Redis notices that `WAIT` has timed out only at its next tick, ten times a second.
    pub fn exchange_timeout(self, waits_for_replicas: bool) -> Duration {
        const REDIS_TICK: Duration = Duration::from_millis(100);
        if waits_for_replicas {
            self.timeout + self.replica_timeout() + REDIS_TICK
        } else {
            self.timeout
        }
    }
}
