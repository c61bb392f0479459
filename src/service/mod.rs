//! The cache as a tower `Service`, for the proxy and for `CacheLayer`.

mod arrival;
mod environment;
mod instance;
mod pipeline;
mod problem;

pub use arrival::{Arrival, PipelineService, request_span};
pub use environment::Environment;
pub use instance::{Instance, Readiness};
#[cfg(feature = "cli")]
pub use pipeline::{CACHE_STATUS, OwnReply, PlainHit};
pub use pipeline::{Dispatch, Pipeline, ReadBody, for_parts, protocol_wanted, read_body};
pub use problem::Problem;
