//! Fills a shared body from the origin.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::StatusCode;
use http_body::Frame;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::SharedBody;
use super::buffer::{Buffer, CHUNK};
use crate::cache::read_body::{BodyRead, BodySink, next_data, read_start};
use crate::cache::{Cache, ReadRequest};
use crate::memory::Memory;
use crate::origin::OriginError;
use crate::policy::Reason;

/// How much is kept of a body that will not be stored, and how much while memory is short.
const WINDOW: usize = 2 << 20;
const NARROW_WINDOW: usize = 4 * CHUNK;

/// The time that a reader has to clear half of a full window. So none slows the others below 10 MiB/s.
const SLOW_READER_GRACE: Duration = Duration::from_millis(100);

/// The flight's end of a shared body. Dropping it ends the readers, whatever has happened to the flight.
pub struct BodyWriter {
    shared: Arc<SharedBody>,
    memory: Arc<Memory>,
    /// Counts the bytes of all bodies that are on their way to the store.
    in_flight_gauge: Gauge,
    /// This body's part of that gauge.
    bytes_in_flight: i64,
}

impl BodyWriter {
    pub fn new(
        length: Option<u64>,
        status: StatusCode,
        read: Arc<ReadRequest>,
        cache: &Cache,
    ) -> Self {
        Self {
            shared: Arc::new(SharedBody {
                length,
                status,
                read,
                buffer: Buffer::new(&cache.memory).into(),
                writer_moved: Notify::new(),
                reader_moved: Notify::new(),
            }),
            memory: cache.memory.clone(),
            in_flight_gauge: cache.metrics.body_bytes_in_flight.clone(),
            bytes_in_flight: 0,
        }
    }

    pub fn share(&self) -> Arc<SharedBody> {
        self.shared.clone()
    }

    /// One more reader, after which none is admitted: the body's start is about to be dropped.
    pub fn last_reader(&self) -> Option<Body> {
        let reader = self.shared.reader();
        self.shared.buffer.lock().closed_to_readers = true;
        reader
    }

    /// Reads a body that may be stored. While it waits for memory, so does the origin.
    pub async fn read_from(
        &mut self,
        body: &mut Body,
        deadline: Instant,
    ) -> Result<BodyRead, OriginError> {
        let stated = self.shared.length.and_then(|length| usize::try_from(length).ok());
        if !self.grow_to(stated).await {
            return Ok(BodyRead::Stopped(Reason::MemoryBusy));
        }
        read_start(body, self, Some(deadline)).await.map_err(|error| OriginError::of(&error))
    }

    /// False if the memory account has no room. `None` means that no growth is needed.
    async fn grow_to(&mut self, size: Option<usize>) -> bool {
        let allocated = self.shared.buffer.lock().arriving.allocated();
        let Some(size) = size.filter(|size| *size > allocated) else { return true };
        let Some(room) = self.memory.reserve(size, allocated).await else { return false };
        self.shared.buffer.lock().arriving.move_to(room);
        self.count_in_flight(size);
        true
    }

    fn count_in_flight(&mut self, bytes: usize) {
        self.in_flight_gauge.inc_by(bytes as i64 - self.bytes_in_flight);
        self.bytes_in_flight = bytes as i64;
    }

    fn append(&self, data: &[u8]) {
        self.shared.buffer.lock().arriving.push(data);
        self.shared.writer_moved.notify_waiters();
    }

    /// Does not double the allocation. For the piece at which we give up storing the body.
    fn append_exact(&self, data: &[u8]) {
        let mut buffer = self.shared.buffer.lock();
        let room = self.memory.charge(buffer.arriving.len() + data.len());
        buffer.arriving.move_to(room);
        drop(buffer);
        self.append(data);
    }

    /// The complete body, in an allocation of its own size.
    pub fn whole(&self) -> Bytes {
        let mut buffer = self.shared.buffer.lock();
        let whole = buffer.arriving.take();
        buffer.whole.insert(whole).clone()
    }

    pub fn end(&self, end: Result<(), OriginError>) {
        let mut buffer = self.shared.buffer.lock();
        buffer.end.get_or_insert(end);
        buffer.closed_to_readers |= end.is_err();
        drop(buffer);
        self.shared.writer_moved.notify_waiters();
    }

    /// Passes on the rest of a body that will not be stored, for as long as anyone reads it.
    pub async fn relay(mut self, mut body: Body) {
        self.count_in_flight(0);
        // Gives back what was reserved for the whole body.
        self.shared.buffer.lock().arriving.shrink_to_fit();
        let end = async {
            while self.wait_for_readers().await? {
                let Some(data) = next_data(&mut body).await? else { break };
                self.append(&data);
            }
            Ok(())
        };
        self.end(end.await);
    }

    /// Waits until there is room for more. `false` when no reader is left.
    async fn wait_for_readers(&self) -> Result<bool, OriginError> {
        // While memory is short, nothing is read ahead. A reader may have to leave the last byte.
        let most_ahead = if self.memory.is_full() { 1 } else { CHUNK as u64 - 1 };
        let fastest_is_near = |buffer: &Buffer| {
            let fastest = buffer.offsets.values().max();
            fastest.is_none_or(|&offset| buffer.end_offset() - offset <= most_ahead)
        };
        let time_limit = self.shared.read.route.origin.timeout;
        timeout(time_limit, self.until(fastest_is_near)).await.map_err(|_| OriginError::Timeout)?;
        let window = if self.memory.is_full() { NARROW_WINDOW } else { WINDOW };
        if self.shared.buffer.lock().arriving.len() > window {
            let half_is_cleared = |buffer: &Buffer| buffer.arriving.len() <= window / 2;
            timeout(SLOW_READER_GRACE, self.until(half_is_cleared)).await.ok();
            self.shared.buffer.lock().drop_readers_behind(window / 2);
        }
        Ok(self.shared.has_readers())
    }

    async fn until(&self, reached: impl Fn(&Buffer) -> bool) {
        loop {
            let is_reached = {
                let mut buffer = self.shared.buffer.lock();
                buffer.drop_what_all_have_read();
                reached(&buffer)
            };
            if is_reached {
                return;
            }
            self.shared.reader_moved.notified().await;
        }
    }
}

impl BodySink for BodyWriter {
    async fn keep(&mut self, frame: Frame<Bytes>, _rest: &mut Body) -> ControlFlow<BodyRead> {
        let data = frame.into_data().unwrap_or_default();
        let (length, allocation) = {
            let arriving = &self.shared.buffer.lock().arriving;
            let length = arriving.len() + data.len();
            (length, arriving.size_for(data.len()))
        };
        let reason = if length as u64 > self.shared.read.route.settings.rules.max_object_size {
            Reason::TooLarge
        } else if !self.grow_to(allocation).await {
            Reason::MemoryBusy
        } else {
            self.append(&data);
            return ControlFlow::Continue(());
        };
        self.append_exact(&data);
        ControlFlow::Break(BodyRead::Stopped(reason))
    }
}

impl Drop for BodyWriter {
    fn drop(&mut self) {
        self.count_in_flight(0);
        if self.shared.buffer.lock().end.is_none() {
            self.end(Err(OriginError::Internal));
        }
    }
}
