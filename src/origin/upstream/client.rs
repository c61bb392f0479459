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

use super::connect::Connector;
use super::failure::Failure;
use crate::clock::Moment;
use crate::config::file;
use crate::config::values::OriginUrl;
use crate::policy::fields;

/// A name is looked up only for a new connection, and a busy one would never be replaced.
const NAME_LIFETIME: Duration = Duration::from_secs(10);

/// For each connection, so it is also the limit on a response head.
const MAX_BUFFER: usize = 128 << 10;
const MAX_FIELDS: usize = 1000;

const REAP_INTERVAL: Duration = Duration::from_millis(500);

pub struct Client {
    url: OriginUrl,
    connector: Connector,
    idle_timeout: Duration,
    /// For the rest of an upload that has been answered early.
    time_limit: Duration,
    /// The most recently used is last.
    idle: Mutex<Vec<Connection>>,
}

struct Connection {
    sender: SendRequest<Body>,
    /// `None` once the connection has ended.
    driver: Option<BoxFuture<'static, ()>>,
    retire_at: Option<Moment>,
    /// The server may close it from then on, and a request would cross with that.
    usable_until: Moment,
}

/// A response's body. At its end the connection goes back to the pool.
pub struct OriginBody {
    incoming: Incoming,
    connection: Option<(Connection, Arc<Client>)>,
    has_failed: bool,
}

impl Client {
    pub fn start(url: OriginUrl, connector: Connector, settings: &file::Upstream) -> Arc<Self> {
        let (idle_timeout, time_limit) = (settings.idle_timeout.0, settings.timeout.0);
        let client =
            Arc::new(Self { url, connector, idle_timeout, time_limit, idle: Mutex::default() });
        tokio::spawn(reap(Arc::downgrade(&client)));
        client
    }

    pub async fn send(
        self: &Arc<Self>,
        mut request: Request<Body>,
    ) -> Result<Response<OriginBody>, Failure> {
        let upload = watch(request.body_mut());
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
                response.as_mut().poll(&mut unwoken())
            });
            match response.await {
                Ok(response) => {
                    if upload.strong_count() > 0 {
                        connection.detach();
                    }
                    return Ok(self.received(response, connection).await);
                }
                Err(mut error) => match error.take_message() {
                    Some(unsent) if is_reused => request = unsent,
                    _ => return Err(Failure::of(&error.into_error())),
                },
            }
        }
    }

    async fn take_idle(&self) -> Option<Connection> {
        loop {
            let mut connection = self.idle.lock().pop()?;
            if Moment::now() < connection.usable_until {
                // Finds out whether the server has closed it. tokio's budget must not hide that.
                unconstrained(async { connection.drive(&mut unwoken()) }).await;
                if connection.is_ready() {
                    return Some(connection);
                }
            }
        }
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        let socket = TokioIo::new(self.connector.connect(&self.url).await?);
        // What curl and browsers read. None of it changes where a body ends without our noticing.
        let handshake = http1::Builder::new()
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .max_headers(MAX_FIELDS)
            .max_buf_size(MAX_BUFFER)
            .handshake(socket);
        let (sender, driver) = handshake.await.map_err(Failure::connecting)?;
        Ok(Connection {
            sender,
            driver: Some(driver.with_upgrades().map(drop).boxed()),
            retire_at: lifetime(&self.url).map(|lifetime| Moment::now() + lifetime),
            usable_until: Moment::default(),
        })
    }

    async fn received(
        self: &Arc<Self>,
        response: Response<Incoming>,
        mut connection: Connection,
    ) -> Response<OriginBody> {
        let (status, headers) = (response.status(), response.headers());
        // The server's clock may start here, however long we take over the body.
        let idle_end = Moment::now() + self.idle_time(status, headers);
        connection.usable_until = connection.retire_at.map_or(idle_end, |end| end.min(idle_end));
        let (connection, has_failed) = (Some((connection, self.clone())), status.as_u16() >= 400);
        let mut response = response.map(|incoming| OriginBody { incoming, connection, has_failed });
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
        if status == StatusCode::NO_CONTENT
            && (headers.contains_key(TRANSFER_ENCODING)
                || headers.get(CONTENT_LENGTH).is_some_and(|it| it != "0"))
        {
            return Duration::ZERO;
        }
        let stated = fields::list(headers, "keep-alive").find_map(|parameter| {
            let (name, seconds) = fields::split_once(parameter, b'=');
            fields::number(seconds.filter(|_| name.eq_ignore_ascii_case(b"timeout"))?)
        });
        stated.map_or(self.idle_timeout, |seconds| {
            self.idle_timeout.min(Duration::from_secs(seconds) / 4 * 3)
        })
    }
}

/// For what only this task can bring about, by driving the connection. A real waker would have it
/// wake itself, and poll the whole request once more for nothing. tokio's budget must not apply.
fn unwoken() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

/// The result dangles once hyper has sent the whole body and dropped it.
fn watch(body: &mut Body) -> Weak<()> {
    if body.is_end_stream() {
        return Weak::new();
    }
    let token = Arc::new(());
    let watcher = Arc::downgrade(&token);
    *body = Body::new(std::mem::take(body).inspect_frame(move |_| _ = &token));
    watcher
}

fn lifetime(url: &OriginUrl) -> Option<Duration> {
    url.bare_host().parse::<std::net::IpAddr>().is_err().then_some(NAME_LIFETIME)
}

async fn reap(client: Weak<Client>) {
    while let Some(client) = client.upgrade() {
        let now = Moment::now();
        client.idle.lock().retain(|connection| now < connection.usable_until);
        drop(client);
        sleep(REAP_INTERVAL).await;
    }
}

impl Connection {
    fn drive(&mut self, context: &mut Context) {
        self.driver.take_if(|driver| driver.as_mut().poll(context).is_ready());
    }

    fn is_ready(&self) -> bool {
        self.driver.is_some() && self.sender.is_ready()
    }

    /// An upload must go on while no one reads the response: its client may read only afterwards.
    /// The connection is not used again.
    fn detach(&mut self) {
        let in_task = |driver| AbortOnDropHandle::new(tokio::spawn(driver)).map(drop).boxed();
        self.driver = self.driver.take().map(in_task);
        self.retire_at = Some(Moment::default());
    }

    /// Sends the rest of an upload, or hands the socket to a tunnel.
    async fn finish(mut self, client: Arc<Client>) {
        poll_fn(|context| {
            self.drive(context);
            match self.sender.poll_ready(context) {
                Poll::Ready(Ok(())) => Poll::Ready(()),
                _ if self.driver.is_none() => Poll::Ready(()),
                _ => Poll::Pending,
            }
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
        } else if connection.driver.is_some() && !self.has_failed {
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
        if let (Poll::Pending, Some((connection, _))) = (&frame, connection) {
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
