//! The cache inside an application, and the library's public face.

mod service;
#[cfg(test)]
mod tests;

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use axum::body::Body;
use axum::response::IntoResponse;
use axum::{Extension, Router};
use tokio_util::sync::{CancellationToken, DropGuard};
use tower::{Layer, Service, ServiceExt};
use tracing::warn;

pub use service::CacheService;

use crate::admin;
use crate::config::{ConfigError, Settings};
use crate::origin::InnerService;
use crate::purge::PurgeRequest;
use crate::service::{Environment, Instance};

/// herdgate's cache as a tower [`Layer`], with the service that it wraps as the origin.
///
/// Processes whose configurations name the same Redis behave as one cache. Clones share one cache
/// too. When the last clone and the last service made from it are dropped, it leaves the fleet.
///
/// ```
/// use axum::{Router, body::Body, http::Request, routing::get};
/// use tower::ServiceExt;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let cache = herdgate::CacheLayer::from_toml(r#"
///     [[routes]]
///     path = "/albums/{id}"
///     ttl = "5m"
///     tags = ["albums"]
/// "#).await?;
/// let app = Router::new().route("/albums/{id}", get(async || "an album")).layer(cache.clone());
///
/// let cache_status = async || {
///     let request = Request::get("/albums/1").body(Body::empty()).unwrap();
///     let response = app.clone().oneshot(request).await.unwrap();
///     response.headers()["cache-status"].to_str().unwrap().to_owned()
/// };
/// assert!(cache_status().await.ends_with("stored"));
/// assert!(cache_status().await.contains("hit"));
///
/// assert!(cache.purge_tags(["albums"]).await);
/// assert!(cache_status().await.ends_with("stored"));
/// # Ok(()) }
/// ```
///
/// A hit runs nothing inside the layer, so add layers that must see every request, such as
/// authentication, after this one. The cache tells users apart by their credential headers, and does
/// not look at request extensions. So do not mark a route `public` if its handler takes the user from
/// one.
///
/// # Rare cases
///
/// - HEAD requests, upgrades, paths that are not in normal form (`/a/../b`) and URLs rewritten after
///   routing always reach their handler, since it may not be the one that their key stands for.
/// - Fills and writes run in their own tasks, so they outlive their client and see no task-local values.
///   A fill has 60 s. There is no breaker or limit on concurrency.
/// - A handler that panics gives a 502 to all who wait for it. A write still purges.
/// - Malformed requests are refused, as in the proxy.
/// - If the process exits before the dropped layer has left the fleet, the others' writes wait for up to
///   a second.
#[derive(Clone)]
pub struct CacheLayer {
    instance: Arc<Instance>,
    /// Stops the instance when the last clone is dropped.
    _running: Arc<DropGuard>,
}

impl CacheLayer {
    /// Starts a cache from `[[routes]]`, `[defaults]`, `[redis]` and `[memory]` tables like the
    /// proxy's. It must run on a Tokio runtime.
    ///
    /// An unreachable Redis is no error: the cache works alone until it can connect.
    ///
    /// # Errors
    ///
    /// For a mistake in the text, or a key that only the proxy can honour.
    ///
    /// ```
    /// # #[tokio::main] async fn main() {
    /// let text = "routes = [{ path = '/albums', ttl = 'soon' }]";
    /// let error = herdgate::CacheLayer::from_toml(text).await.unwrap_err();
    /// assert!(error.to_string().contains("routes[0].ttl"));
    /// # }
    /// ```
    pub async fn from_toml(text: &str) -> Result<Self, ConfigError> {
        let settings = Settings::for_application(text, &|name| std::env::var(name).ok())?;
        if settings.redis.as_ref().is_some_and(|redis| redis.uses_tls()) {
            // The redis crate panics without one. This fails only if the application has its own.
            rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        }
        let instance = Instance::start(settings, None, Environment::default()).await;
        let instance = instance.map_err(|cause| ConfigError::new("", cause))?;

        let dropped = CancellationToken::new();
        let stopping = instance.clone();
        let running = Arc::new(dropped.clone().drop_guard());
        tokio::spawn(async move {
            dropped.cancelled().await;
            stopping.clone().begin_to_stop().await;
            let pipeline = stopping.pipeline.load_full();
            pipeline.cache.stop(pipeline.report()).await;
        });
        Ok(Self { instance, _running: running })
    }

    /// Purges the entries with any of these tags, in every process.
    ///
    /// Returns whether the purge was confirmed. If not, it has taken effect in this process, and
    /// reaches the others when Redis is back. An item that is malformed is logged and skipped, and
    /// also makes the result `false`.
    pub async fn purge_tags(&self, tags: impl IntoIterator<Item = impl Into<String>>) -> bool {
        self.purge(requests(tags, |request| &mut request.tags)).await
    }

    /// Purges URLs like `/albums/1` or `https://example.com/albums?page=2`. Without a query it means
    /// every query, and without a host every host. The result is as for [`Self::purge_tags`].
    pub async fn purge_urls(&self, urls: impl IntoIterator<Item = impl Into<String>>) -> bool {
        self.purge(requests(urls, |request| &mut request.urls)).await
    }

    /// Purges all that lies below paths like `/albums/`. The result is as for [`Self::purge_tags`].
    pub async fn purge_prefixes(
        &self,
        prefixes: impl IntoIterator<Item = impl Into<String>>,
    ) -> bool {
        self.purge(requests(prefixes, |request| &mut request.prefixes)).await
    }

    /// Purges everything. The result is as for [`Self::purge_tags`].
    pub async fn purge_all(&self) -> bool {
        self.purge(vec![PurgeRequest { all: true, ..Default::default() }]).await
    }

    /// The admin API, the metrics and the dashboard, for `herdgate purge`, `status` and `explain`.
    ///
    /// Serve it on a loopback listener of its own, or set `admin.token`. Without a token it checks
    /// only that `Host` is a loopback name, and the peer's address where axum provides that.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let cache = herdgate::CacheLayer::from_toml("").await?;
    /// let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    /// tokio::spawn(axum::serve(listener, cache.admin_router()).into_future());
    /// # Ok(()) }
    /// ```
    pub fn admin_router(&self) -> Router {
        // The clone keeps the cache running for as long as the router lives.
        admin::router(self.instance.clone()).layer(Extension(self.clone()))
    }

    /// Whether the two share their entries and locks.
    fn is_one_with(&self, other: &Self) -> bool {
        self.instance.pipeline.load().cache.fleet.name
            == other.instance.pipeline.load().cache.fleet.name
    }

    async fn purge(&self, requests: Vec<PurgeRequest>) -> bool {
        let pipeline = self.instance.pipeline.load_full();
        let mut changes = Vec::new();
        let mut is_well_formed = true;
        for (item, request) in requests.iter().enumerate() {
            match request.read(&pipeline.settings.routes) {
                Ok(reading) => changes.extend(reading.changes),
                Err(cause) => {
                    warn!(item, cause, "skipping a malformed item of a purge");
                    is_well_formed = false;
                }
            }
        }
        (changes.is_empty() || pipeline.cache.purge(changes).await.complete) && is_well_formed
    }
}

/// One for each item, so that a malformed one does not hold up the others.
fn requests(
    items: impl IntoIterator<Item = impl Into<String>>,
    list: fn(&mut PurgeRequest) -> &mut Vec<String>,
) -> Vec<PurgeRequest> {
    let request_for = |item: String| {
        let mut request = PurgeRequest::default();
        list(&mut request).push(item);
        request
    };
    items.into_iter().map(Into::into).map(request_for).collect()
}

impl<S> Layer<S> for CacheLayer
where
    S: Service<http::Request<Body>, Error = std::convert::Infallible>
        + Clone
        + Send
        + Sync
        + 'static,
    S::Response: IntoResponse,
    S::Future: Send + 'static,
{
    type Service = CacheService;

    fn layer(&self, inner: S) -> CacheService {
        let inner = InnerService::new(inner.map_response(IntoResponse::into_response));
        CacheService::new(self.clone(), inner, TypeId::of::<S>() == TypeId::of::<Router>())
    }
}

impl fmt::Debug for CacheLayer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("CacheLayer").finish_non_exhaustive()
    }
}
