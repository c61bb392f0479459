//! The Redis driver: connections, topologies, scripts, L2 and the fetch lock. Start at [`Fleet`].

mod backend;
mod call_window;
mod connect;
mod deadline;
mod fetch_lock;
mod fleet;
mod inbox;
mod link;
mod log;
mod names;
mod negative_quota;
mod room;
mod scripts;
mod sealed;
mod subscription;
mod summary;

use std::sync::Arc;

pub use fetch_lock::{FetchLock, LockLost, Unlock};
#[cfg(feature = "cli")]
pub use fleet::FleetLimit;
#[cfg(feature = "database")]
pub use fleet::{Asks, BarrierLine, BarrierMessage, QueuedPurges};
pub use fleet::{
    Claim, Declined, Fleet, FleetTurn, MemberList, MemberReport, MemberStatus, VariantKey,
};

use crate::config::{RouteTable, file};
use crate::protocol::Timing;
use backend::RedisBackend;

/// The routes in force.
pub type Routes = Arc<arc_swap::ArcSwap<RouteTable>>;

fn timing(settings: &file::Redis) -> Timing {
    Timing { member_ttl: settings.member_ttl.0, timeout: settings.timeout.0 }
}
