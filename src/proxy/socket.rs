//! A client's socket, which gives up on a client who has stopped reading.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Sleep, sleep};

use super::head_watch::HeadWatch;

const HEAD_TOO_SLOW: &[u8] = b"HTTP/1.1 408 Request Timeout\r\n\
    cache-status: herdgate; detail=head-too-slow\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";

/// What a socket, its connection's task and its requests tell each other.
#[derive(Default)]
pub struct Signals {
    pub ambiguous_framing: AtomicBool,
    pub timed_out: AtomicBool,
}

pub struct Socket {
    stream: TcpStream,
    patience: Duration,
    stall: Option<Pin<Box<Sleep>>>,
    head: HeadWatch,
    signals: Arc<Signals>,
    /// Held here so that a tunnel, which outlives its HTTP connection, still counts.
    _place: OwnedSemaphorePermit,
}

impl Socket {
    pub fn new(
        stream: TcpStream,
        patience: Duration,
        signals: Arc<Signals>,
        place: OwnedSemaphorePermit,
    ) -> Self {
        Self { stream, patience, stall: None, head: HeadWatch::default(), signals, _place: place }
    }

    fn watch(
        &mut self,
        context: &mut Context,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            (self.stall, self.head) = (None, HeadWatch::default());
            return written;
        }
        let patience = self.patience;
        ready!(self.stall.get_or_insert_with(|| Box::pin(sleep(patience))).as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.head.is_partway() && self.signals.timed_out.load(Ordering::Relaxed) {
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
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.head.see(&buffer.filled()[before..]);
        self.signals.ambiguous_framing.store(self.head.is_ambiguous(), Ordering::Relaxed);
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
        self.watch(context, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        data: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, data);
        self.watch(context, written)
    }

    // Without this hyper would copy every body into one flat buffer.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
