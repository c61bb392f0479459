//! The connections to one server. Each runs in a task of its own.
//!
//! hyper-util's pool has one idle timeout for all its connections. Here each has its own end, from
//! the server's `Keep-Alive` or from its age.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, Request, Response, StatusCode};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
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

/// The limit on a response head, and on what is buffered of an upload.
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

/// Dropping it closes it.
struct OriginConnection {
    sender: SendRequest<Body>,
    task: AbortOnDropHandle<()>,
    retire_at: Option<Moment>,
    /// After this the server may close it, and a request could race with the close.
    usable_until: Moment,
}

/// A response's body. At its end the connection goes back to the pool.
pub struct OriginBody {
    incoming: Incoming,
    connection: Option<(OriginConnection, Arc<Client>)>,
    /// The server has answered a request's body with an error, so the rest of that is not sent.
    is_upload_refused: bool,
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
            let idle = self.take_idle();
            let is_reused = idle.is_some();
            let mut connection = match idle {
                Some(connection) => connection,
                None => Box::pin(self.connect()).await?,
            };
            match connection.sender.try_send_request(request).await {
                Ok(response) => {
                    let is_early = upload.strong_count() > 0;
                    return Ok(self.received(response, connection, is_early));
                }
                Err(mut error) => match error.take_message() {
                    Some(unsent) if is_reused => request = unsent,
                    _ => return Err(AttemptError::of(&error.into_error())),
                },
            }
        }
    }

    fn take_idle(&self) -> Option<OriginConnection> {
        loop {
            let connection = self.idle.lock().pop()?;
            if Moment::now() < connection.usable_until && connection.sender.is_ready() {
                return Some(connection);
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
            task: AbortOnDropHandle::new(tokio::spawn(driver.with_upgrades().map(drop))),
            retire_at: lifetime(&self.url).map(|lifetime| Moment::now() + lifetime),
            usable_until: Moment::default(),
        })
    }

    fn received(
        self: &Arc<Self>,
        response: Response<Incoming>,
        mut connection: OriginConnection,
        is_early: bool,
    ) -> Response<OriginBody> {
        let status = response.status();
        // A server that answers before the end of an upload may not find the next request's start.
        if is_early {
            connection.retire_at = Some(Moment::default());
        }
        // The server's idle timer may start now, however long we take to read the body.
        let idle_end = Moment::now() + self.idle_time(status, response.headers());
        connection.usable_until = connection.retire_at.map_or(idle_end, |end| end.min(idle_end));
        let mut response = response.map(|incoming| OriginBody {
            incoming,
            connection: Some((connection, self.clone())),
            is_upload_refused: is_early && status.as_u16() >= 400,
        });
        if response.body().is_end_stream() {
            response.body_mut().release();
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
    /// Waits until it has sent the rest of an upload, or has handed its socket to a tunnel.
    async fn finish(mut self, client: Arc<Client>) {
        if self.sender.ready().await.is_ok() {
            client.idle.lock().push(self);
        } else {
            self.task.await.ok();
        }
    }
}

impl OriginBody {
    fn release(&mut self) {
        let Some((connection, client)) = self.connection.take() else { return };
        if connection.sender.is_ready() {
            client.idle.lock().push(connection);
        } else if !self.is_upload_refused {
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
        let frame = ready!(Pin::new(&mut self.incoming).poll_frame(context));
        if frame.is_none() || self.incoming.is_end_stream() {
            self.release();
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
