//! Loopback ports that tests running in parallel cannot take from each other.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::net::{TcpListener, TcpSocket};

/// A listener with room in its backlog for a herd.
pub fn listen() -> TcpListener {
    bind_any_port().listen(4096).unwrap()
}

/// A port for a server that must come back at the same address after it is killed.
/// It lies below the range the kernel hands out, and each is offered once.
pub fn stable_address() -> SocketAddr {
    const FIRST: usize = 20_000;
    const COUNT: usize = 12_000;
    static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| fastrand::usize(..COUNT).into());

    let port = FIRST + NEXT.fetch_add(1, Ordering::Relaxed) % COUNT;
    (Ipv4Addr::LOCALHOST, u16::try_from(port).unwrap()).into()
}

/// Refuses connections for as long as it lives: bound, so nobody else gets it, but not listening.
pub struct ClosedPort(TcpSocket);

impl ClosedPort {
    pub fn reserve() -> Self {
        Self(bind_any_port())
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }
}

fn bind_any_port() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    socket
}
