//! Talks to origins: pooled connections, streaming both ways, a deadline on every wait.

mod fault;
mod forward;
mod paced;
pub mod tls;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::body::Body;
use http::header::{CONNECTION, DATE, HeaderValue, UPGRADE, VIA};
use http::{HeaderMap, Method, Response, StatusCode};
use http_body::Body as _;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};

pub use fault::Fault;
pub use forward::CDN_LOOP;
pub use paced::Paced;

use crate::config::values::OriginUrl;
use crate::config::{Route, file};
use crate::metrics::Metrics;
use crate::policy::fields;
use crate::route::Request;

/// Below the five seconds after which Node.js, uvicorn and Apache close an idle connection.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Upstream {
    name: String,
    url: OriginUrl,
    preserve_host: bool,
    /// To the response head, between two pieces of a body, and for a whole fill.
    pub timeout: Duration,
    fleet_name: HeaderValue,
    client: Client<HttpsConnector<HttpConnector>, Body>,
    metrics: Arc<Metrics>,
}

/// What to send, beyond the target and the client that `Request` names.
pub struct Outgoing {
    pub method: Method,
    pub headers: HeaderMap,
    pub body: Body,
}

impl Upstream {
    pub fn new(
        name: &str,
        settings: &file::Upstream,
        fleet_name: &str,
        metrics: Arc<Metrics>,
    ) -> Result<Self, String> {
        let url = settings.url.clone().ok_or("it has no URL")?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(settings.connect_timeout.0));
        let tls =
            hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(tls::client_config(&url)?);
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(POOL_IDLE_TIMEOUT)
            .build(tls.https_or_http().enable_http1().wrap_connector(tcp));
        Ok(Self {
            name: name.into(),
            url,
            preserve_host: settings.preserve_host,
            timeout: settings.timeout.0,
            fleet_name: fleet_name.parse().map_err(|_| "the namespace cannot go in a header")?,
            client,
            metrics,
        })
    }

    pub fn is_known_as(&self, host_name: &str) -> bool {
        self.url.authority.host().eq_ignore_ascii_case(host_name)
    }

    /// What follows the base path in one of the origin's own paths.
    pub fn below_base<'a>(&self, path: &'a str) -> Option<&'a str> {
        path.strip_prefix(&self.url.base).filter(|rest| rest.starts_with('/'))
    }

    /// Returns once the response head has arrived.
    pub async fn send(
        &self,
        route: &Route,
        request: &Request,
        outgoing: Outgoing,
    ) -> Result<Response<Body>, Fault> {
        let Outgoing { method, headers, body } = outgoing;
        // The origin may close an idle connection just as we reuse it. Only a read can be sent twice.
        let again = (method.is_safe() && body.is_end_stream()).then(|| Outgoing {
            method: method.clone(),
            headers: headers.clone(),
            body: Body::empty(),
        });
        match (self.attempt(route, request, Outgoing { method, headers, body }).await, again) {
            (Err(Fault::Broken), Some(again)) => self.attempt(route, request, again).await,
            (result, _) => result,
        }
    }

    async fn attempt(
        &self,
        route: &Route,
        request: &Request,
        outgoing: Outgoing,
    ) -> Result<Response<Body>, Fault> {
        let (head, body) = forward::head(self, route, request, outgoing)?;
        let may_switch = head.headers.contains_key(UPGRADE);
        let (body, sent) = paced::watch_upload(body);
        self.metrics.origin_requests.inc();
        let response = tokio::select! {
            response = self.client.request(http::Request::from_parts(head, body)) => response,
            () = sent.quiet_for(self.timeout) => return Err(Fault::Timeout),
        };
        let response = response.map_err(|error| {
            tracing::debug!(upstream = self.name, ?error, "the origin request failed");
            Fault::of(&error)
        })?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS && !may_switch {
            return Err(Fault::Malformed);
        }
        Ok(self.received(response))
    }

    fn received(&self, response: Response<hyper::body::Incoming>) -> Response<Body> {
        let (head, body) = response.into_parts();
        let mut headers = head.headers;
        // RFC 9112, section 6.3: beside `Transfer-Encoding`, a length is not to be believed.
        if headers.contains_key(http::header::TRANSFER_ENCODING) {
            headers.remove(http::header::CONTENT_LENGTH);
        }
        let protocol =
            headers.remove(UPGRADE).filter(|_| head.status == StatusCode::SWITCHING_PROTOCOLS);
        fields::remove_hop_by_hop(&mut headers);
        if let Some(protocol) = protocol {
            headers
                .extend([(UPGRADE, protocol), (CONNECTION, HeaderValue::from_static("upgrade"))]);
        }
        headers.append(VIA, forward::via(head.version));
        if !headers.contains_key(DATE) {
            fields::set(&mut headers, DATE, httpdate::fmt_http_date(SystemTime::now()));
        }
        // An event stream may rightly be silent for long.
        let mut response = Response::new(if fields::is_event_stream(&headers) {
            Body::new(body)
        } else {
            Body::new(Paced::download(body, self.timeout))
        });
        *response.status_mut() = head.status;
        *response.headers_mut() = headers;
        *response.extensions_mut() = head.extensions;
        response
    }
}
