//! The cache as a tower `Service`, and the two layers that both the proxy and `CacheLayer` use.

mod arrival;
mod backlog;
mod client_link;
mod environment;
mod instance;
mod middleware;
mod own_cors;
mod pipeline;
mod problem;

pub use arrival::{Arrival, PipelineService, request_span};
#[cfg(feature = "cli")]
pub use client_link::ClientLink;
pub use environment::Environment;
pub use instance::{Instance, Readiness};
pub use middleware::Middleware;
#[cfg(feature = "cli")]
pub use middleware::Next;
pub use own_cors::own_cors;
#[cfg(feature = "cli")]
pub use pipeline::{CACHE_STATUS, OwnReply, PlainHit};
pub use pipeline::{Dispatch, Pipeline, ReadBody, for_parts, protocol_wanted, read_body};
pub use problem::Problem;
