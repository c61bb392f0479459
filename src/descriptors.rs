//! Reserves some file descriptors, so that a crowd of clients cannot cut us off from Redis, the
//! origin or the operator.
//!
//! The kernel always hands out the lowest free number. So closing client sockets above a threshold
//! reserves all the numbers above it, and nothing has to be counted.

use std::io;
use std::os::fd::AsRawFd;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit, setrlimit};

/// For Redis, files and name look-ups, which take whatever is left.
const CORE_RESERVE: u64 = 64;
const ADMIN_RESERVE: u64 = 32;

/// macOS refuses an unlimited soft limit.
const HIGHEST_LIMIT: u64 = 1 << 20;

/// What a socket is for, from the lowest priority to the highest.
#[derive(Clone, Copy)]
pub enum Use {
    /// Holds the number of descriptors to reserve for connections to origins.
    Client(u64),
    Origin,
    Admin,
}

/// Raises the soft limit. The usual 1,024 only matters to programs that use `select`.
pub fn raise_limit() -> io::Result<()> {
    let mut limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(HIGHEST_LIMIT).min(HIGHEST_LIMIT);
    limit.current = limit.current.map(|current| current.max(wanted));
    Ok(setrlimit(Resource::Nofile, limit)?)
}

/// Whether this socket may stay open.
pub fn may_keep(socket: &impl AsRawFd, usage: Use) -> bool {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let reserved = match usage {
        Use::Client(for_origins) => CORE_RESERVE + ADMIN_RESERVE + for_origins.min(limit / 3),
        Use::Origin => CORE_RESERVE + ADMIN_RESERVE,
        Use::Admin => CORE_RESERVE,
    };
    let descriptor = u64::from(socket.as_raw_fd().unsigned_abs());
    let first_reserved = limit - reserved.min(limit / 2);
    descriptor < first_reserved
}

pub fn is_shortage(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}
