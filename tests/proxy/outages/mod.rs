//! It stays up: losing Redis or the origin costs efficiency or freshness, and says so.

mod breaker;
mod fallback;
mod memory;
mod pools;
mod redis_failures;
mod refresh;
mod sentinels;
pub mod support;
mod topologies;
mod under_load;
mod warming;
