//! Finds the servers that take writes, and opens connections to them. Start at [`Topology`].

mod address;
mod cluster;
mod connection;
mod group;
mod sentinel;
mod server;
mod topology;

pub use connection::{RedisConnection, timed_out};
pub use topology::{Primaries, Topology};
