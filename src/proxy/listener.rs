//! The accept loop. `axum::serve` has no timeouts, no limit on connections and no `TCP_NODELAY`.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::body::Body;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::Service;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::warn;

use super::socket::{Signals, Socket};
use crate::route::Peer;

const MAX_CONNECTIONS: usize = 100_000;
const BACKLOG: u32 = 4096;

const MAX_HEAD: usize = 64 << 10;

/// Bounds what is buffered for one connection, in each direction.
const MAX_BUFFER: usize = 128 << 10;

#[derive(Clone, Default)]
pub struct Shutdown {
    pub begun: CancellationToken,
    pub connections: TaskTracker,
}

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
    client_timeout: Duration,
}

impl Listener {
    pub fn bind(address: SocketAddr, client_timeout: Duration) -> Result<Self, String> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            // Accepted sockets inherit it. It finds the dead peer of an idle tunnel or stream.
            socket.set_keepalive(true)?;
            socket.bind(address)?;
            let socket = socket.listen(BACKLOG)?;
            std::io::Result::Ok(Self { address: socket.local_addr()?, socket, client_timeout })
        };
        bind().map_err(|error| format!("cannot listen on {address}: {error}"))
    }

    pub async fn serve_router(self, router: axum::Router, shutdown: Shutdown) {
        self.serve(|_, _| TowerToHyperService::new(router.clone()), shutdown).await;
    }

    /// Accepts connections until the shutdown begins.
    pub async fn serve<S>(self, service_for: impl Fn(Peer, Arc<Signals>) -> S, shutdown: Shutdown)
    where
        S: Service<Request<Incoming>, Response = Response<Body>, Error = Infallible>
            + Send
            + 'static,
        S::Future: Send + 'static,
    {
        let mut http = Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(self.client_timeout)
            .max_header_size(MAX_HEAD)
            .max_buf_size(MAX_BUFFER);
        let (http, places) = (Arc::new(http), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        let accept = async {
            while let Ok(place) = places.clone().acquire_owned().await {
                let (stream, peer) = self.accept().await;
                let signals = Arc::<Signals>::default();
                let service =
                    service_for(Peer { ip: peer.ip().to_canonical(), tls: false }, signals.clone());
                let socket = Socket::new(stream, self.client_timeout, signals.clone(), place);
                let (http, closing) = (http.clone(), shutdown.begun.child_token());
                shutdown.connections.spawn(async move {
                    let mut connection =
                        pin!(http.serve_connection(TokioIo::new(socket), service).with_upgrades());
                    match closing.run_until_cancelled(&mut connection).await {
                        Some(ended) => signals
                            .timed_out
                            .store(ended.is_err_and(|error| error.is_timeout()), Ordering::Relaxed),
                        None => {
                            connection.as_mut().graceful_shutdown();
                            connection.await.ok();
                        }
                    }
                });
            }
        };
        shutdown.begun.run_until_cancelled(accept).await;
    }

    async fn accept(&self) -> (tokio::net::TcpStream, SocketAddr) {
        let mut reported = false;
        loop {
            match self.socket.accept().await {
                Ok((stream, peer)) => {
                    stream.set_nodelay(true).ok();
                    return (stream, peer);
                }
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
                // Usually out of file descriptors, which trying again at once cannot cure.
                Err(error) => {
                    if !std::mem::replace(&mut reported, true) {
                        warn!(%error, "cannot accept connections");
                    }
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}
