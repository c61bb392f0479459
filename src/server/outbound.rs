//! A response of the short way, until the socket has taken all of it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::AsyncWrite;
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::body_files::BodyFile;
/// Below this, copying costs less than the kernel's longer way for a vectored write.
pub const FLATTEN_UP_TO: usize = 4096;

/// A client's connection, without TLS or with it.
pub type ClientStream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

#[derive(Default)]
pub struct Outbound {
    /// What is left of it. A small body is copied in here too.
    pub head: Vec<u8>,
    body: Bytes,
    /// It holds the whole body.
    file: Option<Arc<BodyFile>>,
    pub can_send_files: bool,
}

impl Outbound {
    pub fn new(stream: &ClientStream) -> Self {
        Self { can_send_files: matches!(stream, Either::Left(_)), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.head.is_empty() && self.body.is_empty()
    }

    pub fn set_body(&mut self, body: Bytes, file: Option<Arc<BodyFile>>) {
        if self.head.len() + body.len() <= FLATTEN_UP_TO {
            self.head.extend_from_slice(&body);
        } else {
            self.body = body;
            self.file = file;
        }
    }

    /// Writes once.
    pub fn poll_write(
        &mut self,
        stream: &mut ClientStream,
        context: &mut Context,
    ) -> Poll<io::Result<usize>> {
        let pieces = [IoSlice::new(&self.head), IoSlice::new(&self.body)];
        let written = ready!(match (stream, &self.file) {
            (Either::Left(tcp), Some(file)) =>
                file.poll_send(tcp, context, &self.head, self.body.len()),
            (stream, _) if self.body.is_empty() => Pin::new(stream).poll_write(context, &self.head),
            (stream, _) => Pin::new(stream).poll_write_vectored(context, &pieces),
        })?;
        if written == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        let of_head = written.min(self.head.len());
        self.head.drain(..of_head);
        self.body.advance(written - of_head);
        if self.is_empty() {
            self.body = Bytes::new();
            self.file = None;
            self.head.shrink_to(FLATTEN_UP_TO);
        }
        Poll::Ready(Ok(written))
    }
}
