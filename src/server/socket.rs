//! A client's socket, which gives up on a client who has stopped reading.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Sleep, sleep, timeout};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::head_scanner::HeadScanner;

const HEAD_TOO_SLOW: &[u8] = b"HTTP/1.1 408 Request Timeout\r\n\
    cache-status: herdgate; detail=head-too-slow\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";

const NO_DESCRIPTOR: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\n\
    cache-status: herdgate; detail=out-of-descriptors\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";

/// Below this, copying costs less than the kernel's longer way for a vectored write.
const FLATTEN_UP_TO: usize = 4096;

/// What a socket, its connection's task and its requests tell each other.
#[derive(Default)]
pub struct ConnectionFlags {
    pub ambiguous_framing: AtomicBool,
    pub timed_out: AtomicBool,
    pub wrote: AtomicBool,
}

type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub struct Socket {
    stream: Stream,
    /// Read to tell the protocol, and not yet handed on.
    ahead: Bytes,
    time_limit: Duration,
    stall: Option<Pin<Box<Sleep>>>,
    head: HeadScanner,
    flags: Arc<ConnectionFlags>,
    /// Held here so that a tunnel, which outlives its HTTP connection, still counts.
    _place: OwnedSemaphorePermit,
}

/// For a connection that cannot be kept.
pub async fn turn_away(mut stream: TcpStream) {
    const TIME_LIMIT: Duration = Duration::from_millis(250);
    // Closing with the request unread would reset the connection, and the reply could be lost.
    let refuse = async {
        stream.read_buf(&mut Vec::with_capacity(16 << 10)).await?;
        stream.write_all(NO_DESCRIPTOR).await
    };
    timeout(TIME_LIMIT, refuse).await.ok();
}

impl Socket {
    pub fn new(
        stream: Stream,
        time_limit: Duration,
        flags: Arc<ConnectionFlags>,
        permit: OwnedSemaphorePermit,
    ) -> Self {
        Self {
            stream,
            ahead: Bytes::new(),
            time_limit,
            stall: None,
            head: HeadScanner::default(),
            flags,
            _place: permit,
        }
    }

    /// Whether the client speaks HTTP/2. With TLS it has said so already, but this holds for both.
    pub async fn opens_with_preface(&mut self) -> io::Result<bool> {
        const PREFACE: &[u8] = b"PRI * HTTP/2.0";
        let mut start = Vec::with_capacity(1024);
        while start.len() < PREFACE.len() && PREFACE.starts_with(&start) {
            if self.stream.read_buf(&mut start).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        self.ahead = start.into();
        Ok(self.ahead.starts_with(PREFACE))
    }

    fn note_write(
        &mut self,
        context: &mut Context,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            self.head = HeadScanner::default();
            self.flags.wrote.store(true, Ordering::Relaxed);
        }
        self.watch(context, written)
    }

    fn watch<T>(
        &mut self,
        context: &mut Context,
        sent: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if sent.is_ready() {
            self.stall = None;
            return sent;
        }
        let time_limit = self.time_limit;
        ready!(
            self.stall.get_or_insert_with(|| Box::pin(sleep(time_limit))).as_mut().poll(context)
        );
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.head.is_partway() && self.flags.timed_out.load(Ordering::Relaxed) {
            // One attempt, without waiting: this client has had its time.
            drop(
                Pin::new(&mut self.stream)
                    .poll_write(&mut Context::from_waker(Waker::noop()), HEAD_TOO_SLOW),
            );
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        if self.ahead.is_empty() {
            ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        } else {
            let count = self.ahead.len().min(buffer.remaining());
            buffer.put_slice(&self.ahead.split_to(count));
        }
        self.head.see(&buffer.filled()[before..]);
        self.flags.ambiguous_framing.store(self.head.is_ambiguous(), Ordering::Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, data);
        self.note_write(context, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        data: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        if data.iter().map(|piece| piece.len()).sum::<usize>() <= FLATTEN_UP_TO {
            let mut flat = SmallVec::<[u8; FLATTEN_UP_TO]>::new();
            data.iter().for_each(|piece| flat.extend_from_slice(piece));
            return self.poll_write(context, &flat);
        }
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, data);
        self.note_write(context, written)
    }

    // Without this hyper would copy every body into one flat buffer.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        // A plain socket is always flushed, which says nothing about a write that is stuck.
        if let Either::Left(_) = self.stream {
            return Poll::Ready(Ok(()));
        }
        let flushed = Pin::new(&mut self.stream).poll_flush(context);
        self.watch(context, flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let closed = Pin::new(&mut self.stream).poll_shutdown(context);
        self.watch(context, closed)
    }
}
