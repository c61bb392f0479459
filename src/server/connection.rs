//! One client's connection: TLS if there is any, and then HTTP/1 or HTTP/2.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::body::Body;
use futures_util::FutureExt;
use futures_util::future::Either::{Left, Right};
use futures_util::future::select;
use http::{Request, Response};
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

use super::socket::{ConnectionFlags, Socket};
use super::streams::{ActiveStreams, StreamExecutor};
use crate::descriptors::Use;

const MAX_HEAD: u32 = 64 << 10;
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

pub struct ConnectionSettings {
    pub client_timeout: Duration,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub usage: Use,
}

pub struct Connection {
    pub settings_now: ConnectionSettings,
    pub flags: Arc<ConnectionFlags>,
    pub closing: CancellationToken,
}

impl Connection {
    pub async fn serve(
        self,
        stream: TcpStream,
        permit: OwnedSemaphorePermit,
        service: impl Handler,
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
            let mut socket = Socket::new(stream, time_limit, self.flags.clone(), permit);
            Some((socket.opens_with_preface().await.ok()?, socket))
        });
        match self.closing.run_until_cancelled(timeout(time_limit, open)).await {
            Some(Ok(Some((true, socket)))) => Box::pin(self.serve_http2(socket, service)).await,
            Some(Ok(Some((false, socket)))) => self.serve_http1(socket, service).await,
            _ => {}
        }
    }

    async fn serve_http1(self, socket: Socket, service: impl Handler) {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(self.settings_now.client_timeout)
            .max_header_size(MAX_HEAD as usize)
            .max_buf_size(MAX_BUFFER);
        let mut connection =
            pin!(http.serve_connection(TokioIo::new(socket), service).with_upgrades());
        // A `oneshot` is polled without a lock, unlike the token, and this is polled for every request.
        let (close, closing) = oneshot::channel();
        let _relay = AbortOnDropHandle::new(tokio::spawn(
            self.closing.cancelled_owned().map(|()| close.send(())),
        ));
        match select(&mut connection, closing).await {
            Left((ended, _)) => self
                .flags
                .timed_out
                .store(ended.is_err_and(|error| error.is_timeout()), Ordering::Relaxed),
            Right(_) => {
                connection.as_mut().graceful_shutdown();
                connection.await.ok();
            }
        }
    }

    async fn serve_http2(self, socket: Socket, service: impl Handler) {
        let busy = ActiveStreams::default();
        let watcher = busy.clone();
        let service = service_fn(move |request| watcher.during(service.call(request)));
        let mut http = http2::Builder::new(StreamExecutor {
            client_timeout: self.settings_now.client_timeout,
        });
        http.timer(TokioTimer::new())
            .max_header_list_size(MAX_HEAD)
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
