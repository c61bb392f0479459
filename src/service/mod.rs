//! The live configuration, and the steps that every request goes through.

mod access_log;
mod explain;
mod instance;
mod page;
mod pipeline;
mod problem;
mod respond;
mod status;
mod warm;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio_util::sync::CancellationToken;
use tracing_appender::non_blocking::NonBlocking;

pub use explain::ExplainRequest;
pub use instance::Instance;
pub use problem::Problem;

use crate::cache::{Cache, LiveRoute};
use crate::config::{Route, Settings, Source};
use crate::guard::{Filter, FilterBuilder, RateLimiter};
use crate::metrics::RouteMeter;
use crate::origin::Upstream;

/// One configuration at work. A request keeps the one that it began with.
pub struct Pipeline {
    pub cache: Arc<Cache>,
    pub settings: Settings,
    environment: Environment,
    upstreams: BTreeMap<String, Arc<Upstream>>,
    filters: Arc<[Arc<Filter>]>,
    /// In the order of `settings.routes.all`.
    routes: Vec<Arc<LiveRoute>>,
    /// Counts requests that got as far as no route.
    unrouted: RouteMeter,
    /// Ends its background work.
    retired: CancellationToken,
}

/// What no reload changes.
#[derive(Clone)]
pub struct Environment {
    /// Where the proxy listens, with the port that it got.
    address: SocketAddr,
    access_log: NonBlocking,
    stopping: Arc<AtomicBool>,
}

impl Environment {
    pub fn new(address: SocketAddr, access_log: NonBlocking) -> Self {
        Self { address, access_log, stopping: Arc::default() }
    }
}

impl Pipeline {
    /// Whatever has not changed since `earlier` keeps its state.
    fn new(
        settings: Settings,
        cache: &Arc<Cache>,
        environment: Environment,
        earlier: Option<&Self>,
    ) -> Result<Self, String> {
        let mut upstreams = BTreeMap::new();
        for (name, keys) in &settings.upstreams {
            let upstream = match earlier
                .filter(|earlier| earlier.settings.upstreams.get(name) == Some(keys))
            {
                Some(earlier) => earlier.upstreams[name].clone(),
                None => Upstream::new(name, keys, &cache.fleet.name, &cache.metrics)
                    .map_err(|error| format!("upstream `{name}`: {error}"))?
                    .into(),
            };
            upstreams.insert(name.clone(), upstream);
        }
        let filters = settings.filters.iter().map(|filter| {
            let earlier = earlier.and_then(|earlier| earlier.filter(&filter.name));
            Filter::new(filter.clone(), earlier.map(Arc::as_ref)).into()
        });
        let mut pipeline = Self {
            upstreams,
            filters: filters.collect(),
            routes: Vec::new(),
            unrouted: RouteMeter::new("none", &cache.metrics),
            cache: cache.resized(settings.memory.max_size.0),
            retired: CancellationToken::new(),
            environment,
            settings,
        };
        let earlier_routes = earlier.iter().flat_map(|earlier| &earlier.routes);
        let mut limiters = earlier_routes
            .filter_map(|route| Some((route.settings.table.clone(), route.limiter.clone()?)))
            .collect();
        pipeline.routes = pipeline
            .settings
            .routes
            .all
            .iter()
            .map(|route| pipeline.live_route(route, &mut limiters).into())
            .collect();
        pipeline.keep_filters();
        pipeline.keep_warm();
        Ok(pipeline)
    }

    fn is_stopping(&self) -> bool {
        self.environment.stopping.load(Ordering::Relaxed)
    }

    pub fn filter(&self, name: &str) -> Option<&Arc<Filter>> {
        self.filters.iter().find(|filter| filter.settings.name == name)
    }

    /// The paths of one `[[routes]]` table share a limiter.
    fn live_route(
        &self,
        route: &Arc<Route>,
        limiters: &mut BTreeMap<String, Arc<RateLimiter>>,
    ) -> LiveRoute {
        let trusted = &self.settings.server.trusted_proxies;
        let limiter = route.rate_limit.map(|limit| {
            let known = limiters
                .remove(&route.table)
                .filter(|known| known.settings == limit && known.trusted == *trusted);
            let limiter = known.unwrap_or_else(|| RateLimiter::new(limit, trusted.clone()).into());
            limiters.entry(route.table.clone()).or_insert(limiter).clone()
        });
        LiveRoute {
            settings: route.clone(),
            purge_rules: self.settings.routes.purge_rules,
            upstream: self.upstreams[&route.upstream].clone(),
            meter: RouteMeter::new(&route.name, &self.cache.metrics),
            limiter,
            filter: route.exists.as_ref().and_then(|exists| self.filter(&exists.filter)).cloned(),
            all_filters: self.filters.clone(),
        }
    }

    fn keep_filters(&self) {
        let (fleet, metrics) = (&self.cache.fleet, &self.cache.metrics);
        for filter in self.filters.iter() {
            let upstream = match &filter.settings.source {
                Source::Upstream(_, route) => self.upstreams.get(&route.upstream).cloned(),
                Source::File(_) => None,
            };
            let (meter, source_meter) =
                (metrics.filter(&filter.settings.name), RouteMeter::new("none", metrics));
            self.in_background(
                FilterBuilder {
                    filter: filter.clone(),
                    fleet: fleet.clone(),
                    upstream,
                    meter,
                    source_meter,
                }
                .run(),
            );
        }
    }

    fn in_background(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.cache.tasks.spawn(self.retired.child_token().run_until_cancelled_owned(work));
    }

    fn retire_for(&self, successor: &Self) {
        self.retired.cancel();
        for (name, upstream) in &self.settings.upstreams {
            let kept = successor.settings.upstreams.get(name).map_or(&[][..], |next| &next.url.0);
            for url in upstream.url.0.iter().filter(|url| !kept.contains(url)) {
                self.cache.metrics.forget_member(name, &url.to_string());
            }
        }
        for filter in
            self.settings.filters.iter().filter(|filter| successor.filter(&filter.name).is_none())
        {
            self.cache.metrics.forget_filter(&filter.name);
        }
    }
}
