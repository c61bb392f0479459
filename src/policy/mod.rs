//! The rules of HTTP caching as pure functions. Time is an argument and every refusal has a name.

mod cache_status;
pub mod coding;
mod directives;
pub mod fields;
mod freshness;
pub mod graphql;
mod header_value_cache;
mod meta;
pub mod negotiation;
mod problem_code;
pub mod range;
mod reason;
mod request_directives;
pub mod roles;
mod rules;
pub mod secrets;
pub mod set_cookie;
mod status;
pub mod validators;
mod vary;
mod verdict;
mod volatile_headers;

pub use cache_status::{CacheStatus, ForwardDetail, ForwardReason, Forwarded, HitDetail};
pub use coding::{Accepted, Coding};
pub use directives::make_private;
pub use freshness::ResponseTiming;
pub use header_value_cache::HeaderValueCache;
pub use meta::CacheMeta;
pub use problem_code::ProblemCode;
pub use reason::Reason;
pub use request_directives::RequestDirectives;
pub use rules::CacheRules;
pub use status::{is_failure, is_negative};
pub use vary::{Variant, Vary};
pub use verdict::{
    Credentials, Entries, Formats, HitForMiss, Marker, RequestFacts, ResponseHead, Sent, Terms,
    Verdict, Waiters, decide,
};
pub use volatile_headers::is_volatile_header;
