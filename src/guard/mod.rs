//! Keeps requests for things that do not exist away from the origin.

mod bloom;
mod builder;
mod filter;
mod id_list;
mod rate_limiter;

pub use builder::FilterBuilder;
pub use filter::IdFilter;
pub use rate_limiter::RateLimiter;
