//! The rules of HTTP caching as pure functions. Time is an argument and every refusal has a name.

mod cache_status;
mod directives;
pub mod fields;
mod freshness;
mod reason;
mod terms;
mod vary;

pub use cache_status::{CacheStatus, Forward, Forwarded};
pub use freshness::Timing;
pub use reason::Reason;
pub use terms::{Reply, Rules, Terms, is_failure};
pub use vary::{Variant, Vary};
