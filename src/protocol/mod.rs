//! How instances agree on what has been purged. `docs/consistency.md` gives the reasoning.
//!
//! These are state machines with no I/O and no clock. A driver hands [`Follower`] the time and what
//! Redis has said, and sends what it asks for: `fleet` over real connections, `tests/sim` on
//! virtual time.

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
