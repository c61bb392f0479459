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
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tower::ServiceExt;

use super::failure::Failure;
use crate::config::values::OriginUrl;
use crate::descriptors::{self, Use};
use crate::origin::OriginError;

#[derive(Clone)]
pub struct Connector {
    tcp: HttpConnector,
    tls: TlsConnector,
    /// For the name's look-up, the connection and the TLS handshake together.
    time_limit: Duration,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// An origin may refuse an upload and close without reading it. So a failed write does not end the
/// exchange: the reading side brings that reply, or else the error.
pub struct OriginSocket(Box<dyn Stream>);

impl Connector {
    pub fn new(tls: ClientConfig, time_limit: Duration) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // It shares this among a name's addresses, so that a dead one leaves time for the next.
        tcp.set_connect_timeout(Some(time_limit));
        Self { tcp, tls: Arc::new(tls).into(), time_limit }
    }

    pub async fn connect(&self, url: &OriginUrl) -> Result<OriginSocket, Failure> {
        let stream = timeout(self.time_limit, self.open(url)).await;
        let timed_out = |_| Failure::because(OriginError::Unreachable, "connect_timeout is over");
        stream.map_err(timed_out)?.map(OriginSocket)
    }

    async fn open(&self, url: &OriginUrl) -> Result<Box<dyn Stream>, Failure> {
        if let Some(path) = &url.socket {
            let socket = UnixStream::connect(path).await.map_err(Failure::connecting)?;
            return Ok(Box::new(kept(socket)?));
        }
        let address = Uri::builder().scheme(url.scheme.clone()).authority(url.authority.clone());
        let address = address.path_and_query("/").build().map_err(Failure::connecting)?;
        let tcp = self.tcp.clone().oneshot(address).await.map_err(Failure::connecting)?;
        let tcp = kept(tcp.into_inner())?;
        if url.scheme != Scheme::HTTPS {
            return Ok(Box::new(tcp));
        }
        let name = ServerName::try_from(url.bare_host().to_owned()).map_err(Failure::connecting)?;
        Ok(Box::new(self.tls.connect(name, tcp).await.map_err(Failure::connecting)?))
    }
}

fn kept<S: AsRawFd>(socket: S) -> Result<S, OriginError> {
    descriptors::may_keep(&socket, Use::Origin).then_some(socket).ok_or(OriginError::NoDescriptor)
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
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for OriginSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        pending_if_failed(Pin::new(&mut self.0).poll_write(context, data))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        data: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        match data {
            // A head alone. The kernel has a shorter way for one piece.
            [only] => self.poll_write(context, only),
            _ => pending_if_failed(Pin::new(&mut self.0).poll_write_vectored(context, data)),
        }
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        pending_if_failed(Pin::new(&mut self.0).poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
