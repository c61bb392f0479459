//! No old data after a write, whatever becomes of Redis and of the other instances.

mod configurations;
mod degraded;
mod failovers;
mod members;
mod restricted;
mod upgrade;
