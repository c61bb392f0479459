//! The live configuration, and the steps that every request goes through.

mod pipeline;
mod problem;
mod respond;
mod warm;

use std::collections::HashMap;
use std::sync::Arc;

pub use problem::Problem;

use crate::cache::{Cache, LiveRoute};
use crate::config::Settings;
use crate::fleet::Fleet;
use crate::metrics::{Metrics, RouteMeter};
use crate::origin::Upstream;

pub struct Runtime {
    pub cache: Arc<Cache>,
    pub settings: Settings,
    /// In the order of `settings.routes.all`.
    routes: Vec<Arc<LiveRoute>>,
    /// Counts requests that got as far as no route.
    unrouted: RouteMeter,
}

impl Runtime {
    pub async fn start(settings: Settings) -> Result<Arc<Self>, String> {
        let metrics = Arc::new(Metrics::new());
        let fleet = Fleet::join(
            settings.redis.as_ref(),
            Arc::new(settings.routes.clone().into()),
            &metrics,
        )
        .await;
        let mut upstreams = HashMap::new();
        for (name, upstream) in &settings.upstreams {
            let upstream = Upstream::new(name, upstream, &fleet.name, metrics.clone());
            upstreams.insert(
                name,
                Arc::new(upstream.map_err(|error| format!("upstream `{name}`: {error}"))?),
            );
        }
        let routes = settings.routes.all.iter().map(|route| {
            let (upstream, meter) =
                (upstreams[&route.upstream].clone(), metrics.route(&route.name));
            Arc::new(LiveRoute { settings: route.clone(), upstream, meter })
        });
        let runtime = Arc::new(Self {
            routes: routes.collect(),
            unrouted: metrics.route("none"),
            cache: Cache::start(settings.memory.max_size.0, fleet, metrics),
            settings,
        });
        runtime.keep_warm();
        Ok(runtime)
    }
}
