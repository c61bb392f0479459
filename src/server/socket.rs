//! A client's socket as hyper sees it: with time limits, checked request heads, and a lingering close.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Sleep, sleep, timeout};
use tokio_util::either::Either;
use tokio_util::io::poll_read_buf;

use super::head::Refusal;
use super::inbound::Inbound;
use super::outbound::{ClientStream, FLATTEN_UP_TO, Outbound};
use super::short_way::ShortWay;
use crate::clock::Moment;
use crate::origin::{MAX_READ, SHORTAGE_POLL};
use crate::service::ClientLink;

const NO_DESCRIPTOR: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\n\
    cache-status: herdgate; detail=out-of-descriptors\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";

const READ_SIZE: usize = 2048;

/// hyper enlarges its buffer whenever a read fills it, and this is the size at which it starts.
const HYPER_BUFFER: usize = 8192;

/// How long a client may go on sending after its reply, and how long it may be silent meanwhile.
const LINGER: Duration = Duration::from_secs(30);
const LINGER_SILENCE: Duration = Duration::from_secs(2);

/// What a socket, its connection's task and its requests tell each other.
#[derive(Default)]
pub struct ConnectionFlags {
    pub refusal: OnceLock<Refusal>,
    /// The client has yet to send all of the current request.
    pub is_uploading: AtomicBool,
    pub is_tunnel: AtomicBool,
    pub wrote: AtomicBool,
    /// hyper has nothing to do, and still holds a buffer that a large request has made grow.
    pub has_idle_buffer: AtomicBool,
}

pub struct Socket {
    stream: ClientStream,
    inbound: Inbound,
    short_way: Option<ShortWay>,
    outbound: Outbound,
    /// hyper has written since it last flushed, so it may hold more of a response.
    is_unflushed: bool,
    /// hyper's last read was for a new request, and found nothing.
    awaits_request: bool,
    has_grown_buffer: bool,
    time_limit: Duration,
    /// When the last bytes were written, or the connection began.
    last_write: Moment,
    /// For waits on the reading side. It is set again only when it has run out too early.
    timer: Pin<Box<Sleep>>,
    /// Runs while a write is stuck.
    stall: Option<Pin<Box<Sleep>>>,
    /// When the client closed its side.
    half_closed: Option<Moment>,
    /// From then on, when to ask next whether its request is in the way.
    next_look: Option<Pin<Box<Sleep>>>,
    /// When we closed ours, and when the client was last heard after that.
    lingering: Option<(Moment, Moment)>,
    flags: Arc<ConnectionFlags>,
    client: Arc<ClientLink>,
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
        stream: ClientStream,
        short_way: Option<ShortWay>,
        time_limit: Duration,
        flags: Arc<ConnectionFlags>,
        client: Arc<ClientLink>,
        permit: OwnedSemaphorePermit,
    ) -> Self {
        Self {
            outbound: Outbound::new(&stream),
            is_unflushed: false,
            awaits_request: false,
            has_grown_buffer: false,
            short_way,
            stream,
            inbound: Inbound::new(),
            time_limit,
            last_write: Moment::now(),
            timer: Box::pin(sleep(time_limit)),
            stall: None,
            half_closed: None,
            next_look: None,
            lingering: None,
            flags,
            client,
            _place: permit,
        }
    }

    /// Whether the client speaks HTTP/2. With TLS it has said so already, but this holds for both.
    pub async fn opens_with_preface(&mut self) -> io::Result<bool> {
        const PREFACE: &[u8] = b"PRI * HTTP/2.0";
        while self.inbound.unread.len() < PREFACE.len() && PREFACE.starts_with(&self.inbound.unread)
        {
            if std::future::poll_fn(|context| self.poll_fill(context)).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let is_http2 = self.inbound.unread.starts_with(PREFACE);
        if is_http2 {
            self.inbound.stop_parsing();
        }
        Ok(is_http2)
    }

    /// For a socket that has been taken back from hyper, because of `has_idle_buffer`.
    pub fn free_buffers(&mut self) {
        self.inbound.unread = Default::default();
        self.has_grown_buffer = false;
        self.note_idleness();
    }

    /// With `half_close`, hyper reads for a new request only once it has the last response whole.
    fn note_idleness(&self) {
        let is_idle = self.awaits_request && !self.is_unflushed && self.inbound.unread.is_empty();
        self.flags.has_idle_buffer.store(is_idle && self.has_grown_buffer, Ordering::Relaxed);
    }

    fn poll_fill(&mut self, context: &mut Context) -> Poll<io::Result<usize>> {
        self.inbound.unread.reserve(READ_SIZE);
        poll_read_buf(Pin::new(&mut self.stream), context, &mut self.inbound.unread)
    }

    fn poll_deadline(&mut self, context: &mut Context, deadline: Moment) -> Poll<()> {
        loop {
            ready!(self.timer.as_mut().poll(context));
            match deadline.since(Moment::now()) {
                Duration::ZERO => return Poll::Ready(()),
                left => self.timer.set(sleep(left)),
            }
        }
    }

    /// hyper must have sent all of its last response. With `half_close`, it reads past the end of a
    /// request only once it has that response whole, so only a flush can be missing.
    fn try_hit(&mut self) -> bool {
        let Some(short_way) = &mut self.short_way else { return false };
        self.inbound.has_new_request()
            && !self.is_unflushed
            && short_way.try_hit(&mut self.inbound.unread, &mut self.outbound)
    }

    fn poll_outbound(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        while !self.outbound.is_empty() {
            let written = self.outbound.poll_write(&mut self.stream, context);
            ready!(self.note_write(context, written))?;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_request(
        &mut self,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.poll_outbound(context))?;
            if self.try_hit() {
                continue;
            }
            if let Err(refusal) = self.inbound.clear() {
                self.flags.refusal.get_or_init(|| refusal);
            }
            let room = buffer.remaining().min(MAX_READ);
            if self.inbound.hand_over(buffer, room) {
                return Poll::Ready(Ok(()));
            }
            if self.inbound.data_ahead() >= room {
                let before = buffer.filled().len();
                let mut stream = (&mut self.stream).take(room as u64);
                ready!(Pin::new(&mut stream).poll_read(context, buffer))?;
                self.inbound.note_body(&buffer.filled()[before..]);
                return Poll::Ready(Ok(()));
            }
            if !self.inbound.is_between_requests() {
                self.inbound.unread.reserve(room);
            }
            match self.poll_fill(context)? {
                Poll::Ready(0) => return Poll::Ready(Ok(())),
                Poll::Ready(_) => {}
                Poll::Pending if !self.inbound.is_between_requests() => return Poll::Pending,
                Poll::Pending => {
                    if self.inbound.unread.is_empty()
                        && self.inbound.unread.capacity() > 4 * READ_SIZE
                    {
                        self.inbound.unread = Default::default();
                    }
                    ready!(self.poll_deadline(context, self.last_write + self.time_limit));
                    // An idle connection is closed without a word.
                    if self.inbound.unread.is_empty() {
                        return Poll::Ready(Ok(()));
                    }
                    self.flags.refusal.get_or_init(|| Refusal::TOO_SLOW);
                    self.inbound.refuse();
                }
            }
        }
    }

    /// A client that closes its side may still want its reply, so hyper does not watch for that. One
    /// that has gone for good looks the same, so it is given `client_timeout` between two writes.
    /// A read gets less while its origin is short of slots.
    fn watch_client(&mut self, context: &mut Context) -> io::Result<()> {
        if self.half_closed.is_none()
            && self.inbound.is_between_requests()
            && self.inbound.unread.is_empty()
        {
            let Poll::Ready(count) = self.poll_fill(context)? else { return Ok(()) };
            self.half_closed = (count == 0).then(Moment::now);
            // hyper may be waiting for just this.
            context.waker().wake_by_ref();
        }
        let Some(closed) = self.half_closed else { return Ok(()) };
        let deadline = closed.max(self.last_write) + self.time_limit;
        if self.poll_deadline(context, deadline).is_ready() || self.is_in_the_way(context) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok(())
    }

    fn is_in_the_way(&mut self, context: &mut Context) -> bool {
        let next_look = self.next_look.get_or_insert_with(|| Box::pin(sleep(SHORTAGE_POLL)));
        while next_look.as_mut().poll(context).is_ready() {
            // A client that has gone would have answered a recent write with a reset.
            let is_taking_its_reply =
                self.stall.is_some() || Moment::now() < self.last_write + SHORTAGE_POLL;
            if !is_taking_its_reply && self.client.is_in_the_way() {
                return true;
            }
            next_look.set(sleep(SHORTAGE_POLL));
        }
        false
    }

    fn note_write(
        &mut self,
        context: &mut Context,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        self.note_idleness();
        if written.is_ready() {
            self.last_write = Moment::now();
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

    /// Closing with bytes unread resets the connection, and a client that is still sending would
    /// lose its reply (RFC 9112, section 9.6).
    fn poll_linger(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        while let Some((began, heard)) = self.lingering {
            self.inbound.unread.clear();
            self.inbound.unread.reserve(16 * READ_SIZE);
            match self.poll_fill(context) {
                Poll::Ready(Ok(1..)) if Moment::now() < began + LINGER => {
                    self.lingering = Some((began, Moment::now()));
                }
                Poll::Ready(_) => break,
                Poll::Pending => {
                    return self.poll_deadline(context, heard + LINGER_SILENCE).map(Ok);
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.flags.is_tunnel.load(Ordering::Relaxed) {
            self.inbound.stop_parsing();
        }
        let read = self.poll_request(context, buffer);
        self.has_grown_buffer |= buffer.filled().len() >= HYPER_BUFFER;
        self.awaits_request = read.is_pending() && self.inbound.is_between_requests();
        self.note_idleness();
        self.flags.is_uploading.store(!self.inbound.is_between_requests(), Ordering::Relaxed);
        read
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.is_unflushed = true;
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
            for piece in data {
                flat.extend_from_slice(piece);
            }
            return self.poll_write(context, &flat);
        }
        self.is_unflushed = true;
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, data);
        self.note_write(context, written)
    }

    // Without this hyper would copy every body into one flat buffer.
    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper calls this whenever it runs, also while it waits for a response.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.is_unflushed = false;
        if !self.flags.is_tunnel.load(Ordering::Relaxed) {
            self.watch_client(context)?;
        }
        self.note_idleness();
        // A plain socket is always flushed, which says nothing about a write that is stuck.
        if let Either::Left(_) = self.stream {
            return Poll::Ready(Ok(()));
        }
        let flushed = Pin::new(&mut self.stream).poll_flush(context);
        self.watch(context, flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        if self.lingering.is_none() {
            ready!(self.poll_outbound(context))?;
            let closed = Pin::new(&mut self.stream).poll_shutdown(context);
            ready!(self.watch(context, closed))?;
            if self.inbound.is_unfinished() && !self.flags.is_tunnel.load(Ordering::Relaxed) {
                self.lingering = Some((Moment::now(), Moment::now()));
                self.timer.set(sleep(LINGER_SILENCE));
            }
        }
        self.poll_linger(context)
    }
}
