//! [`Origin`], the tower `Service` that the cache calls to get a response.

mod application;
mod download;
mod error;
mod headers;
mod timed_body;
pub mod tls;
mod turn;
#[cfg(feature = "cli")]
mod upstream;

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use futures_util::future::BoxFuture;
use http::Response;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tower::Service;

pub use application::{Application, InnerService};
pub use download::Download;
pub use error::OriginError;
#[cfg(feature = "cli")]
pub use headers::{CDN_LOOP, REQUEST_ID, new_request_id};
pub use timed_body::TimedBody;
pub use turn::{Lane, Turn};
#[cfg(feature = "cli")]
pub use upstream::{MAX_READ, Member, Upstream};

use crate::boxed::boxed;
use crate::clock::Moment;
use crate::config::{Route, file};
use crate::metrics::{Metrics, RouteMeter};
use crate::redis::Fleet;
use crate::route::Request;

/// How often a request that no one may be waiting for asks whether its slot is needed.
pub const SHORTAGE_POLL: Duration = Duration::from_millis(200);

/// Where a route's requests go: an upstream, or the application that `CacheLayer` wraps.
#[derive(Clone)]
pub struct Origin {
    /// `None` for the application.
    #[cfg(feature = "cli")]
    pub upstream: Option<Arc<Upstream>>,
    /// Limits the wait for the response head, each gap in a body, and a whole fill.
    pub timeout: Duration,
    queue_timeout: Duration,
    /// Background fetches get half of the slots, so that they cannot crowd out clients.
    background: Arc<Semaphore>,
    /// Refreshes that only make up for missed purges get a sixteenth, or none under a `quota`.
    degraded: Arc<Semaphore>,
    /// Fetches that no client waits for any more may keep half of the slots when those run short.
    deserted: Arc<Semaphore>,
    has_fleet_slots: bool,
}

/// A request on its way to the origin.
pub struct OriginRequest {
    pub route: Arc<Route>,
    pub meter: Arc<RouteMeter>,
    pub head: Request,
    pub body: Body,
    pub purpose: Purpose,
    /// From `Origin::admit`. Without one, the request waits for its turn when it is sent.
    pub turn: Option<Turn>,
}

/// Why a request is sent to the origin.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The response may be stored, and others may be waiting for it.
    Fill,
    /// For `verify`, after a hit.
    Sample,
    PassThrough,
    /// It queues with the writes, and is never sent twice.
    Write,
}

type OriginFuture = BoxFuture<'static, Result<Response<Body>, OriginError>>;

impl Origin {
    fn application(settings: &file::Upstream) -> Self {
        let slots = settings.max_concurrent.min(settings.fleet_max_concurrent.unwrap_or(u32::MAX));
        let background = (slots as usize).div_ceil(2).min(Semaphore::MAX_PERMITS);
        let degraded = if settings.quota.is_some() { 0 } else { background.div_ceil(8) };
        Self {
            #[cfg(feature = "cli")]
            upstream: None,
            timeout: settings.timeout.0,
            queue_timeout: settings.queue_timeout.0,
            background: Semaphore::new(background).into(),
            degraded: Semaphore::new(degraded).into(),
            has_fleet_slots: settings.fleet_max_concurrent.is_some(),
            deserted: Semaphore::new((slots as usize / 2).min(background)).into(),
        }
    }

    /// An upstream, unless the settings stand for the application.
    #[cfg_attr(not(feature = "cli"), expect(unused_variables))]
    pub fn new(
        name: &str,
        settings: &file::Upstream,
        fleet: &Fleet,
        metrics: &Metrics,
    ) -> Result<Self, String> {
        let application = Self::application(settings);
        #[cfg(feature = "cli")]
        if !settings.is_application() {
            let upstream = Upstream::new(name, settings, fleet, metrics)?;
            return Ok(Self { upstream: Some(upstream.into()), ..application });
        }
        Ok(application)
    }

    pub fn is_application(&self) -> bool {
        #[cfg(feature = "cli")]
        if self.upstream.is_some() {
            return false;
        }
        true
    }

    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// The longest that a fetch can take.
    pub fn time_with_queue(&self) -> Duration {
        self.queue_timeout + self.timeout
    }

    /// Gets a turn ahead of `send`, for a caller whose timeout must not include the queue.
    /// Without a lane it does not wait.
    #[cfg_attr(not(feature = "cli"), expect(unused_variables))]
    pub async fn admit(
        &self,
        request: &Request,
        lane: Option<Lane>,
        since: Moment,
    ) -> Result<Turn, OriginError> {
        #[cfg(feature = "cli")]
        if let Some(upstream) = &self.upstream {
            return upstream.admit(request, lane, since).await;
        }
        Ok(Turn::default())
    }

    /// True while requests find no slot, or have just found none.
    pub fn is_short_of_slots(&self) -> bool {
        #[cfg(feature = "cli")]
        if let Some(upstream) = &self.upstream {
            return upstream.is_short_of_slots();
        }
        false
    }

    /// Resolves once the response head has arrived.
    pub fn send(mut self: &Self, request: OriginRequest) -> OriginFuture {
        self.call(request)
    }

    /// Whether a response to this request could be stored under its key.
    pub fn can_fill(&self, request: &Request) -> bool {
        request
            .extensions
            .get::<Application>()
            .is_none_or(|application| application.can_fill(request))
    }

    pub async fn background_permit(&self) -> Option<OwnedSemaphorePermit> {
        self.background.clone().acquire_owned().await.ok()
    }

    pub fn try_background_permit(&self) -> Option<OwnedSemaphorePermit> {
        self.background.clone().try_acquire_owned().ok()
    }

    pub fn try_degraded_permit(&self) -> Option<OwnedSemaphorePermit> {
        self.degraded.clone().try_acquire_owned().ok()
    }

    pub fn try_deserted_permit(&self, fleet: &Fleet) -> Option<OwnedSemaphorePermit> {
        // Where the slots are the fleet's, every other instance may keep as many as this one.
        let weight = if self.has_fleet_slots { fleet.instances() } else { 1 };
        self.deserted.clone().try_acquire_many_owned(u32::try_from(weight).ok()?).ok()
    }

    /// The application has none.
    #[cfg(feature = "cli")]
    pub fn members(&self) -> &[Arc<Member>] {
        self.upstream.as_ref().map_or(&[], |upstream| upstream.members())
    }

    #[cfg_attr(not(feature = "cli"), expect(unused_variables))]
    pub fn is_known_as(&self, host_name: &str) -> bool {
        #[cfg(feature = "cli")]
        if let Some(upstream) = &self.upstream {
            return upstream.is_known_as(host_name);
        }
        false
    }

    /// Whether a URL with this authority names one of the upstream's servers.
    #[cfg_attr(not(feature = "cli"), expect(unused_variables))]
    pub fn listens_at(&self, authority: &str, is_https: bool) -> bool {
        #[cfg(feature = "cli")]
        if let Some(upstream) = &self.upstream {
            return upstream.listens_at(authority, is_https);
        }
        false
    }

    /// A sentence for each of its servers that is not simply up.
    pub fn warnings(&self) -> Vec<String> {
        #[cfg(feature = "cli")]
        if let Some(upstream) = &self.upstream {
            return upstream.warnings();
        }
        Vec::new()
    }

    /// Strips the upstream's base path. `None` if `path` is outside it, and for the application.
    #[cfg_attr(not(feature = "cli"), expect(unused_variables))]
    pub fn below_base<'a>(&self, path: &'a str) -> Option<&'a str> {
        #[cfg(feature = "cli")]
        if let Some(upstream) = &self.upstream {
            return upstream.below_base(path);
        }
        None
    }
}

impl Service<OriginRequest> for &Origin {
    type Response = Response<Body>;
    type Error = OriginError;
    type Future = OriginFuture;

    /// Always ready: a request queues within its own future, where the wait is bounded.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), OriginError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: OriginRequest) -> OriginFuture {
        #[cfg(feature = "cli")]
        if let Some(upstream) = self.upstream.clone() {
            return boxed(|| upstream.send(request));
        }
        boxed(|| Application::send(request, self.timeout))
    }
}
