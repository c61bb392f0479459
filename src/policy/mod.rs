//! The rules of HTTP caching as pure functions. Time is an argument and every refusal has a name.

mod cache_status;
pub mod coding;
mod directives;
pub mod fields;
mod freshness;
mod numbered;
pub mod range;
mod reason;
pub mod roles;
mod terms;
pub mod validators;
mod vary;
mod wants;

pub use cache_status::{COMPOSED, CacheStatus, Forward, Forwarded};
pub use coding::{Accepted, Coding};
pub use directives::make_private;
pub use freshness::Timing;
pub use numbered::Numbered;
pub use reason::Reason;
pub use terms::{Reply, Rules, Terms, is_failure, is_negative};
pub use vary::{Variant, Vary};
pub use wants::Wants;
