//! Keeps requests for things that do not exist away from the origin.

mod bloom;
mod builder;
mod filter;
mod id_list;
mod rate;

pub use builder::FilterBuilder;
pub use filter::Filter;
pub use rate::RateLimiter;
