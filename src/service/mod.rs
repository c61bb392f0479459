//! The cache's near edge: the request pipeline as a tower `Service`, for the proxy and for `CacheLayer`.

mod instance;
mod pipeline;
mod problem;
mod proxy_service;

pub use instance::{Environment, Instance, Readiness};
pub use pipeline::{ExplainRequest, Pipeline, ResponseFuture, protocol_wanted};
pub use problem::Problem;
pub use proxy_service::ProxyService;
