//! A route's settings, together with the state that it needs at run time.

use std::sync::Arc;

use axum::body::Body;

use crate::config::{PurgeRules, Route};
use crate::guard::{Filter, RateLimiter};
use crate::metrics::RouteMeter;
use crate::origin::{Origin, OriginRequest, Purpose};
use crate::route::Request;

pub struct LiveRoute {
    pub settings: Arc<Route>,
    /// Those of the configuration that it belongs to.
    pub purge_rules: PurgeRules,
    pub origin: Origin,
    pub meter: Arc<RouteMeter>,
    pub limiter: Option<Arc<RateLimiter>>,
    /// The one that its `exists` names.
    pub filter: Option<Arc<Filter>>,
    /// A write on any route may make an id for any of them.
    pub all_filters: Arc<[Arc<Filter>]>,
}

impl LiveRoute {
    pub(super) fn origin_request(
        &self,
        head: Request,
        body: Body,
        purpose: Purpose,
    ) -> OriginRequest {
        OriginRequest {
            route: self.settings.clone(),
            meter: self.meter.clone(),
            head,
            body,
            purpose,
        }
    }
}
