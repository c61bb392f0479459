//! The accept loop. `axum::serve` has no timeouts, no limit on connections and no `TCP_NODELAY`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::warn;

use super::connection::{ClientConnection, ConnectionSettings, Handler, Refuse};
use super::short_way::ShortWay;
use super::socket::turn_away;
use crate::clock::log_limit;
use crate::descriptors;
use crate::route::Peer;
use crate::service::ClientLink;

const MAX_CONNECTIONS: usize = 100_000;
/// Each holds a descriptor of the reserve for a moment.
const MAX_BEING_REFUSED: usize = 16;
const BACKLOG: u32 = 4096;

/// Closing an idle connection races with its next request. One that is in use sends that request
/// within this time, and is told in the response to close.
const LAST_CALL: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub struct Shutdown {
    no_more: CancellationToken,
    closing: CancellationToken,
    pub connections: TaskTracker,
}

impl Shutdown {
    /// Stops accepting, and waits for the requests under way.
    pub async fn drain(&self) {
        self.no_more.cancel();
        self.connections.close();
        timeout(LAST_CALL, self.connections.wait()).await.ok();
        self.closing.cancel();
        self.connections.wait().await;
    }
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
            // Accepted sockets inherit it. It finds the dead peer of an idle tunnel or stream.
            socket.set_keepalive(true)?;
            socket.bind(address)?;
            let socket = socket.listen(BACKLOG)?;
            std::io::Result::Ok(Self { address: socket.local_addr()?, socket })
        };
        bind().map_err(|error| format!("cannot listen on {address}: {error}"))
    }

    /// Accepts connections until the shutdown begins. Each is served with the settings that are in force when it opens.
    pub async fn serve<S: Handler>(
        self,
        settings_now: impl Fn() -> ConnectionSettings,
        service_for: impl Fn(Arc<ClientLink>) -> (S, Option<ShortWay>),
        refuse: Refuse,
        shutdown: Shutdown,
    ) {
        let _counted = shutdown.connections.token();
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let start = |stream: TcpStream,
                     peer: SocketAddr,
                     settings_now: ConnectionSettings,
                     permit| {
            stream.set_nodelay(true).ok();
            let tls = settings_now.tls.is_some();
            let client = ClientLink::new(Peer { ip: peer.ip().to_canonical(), tls });
            let service = service_for(client.clone());
            let closing = shutdown.closing.child_token();
            let refuse = refuse.clone();
            let connection =
                ClientConnection { settings_now, flags: Arc::default(), client, closing, refuse };
            shutdown.connections.spawn(connection.serve(stream, permit, service));
        };
        let accept = async {
            let refusals = Arc::new(Semaphore::new(MAX_BEING_REFUSED));
            let log_limit = log_limit();
            while let Ok(refusal) = refusals.clone().acquire_owned().await {
                let (stream, peer) = self.accept().await;
                let settings_now = settings_now();
                match permits.clone().try_acquire_owned() {
                    Ok(permit) if descriptors::may_keep(&stream, settings_now.usage) => {
                        start(stream, peer, settings_now, permit);
                    }
                    _ => {
                        if log_limit.check().is_ok() {
                            warn!(
                                "new connections are refused; raise the hard limit on open files"
                            );
                        }
                        if settings_now.tls.is_none() {
                            tokio::spawn(turn_away(stream).map(|()| drop(refusal)));
                        }
                    }
                }
            }
        };
        shutdown.no_more.run_until_cancelled(accept).await;

        // Closing the socket would reset those that the kernel has accepted already.
        let Ok(socket) = self.socket.into_std() else { return };
        for (stream, peer) in std::iter::from_fn(|| socket.accept().ok()).take(BACKLOG as usize) {
            let stream = stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream));
            if let (Ok(stream), Ok(permit)) = (stream, permits.clone().try_acquire_owned()) {
                start(stream, peer, settings_now(), permit);
            }
        }
    }

    async fn accept(&self) -> (TcpStream, SocketAddr) {
        let mut reported = false;
        loop {
            match self.socket.accept().await {
                Ok(accepted) => return accepted,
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
