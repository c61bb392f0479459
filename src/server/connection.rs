//! One client's connection: TLS if there is any, and then HTTP/1 or HTTP/2.

use std::convert::Infallible;
use std::future::{poll_fn, ready};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use axum::body::Body;
use futures_util::future::Either::{Left, Right};
use futures_util::{FutureExt, TryFutureExt};
use http::header::{CONNECTION, HeaderValue, UPGRADE};
use http::{Request, Response, StatusCode};
use http_body::Body as _;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::head::{MAX_FIELDS, MAX_HEAD, Refusal};
use super::inbound::REFUSED_METHOD;
use super::short_way::ShortWay;
use super::socket::{ConnectionFlags, Socket};
use super::streams::{ActiveStreams, StreamExecutor};
use crate::descriptors::Use;
use crate::service::{ClientLink, Problem};

const MAX_STREAMS: u32 = 200;

/// Bounds what is buffered for one connection or stream, in each direction.
const MAX_BUFFER: usize = 128 << 10;

pub trait Handler:
    Service<
        Request<Incoming>,
        Response = Response<Body>,
        Error = Infallible,
        Future: Send + 'static,
    > + Send
    + 'static
{
}

impl<S> Handler for S where
    S: Service<
            Request<Incoming>,
            Response = Response<Body>,
            Error = Infallible,
            Future: Send + 'static,
        > + Send
        + 'static
{
}

/// Answers a request that hyper never gets to see.
pub type Refuse = Arc<dyn Fn(Problem) -> Response<Body> + Send + Sync>;

pub struct ConnectionSettings {
    pub client_timeout: Duration,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub usage: Use,
}

pub struct ClientConnection {
    pub settings_now: ConnectionSettings,
    pub flags: Arc<ConnectionFlags>,
    pub client: Arc<ClientLink>,
    pub closing: CancellationToken,
    pub refuse: Refuse,
}

impl ClientConnection {
    pub async fn serve(
        self,
        stream: TcpStream,
        permit: OwnedSemaphorePermit,
        (service, short_way): (impl Handler, Option<ShortWay>),
    ) {
        let time_limit = self.settings_now.client_timeout;
        // Boxed, so that a handshake's room is not kept for as long as the connection.
        let open = Box::pin(async {
            let stream = match &self.settings_now.tls {
                Some(config) => Either::Right(Box::new(
                    TlsAcceptor::from(config.clone()).accept(stream).await.ok()?,
                )),
                None => Either::Left(stream),
            };
            let flags = self.flags.clone();
            let client = self.client.clone();
            let mut socket = Socket::new(stream, short_way, time_limit, flags, client, permit);
            Some((socket.opens_with_preface().await.ok()?, socket))
        });
        match self.closing.run_until_cancelled(timeout(time_limit, open)).await {
            Some(Ok(Some((true, socket)))) => Box::pin(self.serve_http2(socket, service)).await,
            Some(Ok(Some((false, socket)))) => self.serve_http1(socket, service).await,
            _ => {}
        }
    }

    async fn serve_http1(self, socket: Socket, service: impl Handler) {
        let flags = self.flags.clone();
        let refuse = self.refuse;
        let service = service_fn(move |request: Request<Incoming>| {
            if let Some(&Refusal { status, code, detail }) = flags.refusal.get()
                && request.method() == REFUSED_METHOD
            {
                return Left(ready(Ok(refuse(Problem::new(status, code, detail)))));
            }
            let is_plain =
                request.body().is_end_stream() && !request.headers().contains_key(UPGRADE);
            let flags = (!is_plain).then(|| flags.clone());
            Right(service.call(request).map_ok(move |mut response| {
                if let Some(flags) = flags {
                    note_response(&mut response, &flags);
                }
                response
            }))
        });
        // The socket keeps the time limit on a head.
        let mut http = http1::Builder::new();
        http.header_read_timeout(None)
            .half_close(true)
            .max_headers(MAX_FIELDS)
            .max_buf_size(MAX_BUFFER);
        let mut connection = http.serve_connection(TokioIo::new(socket), service).with_upgrades();
        // A `oneshot` is polled without a lock, unlike the token, and this is polled for every request.
        let (close, mut closing) = oneshot::channel();
        let _relay = AbortOnDropHandle::new(tokio::spawn(
            self.closing.cancelled_owned().map(|()| close.send(())),
        ));
        loop {
            let idle = poll_fn(|_| {
                let is_idle = self.flags.has_idle_buffer.load(Ordering::Relaxed);
                // No waker: only the connection sets this, and it has just been polled.
                if is_idle { Poll::Ready(()) } else { Poll::Pending }
            });
            tokio::select! {
                biased;
                _ = &mut connection => return,
                _ = &mut closing => break,
                () = idle => {}
            }
            // hyper never shrinks the buffer of an idle connection, so it starts anew.
            let Some(mut parts) = connection.into_parts() else { return };
            parts.io.inner_mut().free_buffers();
            connection = http.serve_connection(parts.io, parts.service).with_upgrades();
        }
        Pin::new(&mut connection).graceful_shutdown();
        connection.await.ok();
    }

    async fn serve_http2(self, socket: Socket, service: impl Handler) {
        let busy = ActiveStreams::default();
        let watcher = busy.clone();
        let service = service_fn(move |request| watcher.during(service.call(request)));
        let mut http = http2::Builder::new(StreamExecutor {
            client_timeout: self.settings_now.client_timeout,
        });
        http.timer(TokioTimer::new())
            .max_header_list_size(MAX_HEAD as u32)
            .max_concurrent_streams(MAX_STREAMS)
            .max_send_buf_size(MAX_BUFFER);
        let mut connection = pin!(http.serve_connection(TokioIo::new(socket), service));
        let mut said_goodbye = false;
        loop {
            tokio::select! {
                _ = &mut connection => return,
                () = self.closing.cancelled(), if !said_goodbye => {}
                () = tokio::time::sleep(self.settings_now.client_timeout / 2) => {
                    if self.flags.wrote.swap(false, Ordering::Relaxed) || busy.is_busy() {
                        continue;
                    }
                    if said_goodbye {
                        return;
                    }
                }
            }
            said_goodbye = true;
            connection.as_mut().graceful_shutdown();
        }
    }
}

fn note_response(response: &mut Response<Body>, flags: &ConnectionFlags) {
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        flags.is_tunnel.store(true, Ordering::Relaxed);
    } else if flags.is_uploading.load(Ordering::Relaxed) && !response.status().is_success() {
        // The rest of the upload may never be read, so the client must not send another request here.
        // After a success, curl would take this as a sign to stop sending.
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
}
