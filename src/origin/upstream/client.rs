//! The connections to one server.
//!
//! A connection has no task of its own. The request that uses it drives it, and then that request's
//! response body does, so nothing crosses between tasks. Only an upload that is answered early needs one.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, Request, Response, StatusCode};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::task::coop::unconstrained;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::connect::Dialer;
use super::failure::AttemptError;
use crate::clock::Moment;
use crate::config::file;
use crate::config::values::OriginUrl;
use crate::policy::fields;

/// Connections to a host name are replaced this often. Otherwise a busy one would never see a DNS change.
const NAME_LIFETIME: Duration = Duration::from_secs(10);

/// The buffer of each connection, and so also the limit on a response head.
const MAX_BUFFER: usize = 128 << 10;
const MAX_FIELDS: usize = 1000;

const REAP_INTERVAL: Duration = Duration::from_millis(500);

pub struct Client {
    url: OriginUrl,
    dialer: Dialer,
    idle_timeout: Duration,
    /// For the rest of an upload that has been answered early.
    time_limit: Duration,
    /// The most recently used is last.
    idle: Mutex<Vec<OriginConnection>>,
}

struct OriginConnection {
    sender: SendRequest<Body>,
    /// `None` once the connection has ended.
    driver: Option<BoxFuture<'static, ()>>,
    retire_at: Option<Moment>,
    /// After this the server may close it, and a request could race with the close.
    usable_until: Moment,
}

/// A response's body. At its end the connection goes back to the pool.
pub struct OriginBody {
    incoming: Incoming,
    connection: Option<(OriginConnection, Arc<Client>)>,
    has_error_status: bool,
}

impl Client {
    pub fn start(url: OriginUrl, dialer: Dialer, settings: &file::Upstream) -> Arc<Self> {
        let client = Arc::new(Self {
            url,
            dialer,
            idle_timeout: settings.idle_timeout.0,
            time_limit: settings.timeout.0,
            idle: Mutex::default(),
        });
        tokio::spawn(reap(Arc::downgrade(&client)));
        client
    }

    pub async fn send(
        self: &Arc<Self>,
        mut request: Request<Body>,
    ) -> Result<Response<OriginBody>, AttemptError> {
        let upload = upload_token(request.body_mut());
        loop {
            let idle = self.take_idle().await;
            let is_reused = idle.is_some();
            let mut connection = match idle {
                Some(connection) => connection,
                None => Box::pin(self.connect()).await?,
            };
            let mut response = pin!(unconstrained(connection.sender.try_send_request(request)));
            let response = poll_fn(|context| {
                connection.drive(context);
                response.as_mut().poll(&mut noop_context())
            });
            match response.await {
                Ok(response) => {
                    let is_still_uploading = upload.strong_count() > 0;
                    if is_still_uploading {
                        connection.detach();
                    }
                    return Ok(self.received(response, connection).await);
                }
                Err(mut error) => match error.take_message() {
                    Some(unsent) if is_reused => request = unsent,
                    _ => return Err(AttemptError::of(&error.into_error())),
                },
            }
        }
    }

    async fn take_idle(&self) -> Option<OriginConnection> {
        loop {
            let mut connection = self.idle.lock().pop()?;
            if Moment::now() < connection.usable_until {
                // Poll once to see whether the server has closed it. tokio's coop budget could hide that.
                unconstrained(async { connection.drive(&mut noop_context()) }).await;
                if connection.is_ready() {
                    return Some(connection);
                }
            }
        }
    }

    async fn connect(&self) -> Result<OriginConnection, AttemptError> {
        let socket = TokioIo::new(self.dialer.connect(&self.url).await?);
        // As lenient as curl and browsers. None of these can silently change where a body ends.
        let handshake = http1::Builder::new()
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .max_headers(MAX_FIELDS)
            .max_buf_size(MAX_BUFFER)
            .handshake(socket);
        let (sender, driver) = handshake.await.map_err(AttemptError::connecting)?;
        Ok(OriginConnection {
            sender,
            driver: Some(driver.with_upgrades().map(drop).boxed()),
            retire_at: lifetime(&self.url).map(|lifetime| Moment::now() + lifetime),
            usable_until: Moment::default(),
        })
    }

    async fn received(
        self: &Arc<Self>,
        response: Response<Incoming>,
        mut connection: OriginConnection,
    ) -> Response<OriginBody> {
        let status = response.status();
        // The server's idle timer may start now, however long we take to read the body.
        let idle_end = Moment::now() + self.idle_time(status, response.headers());
        connection.usable_until = connection.retire_at.map_or(idle_end, |end| end.min(idle_end));
        let mut response = response.map(|incoming| OriginBody {
            incoming,
            connection: Some((connection, self.clone())),
            has_error_status: status.as_u16() >= 400,
        });
        if response.body().is_end_stream() {
            poll_fn(|context| {
                response.body_mut().release(context);
                Poll::Ready(())
            })
            .await;
        }
        response
    }

    fn idle_time(&self, status: StatusCode, headers: &HeaderMap) -> Duration {
        // A body after a 204 would be taken for the next response.
        let announces_body = || {
            headers.contains_key(TRANSFER_ENCODING)
                || headers.get(CONTENT_LENGTH).is_some_and(|length| length != "0")
        };
        if status == StatusCode::NO_CONTENT && announces_body() {
            return Duration::ZERO;
        }
        match keep_alive_timeout(headers) {
            // Stop early, so that a request does not race with the server's close.
            Some(stated) => self.idle_timeout.min(stated / 4 * 3),
            None => self.idle_timeout,
        }
    }
}

fn keep_alive_timeout(headers: &HeaderMap) -> Option<Duration> {
    for parameter in fields::list(headers, "keep-alive") {
        let (name, value) = fields::split_once(parameter, b'=');
        if name.eq_ignore_ascii_case(b"timeout")
            && let Some(seconds) = value.and_then(fields::number)
        {
            return Some(Duration::from_secs(seconds));
        }
    }
    None
}

/// No-op waker: this task polls the connection itself, so a real waker would only cause a wasted
/// poll. Use it inside `unconstrained`, or a yield for tokio's coop budget would never be woken.
fn noop_context() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

/// Returns a token that is alive until hyper has sent the whole body and dropped it.
fn upload_token(body: &mut Body) -> Weak<()> {
    if body.is_end_stream() {
        return Weak::new();
    }
    let token = Arc::new(());
    let watcher = Arc::downgrade(&token);
    let watched = std::mem::take(body).inspect_frame(move |_| {
        let _owned_by_body = &token;
    });
    *body = Body::new(watched);
    watcher
}

fn lifetime(url: &OriginUrl) -> Option<Duration> {
    let is_address = url.bare_host().parse::<std::net::IpAddr>().is_ok();
    if is_address { None } else { Some(NAME_LIFETIME) }
}

async fn reap(client: Weak<Client>) {
    while let Some(client) = client.upgrade() {
        let now = Moment::now();
        client.idle.lock().retain(|connection| now < connection.usable_until);
        drop(client);
        sleep(REAP_INTERVAL).await;
    }
}

impl OriginConnection {
    fn drive(&mut self, context: &mut Context) {
        if let Some(driver) = &mut self.driver
            && driver.as_mut().poll(context).is_ready()
        {
            self.driver = None;
        }
    }

    fn is_ready(&self) -> bool {
        self.driver.is_some() && self.sender.is_ready()
    }

    /// Moves the connection to a task of its own, and retires it. An upload must go on while no one
    /// reads the response, because its client may read only after it has sent everything.
    fn detach(&mut self) {
        if let Some(driver) = self.driver.take() {
            let task = AbortOnDropHandle::new(tokio::spawn(driver));
            self.driver = Some(task.map(drop).boxed());
        }
        self.retire_at = Some(Moment::default());
    }

    /// Sends the rest of an upload, or hands the socket to a tunnel.
    async fn finish(mut self, client: Arc<Client>) {
        poll_fn(|context| {
            self.drive(context);
            let is_reusable = matches!(self.sender.poll_ready(context), Poll::Ready(Ok(())));
            if is_reusable || self.driver.is_none() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        if self.is_ready() {
            client.idle.lock().push(self);
        }
    }
}

impl OriginBody {
    fn release(&mut self, context: &mut Context) {
        let Some((mut connection, client)) = self.connection.take() else { return };
        if !connection.is_ready() {
            connection.drive(context);
        }
        if connection.is_ready() {
            client.idle.lock().push(connection);
        } else if connection.driver.is_some() && !self.has_error_status {
            tokio::spawn(timeout(client.time_limit, connection.finish(client)));
        }
    }
}

impl http_body::Body for OriginBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { incoming, connection, .. } = &mut *self;
        let mut frame = Pin::new(&mut *incoming).poll_frame(context);
        if frame.is_pending()
            && let Some((connection, _)) = connection
        {
            connection.drive(context);
            frame = Pin::new(&mut *incoming).poll_frame(context);
        }
        let frame = ready!(frame);
        if frame.is_none() || self.incoming.is_end_stream() {
            self.release(context);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_connections_to_a_name_are_replaced() {
        let urls = ["http://localhost:1", "http://127.0.0.1:1", "http://[::1]:1"];
        assert_eq!(
            urls.map(|url| lifetime(&url.parse().unwrap())),
            [Some(NAME_LIFETIME), None, None]
        );
    }
}
