//! The live configuration, and the steps that every request goes through.

mod page;
mod pipeline;
mod problem;
mod respond;
mod warm;

use std::collections::HashMap;
use std::sync::Arc;

pub use problem::Problem;

use crate::cache::{Cache, LiveRoute};
use crate::config::{Route, Settings, Source};
use crate::fleet::Fleet;
use crate::guard::{Filter, Keeper, Limiter};
use crate::metrics::{Metrics, RouteMeter};
use crate::origin::Upstream;

pub struct Runtime {
    pub cache: Arc<Cache>,
    pub settings: Settings,
    upstreams: HashMap<String, Arc<Upstream>>,
    pub filters: Arc<[Arc<Filter>]>,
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
                name.clone(),
                Arc::new(upstream.map_err(|error| format!("upstream `{name}`: {error}"))?),
            );
        }
        let mut runtime = Self {
            upstreams,
            filters: settings
                .filters
                .iter()
                .map(|filter| Filter::new(filter.clone(), None).into())
                .collect(),
            routes: Vec::new(),
            unrouted: metrics.route("none"),
            cache: Cache::start(settings.memory.max_size.0, fleet, metrics),
            settings,
        };
        for route in &runtime.settings.routes.all {
            runtime.routes.push(runtime.live_route(route).into());
        }
        runtime.keep_filters();
        runtime.keep_warm();
        Ok(runtime.into())
    }

    pub fn filter(&self, name: &str) -> Option<&Arc<Filter>> {
        self.filters.iter().find(|filter| filter.settings.name == name)
    }

    fn live_route(&self, route: &Arc<Route>) -> LiveRoute {
        let limiter = match self.routes.last().filter(|last| last.settings.table == route.table) {
            Some(sibling) => sibling.limiter.clone(),
            None => route.rate_limit.map(|limit| {
                Limiter::new(limit, self.settings.server.trusted_proxies.clone()).into()
            }),
        };
        LiveRoute {
            settings: route.clone(),
            upstream: self.upstreams[&route.upstream].clone(),
            meter: self.cache.metrics.route(&route.name),
            limiter,
            filter: route.exists.as_ref().and_then(|exists| self.filter(&exists.filter)).cloned(),
            all_filters: self.filters.clone(),
        }
    }

    fn keep_filters(&self) {
        for filter in self.filters.iter() {
            let upstream = match &filter.settings.source {
                Source::Upstream(_, route) => self.upstreams.get(&route.upstream).cloned(),
                Source::File(_) => None,
            };
            let meter = self.cache.metrics.filter(&filter.settings.name);
            tokio::spawn(
                Keeper { filter: filter.clone(), fleet: self.cache.fleet.clone(), upstream, meter }
                    .run(),
            );
        }
    }
}
