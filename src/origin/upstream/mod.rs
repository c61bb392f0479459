//! An origin that is reached over the network: pooled connections, retries, a deadline on every wait.

mod breaker;
mod client;
mod connect;
mod endpoints;
mod failure;
mod forward;
mod health;
mod member;
mod pool;
mod queue;
mod response;
mod upload;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http::header::{HeaderValue, UPGRADE};
use http::uri::Authority;
use http::{HeaderMap, Response, StatusCode};
use http_body::Body as _;
use parking_lot::Mutex;
use tracing::debug_span;

pub use member::Member;

use self::connect::Connector;
use self::endpoints::Endpoints;
use self::failure::Failure;
use self::pool::{Pool, Selection};
use self::queue::Queue;
use super::{Lane, OriginError, OriginRequest, Purpose, TimedBody, Turn, tls};
use crate::clock::Moment;
use crate::config::values::default_port;
use crate::config::{Route, file};
use crate::metrics::{Metrics, RouteMeter, UpstreamMeter};
use crate::policy::fields;
use crate::redis::Fleet;
use crate::route::Request;
use crate::trace;

/// Failures are counted one by one, and logged no more often than this.
const LOG_PAUSE: Duration = Duration::from_secs(10);

/// The servers of one `[upstreams.NAME]` table.
pub struct Upstream {
    name: String,
    base: String,
    preserve_host: bool,
    fleet_name: HeaderValue,
    pool: Pool,
    queue: Queue,
    next_log: Mutex<Moment>,
    meter: UpstreamMeter,
}

/// What the attempts at one request have in common. They share one timeout.
struct Exchange<'a> {
    route: &'a Route,
    request: &'a Request,
    meter: &'a RouteMeter,
    began: Moment,
}

type Attempt = Result<Response<Body>, Failure>;

fn is_gateway_error(status: StatusCode) -> bool {
    matches!(status.as_u16(), 502..=504)
}

fn error_of(attempt: &Attempt) -> Option<OriginError> {
    attempt.as_ref().err().map(|failure| failure.error)
}

fn is_worth_retrying(attempt: &Attempt) -> bool {
    match attempt {
        Ok(response) => is_gateway_error(response.status()),
        Err(failure) => matches!(failure.error, OriginError::Broken | OriginError::Unreachable),
    }
}

impl Upstream {
    pub fn new(
        name: &str,
        settings: &file::Upstream,
        fleet: &Fleet,
        metrics: &Metrics,
    ) -> Result<Self, String> {
        let tls = tls::client_config(settings.uses_tls(), settings.ca.as_ref())?;
        let connector = Connector::new(tls, settings.connect_timeout.0);
        let mut members = Vec::new();
        for url in &settings.url.0 {
            let meter = metrics.member(name, &url.to_string());
            let member =
                Arc::new(Member::new(name, url.clone(), connector.clone(), settings, meter));
            if let Some(path) = &settings.health_path {
                tokio::spawn(health::watch(
                    Arc::downgrade(&member),
                    path.0.to_string(),
                    settings.connect_timeout.0,
                ));
            }
            members.push(member);
        }
        let meter = metrics.upstream(name);
        Ok(Self {
            name: name.into(),
            base: settings.url.0.first().map(|url| url.base.clone()).unwrap_or_default(),
            preserve_host: settings.preserve_host,
            fleet_name: fleet.name.parse().map_err(|_| "the namespace cannot go in a header")?,
            pool: Pool::new(members),
            queue: Queue::new(settings, fleet.limit(name, settings), meter.queued.clone()),
            next_log: Mutex::default(),
            meter,
        })
    }

    pub fn is_known_as(&self, host_name: &str) -> bool {
        self.members()
            .iter()
            .any(|member| member.url.authority.host().eq_ignore_ascii_case(host_name))
    }

    /// Whether a URL with this authority names one of its servers.
    pub fn listens_at(&self, authority: &str, is_https: bool) -> bool {
        let Ok(authority) = authority.parse::<Authority>() else { return false };
        let port = authority.port_u16().unwrap_or(default_port(is_https));
        let mut urls = self.members().iter().map(|member| &member.url);
        urls.any(|url| {
            url.port() == port && url.authority.host().eq_ignore_ascii_case(authority.host())
        })
    }

    pub fn members(&self) -> &[Arc<Member>] {
        &self.pool.members
    }

    /// What follows the base path in one of the origin's own paths.
    pub fn below_base<'a>(&self, path: &'a str) -> Option<&'a str> {
        let rest = path.strip_prefix(&self.base)?;
        Some(if rest.is_empty() { "/" } else { rest }).filter(|rest| rest.starts_with('/'))
    }

    /// Returns once the response head has arrived.
    pub(super) async fn send(&self, request: OriginRequest) -> Result<Response<Body>, OriginError> {
        let OriginRequest { route, meter, mut head, body, turn, purpose } = request;
        let lane = if purpose == Purpose::Write { Lane::Writes } else { Lane::Reads };
        let turn = match turn {
            Some(turn) => turn,
            None => self.admit(&head, Some(lane), Moment::now()).await?,
        };
        let may_retry = purpose != Purpose::Write && head.method.is_safe() && body.is_end_stream();
        let first = self.pool.pick(&head, may_retry, Moment::now());
        let first = first.inspect_err(|_| _ = self.meter.shed.inc())?;
        let headers = std::mem::take(&mut head.headers);
        let again = may_retry.then(|| headers.clone());
        let exchange =
            Exchange { route: &route, request: &head, meter: &meter, began: Moment::now() };
        let mut last = first;
        let mut attempt = self.attempt(&exchange, last.member, headers, body).await;
        if let Some(again) = again.filter(|_| is_worth_retrying(&attempt)) {
            let other = self.pool.pick_other(&head, last.member, Moment::now());
            // The origin may close an idle connection just as we reuse it, which is no failure of its own.
            if (other.is_some() || error_of(&attempt) == Some(OriginError::Broken))
                && self.queue.may_retry().await
            {
                if let Some(other) = other {
                    self.record(&head, &std::mem::replace(&mut last, other), &attempt);
                }
                attempt = self.attempt(&exchange, last.member, again, Body::empty()).await;
            }
        }
        meter.time_origin(Moment::now().since(exchange.began));
        self.record(&head, &last, &attempt);
        attempt
            .map(|response| timed(response, route.timeout, turn))
            .map_err(|failure| failure.error)
    }

    pub(super) async fn admit(
        &self,
        request: &Request,
        lane: Option<Lane>,
        since: Moment,
    ) -> Result<Turn, OriginError> {
        let turn = self.queue.enter(lane, since, || self.pool.check(request, Moment::now())).await;
        turn.inspect_err(|_| _ = self.meter.shed.inc())
    }

    async fn attempt(
        &self,
        exchange: &Exchange<'_>,
        member: &Member,
        headers: HeaderMap,
        body: Body,
    ) -> Attempt {
        let (mut head, body) =
            forward::head(self, &member.url, exchange.route, exchange.request, headers, body)?;
        let span = debug_span!("origin", otel.kind = "client", upstream = self.name);
        trace::pass_on(&span, &mut head);
        let may_switch = head.headers.contains_key(UPGRADE);
        let (body, sent) = upload::watch_upload(body, exchange.began);
        exchange.meter.count_origin_request();
        let response = tokio::select! {
            biased;
            response = member.client.send(http::Request::from_parts(head, body)) => response?,
            () = sent.quiet_for(exchange.route.timeout) => return Err(OriginError::Timeout.into()),
        };
        trace::note_status(&span, response.status());
        if response.status() == StatusCode::SWITCHING_PROTOCOLS && !may_switch {
            return Err(OriginError::Malformed.into());
        }
        response::end_to_end(response)
    }

    fn record(&self, request: &Request, pick: &Selection, attempt: &Attempt) {
        pick.member.note(attempt);
        let cause = match attempt {
            Ok(response) if is_gateway_error(response.status()) => response.status().to_string(),
            Ok(_) => return pick.member.record(request, pick.admission, None),
            Err(failure) if failure.error.is_clients() => return,
            Err(Failure { error: OriginError::NoDescriptor, .. }) => {
                self.meter.shed.inc();
                return;
            }
            Err(failure) => failure.cause.clone(),
        };
        self.meter.failures.inc();
        let (now, mut next_log) = (Moment::now(), self.next_log.lock());
        if *next_log <= now && !pick.member.is_breaker_open() {
            *next_log = now + LOG_PAUSE;
            tracing::warn!(upstream = self.name, member = %pick.member.url, cause, "an origin request failed");
        }
        drop(next_log);
        let endpoints = match error_of(attempt) {
            // Like a 500, these come from an origin that is at work.
            Some(OriginError::Malformed | OriginError::Internal) => return,
            Some(OriginError::Unreachable) => Endpoints::ALL,
            _ => Endpoints::of(request),
        };
        pick.member.record(request, pick.admission, Some((endpoints, cause)));
    }
}

fn timed(response: Response<Body>, timeout: Duration, turn: Turn) -> Response<Body> {
    // An event stream may rightly be silent for long.
    if response.body().is_end_stream() || fields::is_event_stream(response.headers()) {
        return response;
    }
    response.map(|body| Body::new(TimedBody::download(body, timeout, Some(turn))))
}
