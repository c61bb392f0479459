//! The accept loop. `axum::serve` has no timeouts, no limit on connections and no `TCP_NODELAY`.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::service::Service;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::warn;

use super::socket::Socket;
use crate::route::Peer;

const MAX_CONNECTIONS: usize = 100_000;
const BACKLOG: u32 = 4096;

/// Also the idle timeout, so it lies above the 60 s after which most load balancers close first.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);

/// Bounds a request head, and what is buffered for a slow reader.
const MAX_BUFFER: usize = 64 << 10;

#[derive(Clone, Default)]
pub struct Shutdown {
    pub begun: CancellationToken,
    pub connections: TaskTracker,
}

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    pub fn bind(address: SocketAddr) -> Result<Self, String> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let socket = socket.listen(BACKLOG)?;
            std::io::Result::Ok(Self { address: socket.local_addr()?, socket })
        };
        bind().map_err(|error| format!("cannot listen on {address}: {error}"))
    }

    pub async fn serve_router(self, router: axum::Router, shutdown: Shutdown) {
        self.serve(|_| TowerToHyperService::new(router.clone()), shutdown).await;
    }

    /// Accepts connections until the shutdown begins.
    pub async fn serve<S>(self, service_for: impl Fn(Peer) -> S, shutdown: Shutdown)
    where
        S: Service<Request<Incoming>, Response = Response<Body>, Error = Infallible>
            + Send
            + 'static,
        S::Future: Send + 'static,
    {
        let mut http = Builder::new(TokioExecutor::new());
        http.http1()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(MAX_BUFFER);
        let (http, places) =
            (Arc::new(http.http1_only()), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        let accept = async {
            while let Ok(place) = places.clone().acquire_owned().await {
                let (stream, peer) = self.accept().await;
                let service = service_for(Peer { ip: peer.ip().to_canonical(), tls: false });
                let (http, closing) = (http.clone(), shutdown.begun.child_token());
                shutdown.connections.spawn(async move {
                    let mut connection =
                        pin!(http.serve_connection(TokioIo::new(Socket::new(stream)), service));
                    if closing.run_until_cancelled(&mut connection).await.is_none() {
                        connection.as_mut().graceful_shutdown();
                        connection.await.ok();
                    }
                    drop(place);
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
