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
mod trouble;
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

pub use connect::MAX_READ;
pub use member::Member;

use self::connect::Dialer;
use self::endpoints::Endpoints;
use self::failure::AttemptError;
use self::pool::{Pool, Selection};
use self::queue::Queue;
use self::trouble::{ServerProblem, Trouble, WARNING_LASTS, WatchedBody};
use super::{Lane, OriginError, OriginRequest, Purpose, TimedBody, Turn, tls};
use crate::clock::Moment;
use crate::config::values::default_port;
use crate::config::{Route, file};
use crate::metrics::{Metrics, RouteMeter, UpstreamMeter};
use crate::policy::fields;
use crate::redis::Fleet;
use crate::route::Request;
use crate::trace;

/// Every failure is counted, but at most one is logged in this time.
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
    /// When a limit last turned a request away, and how.
    last_refusal: Mutex<Option<(Moment, OriginError)>>,
    meter: UpstreamMeter,
}

/// What the attempts at one request have in common. They share one timeout.
struct AttemptContext<'a> {
    route: &'a Route,
    request: &'a Request,
    meter: &'a RouteMeter,
    began: Moment,
}

impl AttemptContext<'_> {
    /// Long polls are such reads.
    fn is_uncached_read(&self) -> bool {
        !self.route.cache && self.request.method.is_safe()
    }
}

type Attempt = Result<Response<Body>, AttemptError>;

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
        let dialer = Dialer::new(tls, settings.connect_timeout.0);
        let mut members = Vec::new();
        for url in &settings.url.0 {
            let meter = metrics.member(name, &url.to_string());
            let member = Arc::new(Member::new(name, url.clone(), dialer.clone(), settings, meter));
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
            last_refusal: Mutex::default(),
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
        self.members().iter().any(|member| {
            let url = &member.url;
            url.port() == port && url.authority.host().eq_ignore_ascii_case(authority.host())
        })
    }

    pub fn members(&self) -> &[Arc<Member>] {
        &self.pool.members
    }

    pub fn problem_of(&self, member: &Member) -> Option<ServerProblem> {
        member.problem().or_else(|| self.shortage())
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let problems = self.members().iter().filter_map(|member| member.problem());
        problems.chain(self.shortage()).map(|problem| problem.warning).collect()
    }

    fn shortage(&self) -> Option<ServerProblem> {
        let last =
            self.last_refusal.lock().filter(|(at, _)| Moment::now().since(*at) < WARNING_LASTS);
        let (state, limit) =
            match self.queue.waits_for_quota().or(last.map(|(_, refusal)| refusal))? {
                OriginError::OverQuota { .. } => ("quota used up", "has used up its `quota`"),
                _ => ("busy", "has no free slot under its limits"),
            };
        let warning =
            format!("the upstream `{}` {limit}, so requests wait or are turned away", self.name);
        Some(ServerProblem { state, warning })
    }

    /// Strips the base path. `None` if `path` is outside it.
    pub fn below_base<'a>(&self, path: &'a str) -> Option<&'a str> {
        let rest = path.strip_prefix(&self.base)?;
        if rest.is_empty() {
            return Some("/");
        }
        rest.starts_with('/').then_some(rest)
    }

    /// Returns once the response head has arrived.
    pub(super) async fn send(
        self: Arc<Self>,
        request: OriginRequest,
    ) -> Result<Response<Body>, OriginError> {
        let OriginRequest { route, meter, mut head, body, turn, purpose } = request;
        let lane = if purpose == Purpose::Write { Lane::Writes } else { Lane::Reads };
        let turn = match turn {
            Some(turn) => turn,
            None => self.admit(&head, Some(lane), Moment::now()).await?,
        };
        let may_retry = purpose != Purpose::Write && head.method.is_safe() && body.is_end_stream();
        let mut selection = self.count_if_shed(self.pool.pick(&head, may_retry, Moment::now()))?;
        let headers = std::mem::take(&mut head.headers);
        let retry_headers = may_retry.then(|| headers.clone());
        let context =
            AttemptContext { route: &route, request: &head, meter: &meter, began: Moment::now() };
        let mut attempt = self.attempt(&context, selection.member, headers, body, false).await;
        if let Some(headers) = retry_headers
            && is_worth_retrying(&attempt)
        {
            let other = self.pool.pick_other(&head, selection.member, Moment::now());
            // The origin may close an idle connection just as we reuse it. That is not its failure,
            // so the same member may be tried again.
            let can_retry = other.is_some() || error_of(&attempt) == Some(OriginError::Broken);
            if can_retry && self.queue.may_retry().await {
                if let Some(other) = other {
                    self.record(&context, &selection, &attempt);
                    selection = other;
                }
                attempt =
                    self.attempt(&context, selection.member, headers, Body::empty(), true).await;
            }
        }
        meter.time_origin(Moment::now().since(context.began));
        let is_usable = self.record(&context, &selection, &attempt);
        let trouble = is_usable.then(|| selection.member.trouble.clone());
        match attempt {
            Ok(response) => Ok(with_timed_body(response, &context, turn, trouble)),
            Err(failure) => Err(failure.error),
        }
    }

    pub(super) async fn admit(
        &self,
        request: &Request,
        lane: Option<Lane>,
        since: Moment,
    ) -> Result<Turn, OriginError> {
        let check_breakers = || self.pool.check(request, Moment::now());
        let turn = self.queue.enter(lane, since, check_breakers).await;
        self.count_if_shed(turn)
    }

    pub(super) fn is_short_of_slots(&self) -> bool {
        self.queue.is_short_of_slots()
    }

    fn count_if_shed<T>(&self, result: Result<T, OriginError>) -> Result<T, OriginError> {
        if let Err(error) = &result {
            self.meter.shed.inc();
            if matches!(error, OriginError::OverQuota { .. } | OriginError::Busy) {
                *self.last_refusal.lock() = Some((Moment::now(), *error));
            }
        }
        result
    }

    async fn attempt(
        &self,
        context: &AttemptContext<'_>,
        member: &Member,
        headers: HeaderMap,
        body: Body,
        is_retry: bool,
    ) -> Attempt {
        let (mut head, body) =
            forward::head(self, &member.url, context.route, context.request, headers, body)?;
        let span = debug_span!("origin", otel.kind = "client", upstream = self.name);
        trace::pass_on(&span, &mut head, &member.url, is_retry);
        let may_switch = head.headers.contains_key(UPGRADE);
        // On a route that is not cached, it may be a long poll.
        let trouble = context.route.cache.then_some(&member.trouble);
        let (body, progress) = upload::watch_upload(body, context.began, trouble);
        context.meter.count_origin_request();
        let answer = tokio::select! {
            biased;
            answer = member.client.send(http::Request::from_parts(head, body)) => answer,
            () = progress.stalled_for(context.route.timeout) => Err(OriginError::Timeout.into()),
        };
        let status = answer.as_ref().map(Response::status);
        trace::note_answer(&span, status.map_err(|failure| failure.error.into()));
        let response = answer?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS && !may_switch {
            return Err(OriginError::Malformed.into());
        }
        response::end_to_end(response)
    }

    /// True if the attempt has brought the head of a usable reply.
    fn record(&self, context: &AttemptContext, selection: &Selection, attempt: &Attempt) -> bool {
        self.record_for_breaker(context, selection, attempt);
        let trouble = &selection.member.trouble;
        match attempt {
            Ok(response) => return trouble.note_head(response.status(), Moment::now()),
            Err(failure) if failure.error.is_clients() => {}
            Err(AttemptError { error, cause }) => {
                let hangs = *error == OriginError::Timeout && !context.is_uncached_read();
                trouble.note_failure(format!("got no answer ({cause})"), hangs);
            }
        }
        false
    }

    /// Updates the metrics and the log too.
    fn record_for_breaker(
        &self,
        context: &AttemptContext,
        selection: &Selection,
        attempt: &Attempt,
    ) {
        let request = context.request;
        let member = selection.member;
        let cause = match attempt {
            Ok(response) if is_gateway_error(response.status()) => response.status().to_string(),
            Ok(_) => {
                member.last_answer.set(Moment::now());
                member.update_breaker(request, selection.admission, None);
                return;
            }
            Err(failure) if failure.error.is_clients() => return,
            Err(AttemptError { error: OriginError::NoDescriptor, .. }) => {
                self.meter.shed.inc();
                return;
            }
            Err(failure) => failure.cause.clone(),
        };
        self.meter.failures.inc();
        self.log_failure(member, &cause);
        let endpoints = match error_of(attempt) {
            // Like a 500, these do not mean that the origin is down.
            Some(OriginError::Malformed | OriginError::Internal) => return,
            Some(OriginError::Timeout) if self.may_be_long_poll(context, member) => return,
            Some(OriginError::Timeout) => Endpoints::with_query_of(request),
            Some(OriginError::Unreachable) => Endpoints::ALL,
            _ => Endpoints::of(request),
        };
        member.update_breaker(request, selection.admission, Some((endpoints, cause)));
    }

    /// For a request that has timed out: true if that is no sign that its member hangs.
    fn may_be_long_poll(&self, context: &AttemptContext, member: &Member) -> bool {
        let has_answered = |member: &Member| member.last_answer.get() > context.began;
        if has_answered(member) {
            return true;
        }
        // They count only if another member could take over.
        context.is_uncached_read() && !self.members().iter().any(|other| has_answered(other))
    }

    fn log_failure(&self, member: &Member, cause: &str) {
        let now = Moment::now();
        let mut next_log = self.next_log.lock();
        if *next_log <= now && !member.is_breaker_open() {
            *next_log = now + LOG_PAUSE;
            tracing::warn!(upstream = self.name, member = %member.url, cause, "an origin request failed");
        }
    }
}

/// `trouble` is told whether the body has been cut.
fn with_timed_body(
    response: Response<Body>,
    context: &AttemptContext,
    turn: Turn,
    trouble: Option<Arc<Trouble>>,
) -> Response<Body> {
    // An event stream may be silent for a long time.
    if response.body().is_end_stream() || fields::is_event_stream(response.headers()) {
        if let Some(trouble) = trouble {
            trouble.note_success();
        }
        return response;
    }
    response.map(|body| {
        let body = TimedBody::download(body, context.route.timeout, Some(turn));
        Body::new(WatchedBody::new(body, trouble, !context.route.cache))
    })
}
