//! Opens a socket to one server of an upstream.

use std::io::{self, IoSlice};
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::Uri;
use http::uri::Scheme;
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf, Take};
use tokio::net::UnixStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tower::ServiceExt;

use super::failure::AttemptError;
use crate::config::values::OriginUrl;
use crate::descriptors::{self, Use};
use crate::origin::OriginError;

/// hyper doubles a connection's buffer whenever a read fills it, and keeps it. This stops it at 32 KiB.
pub const MAX_READ: usize = (32 << 10) - 1;

#[derive(Clone)]
pub struct Dialer {
    tcp: HttpConnector,
    tls: TlsConnector,
    /// Covers the DNS look-up, the connection and the TLS handshake together.
    time_limit: Duration,
}

trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Transport for S {}

/// A socket that hides write errors. An origin may reject an upload and close without reading it,
/// and its reply must still be read. If there is no reply, the read reports the error.
pub struct OriginSocket(Take<Box<dyn Transport>>);

impl Dialer {
    pub fn new(tls: ClientConfig, time_limit: Duration) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // hyper splits this among a name's addresses, so that a dead one leaves time for the next.
        tcp.set_connect_timeout(Some(time_limit));
        Self { tcp, tls: Arc::new(tls).into(), time_limit }
    }

    pub async fn connect(&self, url: &OriginUrl) -> Result<OriginSocket, AttemptError> {
        match timeout(self.time_limit, self.open(url)).await {
            Ok(stream) => stream.map(|stream| OriginSocket(stream.take(0))),
            Err(_) => {
                Err(AttemptError::because(OriginError::Unreachable, "connect_timeout is over"))
            }
        }
    }

    async fn open(&self, url: &OriginUrl) -> Result<Box<dyn Transport>, AttemptError> {
        if let Some(path) = &url.socket {
            let socket = UnixStream::connect(path).await.map_err(AttemptError::connecting)?;
            return Ok(Box::new(check_descriptor(socket)?));
        }
        let address = Uri::builder()
            .scheme(url.scheme.clone())
            .authority(url.authority.clone())
            .path_and_query("/")
            .build()
            .map_err(AttemptError::connecting)?;
        let tcp = self.tcp.clone().oneshot(address).await.map_err(AttemptError::connecting)?;
        let tcp = check_descriptor(tcp.into_inner())?;
        if url.scheme != Scheme::HTTPS {
            return Ok(Box::new(tcp));
        }
        let name =
            ServerName::try_from(url.bare_host().to_owned()).map_err(AttemptError::connecting)?;
        let tls = self.tls.connect(name, tcp).await.map_err(AttemptError::connecting)?;
        Ok(Box::new(tls))
    }
}

fn check_descriptor<S: AsRawFd>(socket: S) -> Result<S, OriginError> {
    if descriptors::may_keep(&socket, Use::Origin) {
        Ok(socket)
    } else {
        Err(OriginError::NoDescriptor)
    }
}

fn pending_if_failed<T>(written: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
    if let Poll::Ready(Err(_)) = written { Poll::Pending } else { written }
}

impl AsyncRead for OriginSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.0.set_limit(MAX_READ as u64);
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for OriginSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        pending_if_failed(Pin::new(self.0.get_mut()).poll_write(context, data))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        data: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        match data {
            // Usually a head without a body. A plain write is cheaper than a vectored one.
            [only] => self.poll_write(context, only),
            _ => pending_if_failed(Pin::new(self.0.get_mut()).poll_write_vectored(context, data)),
        }
    }

    fn is_write_vectored(&self) -> bool {
        self.0.get_ref().is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        pending_if_failed(Pin::new(self.0.get_mut()).poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(self.0.get_mut()).poll_shutdown(context)
    }
}
