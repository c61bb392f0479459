//! Bare connections, for exchanges that an HTTP library would not let a test make.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::ports;
use super::wait::within_deadline;

pub struct Wire(TcpStream);

impl Wire {
    pub async fn to(address: SocketAddr) -> Self {
        Self::over(within_deadline("a connection", TcpStream::connect(address)).await.unwrap())
    }

    fn over(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        Self(stream)
    }

    /// A peer that refuses a message may close before its end, so what counts is what it sent back.
    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        let _ = within_deadline("the peer to read", self.0.write_all(bytes.as_ref())).await;
    }

    pub async fn send_all(&mut self, bytes: impl AsRef<[u8]>) {
        within_deadline("the peer to read", self.0.write_all(bytes.as_ref())).await.unwrap();
    }

    /// Sends until the peer takes no more, reads so many bytes, and then sends the rest.
    pub async fn send_while_reading(&mut self, bytes: impl AsRef<[u8]>, to_read: usize) {
        const STUCK: std::time::Duration = std::time::Duration::from_millis(300);
        let (mut unsent, mut read) = (bytes.as_ref(), vec![0; to_read]);
        while let Ok(Ok(sent @ 1..)) = tokio::time::timeout(STUCK, self.0.write(unsent)).await {
            unsent = &unsent[sent..];
        }
        within_deadline("the peer to send", self.0.read_exact(&mut read)).await.unwrap();
        self.send_all(unsent).await;
    }

    pub async fn half_close(&mut self) {
        self.0.shutdown().await.unwrap();
    }

    /// Reads up to and including `end`, and no further.
    pub async fn read_through(&mut self, end: &str) -> String {
        let mut read = Vec::new();
        while !read.ends_with(end.as_bytes()) {
            match within_deadline(&format!("{end:?}"), self.0.read_u8()).await {
                Ok(byte) => read.push(byte),
                Err(error) => panic!("no {end:?} in \"{}\": {error}", read.escape_ascii()),
            }
        }
        String::from_utf8_lossy(&read).into_owned()
    }

    /// Reads a message's head, and fails unless it begins with `start`.
    pub async fn expect_head(&mut self, start: &str) -> String {
        let head = self.read_through("\r\n\r\n").await;
        assert!(head.starts_with(start), "expected {start}, got {head}");
        head
    }

    /// Says that nothing more will be sent, and reads the rest. The peer may have closed already.
    pub async fn finish(mut self) -> String {
        let _ = self.0.shutdown().await;
        self.rest().await
    }

    /// All that comes until the peer closes or resets the connection.
    pub async fn rest(mut self) -> String {
        let mut read = Vec::new();
        let _ = within_deadline("the peer to close", self.0.read_to_end(&mut read)).await;
        String::from_utf8_lossy(&read).into_owned()
    }
}

/// An origin whose side of each connection the test plays by hand.
pub struct BareOrigin(TcpListener);

impl BareOrigin {
    pub fn start() -> Self {
        Self(ports::listen())
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    /// Puts it in place of the lab's scripted origin.
    pub fn config(&self) -> String {
        format!("upstreams.origin.url = 'http://{}'", self.address())
    }

    pub async fn accept(&self) -> Wire {
        Wire::over(within_deadline("the proxy to connect", self.0.accept()).await.unwrap().0)
    }
}
