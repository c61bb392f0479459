//! Fills a shared body from the origin.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::{Bytes, BytesMut};
use http::StatusCode;
use tokio::time::{Instant, timeout};

use super::SharedBody;
use super::buffer::{Buffer, CHUNK, WINDOW};
use crate::cache::ReadRequest;
use crate::cache::body_budget::{BodyBudget, Reservation};
use crate::cache::read_body::{BodyRead, next_data, read_until};
use crate::origin::OriginError;
use crate::policy::Reason;

/// What a reader gets to clear half of a full window, so none holds the others below 10 MiB/s.
const SLOW_READER_GRACE: Duration = Duration::from_millis(100);

/// The flight's end of a shared body. Dropping it ends the readers, whatever has happened to the flight.
pub struct BodyWriter(Arc<SharedBody>);

impl BodyWriter {
    pub fn new(length: Option<u64>, status: StatusCode, read: Arc<ReadRequest>) -> Self {
        let (buffer, reader_moved) = Default::default();
        Self(Arc::new(SharedBody { length, status, read, buffer, reader_moved }))
    }

    pub fn share(&self) -> Arc<SharedBody> {
        self.0.clone()
    }

    /// One more reader, after which none is admitted: the body's start is about to be dropped.
    pub fn last_reader(&self) -> Option<Body> {
        let reader = self.0.reader();
        self.0.update(|buffer| buffer.closed_to_readers = true);
        reader
    }

    pub async fn read_from(
        &self,
        body: &mut Body,
        reservation: &mut Reservation,
        deadline: Instant,
    ) -> Result<BodyRead, OriginError> {
        let limit = self.0.read.route.settings.max_object_size;
        // A body of unknown length asks just once more, for all that it may need. Were it to grow by
        // steps, several could each hold a part of the budget and wait for the rest.
        let mut wanted = self.0.length.unwrap_or(0);
        loop {
            if !reservation.grow_to(wanted).await {
                return Ok(BodyRead::Stopped(Reason::MemoryBusy));
            }
            if let Some(length) = self.0.length.and_then(|length| usize::try_from(length).ok()) {
                self.0.update(|buffer| {
                    buffer.arriving.reserve(length.saturating_sub(buffer.arriving.len()))
                });
            }
            let stopped =
                read_until(body, reservation.size().min(limit), deadline, |data| self.append(data))
                    .await;
            if stopped != Ok(BodyRead::Stopped(Reason::TooLarge))
                || self.0.buffer.borrow().end_offset() > limit
            {
                return stopped;
            }
            wanted = limit;
        }
    }

    fn append(&self, data: &[u8]) -> usize {
        self.0.buffer.send_modify(|buffer| buffer.arriving.extend_from_slice(data));
        self.0.buffer.borrow().arriving.len()
    }

    /// The complete body, in an allocation of its own size.
    pub fn whole(&self, budget: &Arc<BodyBudget>) -> Bytes {
        self.0.update(|buffer| {
            let whole =
                Bytes::from(Vec::from(std::mem::take(&mut buffer.arriving)).into_boxed_slice());
            buffer.whole.insert(budget.keep(whole)).clone()
        })
    }

    pub fn end(&self, end: Result<(), OriginError>) {
        self.0.buffer.send_modify(|buffer| {
            buffer.end.get_or_insert(end);
            buffer.closed_to_readers |= end.is_err();
        });
    }

    /// Passes on the rest of a body that will not be stored, for as long as anyone reads it.
    pub async fn relay(&self, mut body: Body) {
        // Gives back what was reserved for the whole body.
        if self.0.length.is_some() {
            self.0.update(|buffer| buffer.arriving = BytesMut::from(&buffer.arriving[..]));
        }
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
        let fastest_is_near = |buffer: &Buffer| {
            buffer.offsets.values().max().is_none_or(|&at| buffer.end_offset() - at < CHUNK as u64)
        };
        let time_limit = self.0.read.route.origin.timeout;
        timeout(time_limit, self.until(fastest_is_near)).await.map_err(|_| OriginError::Timeout)?;
        if self.0.buffer.borrow().arriving.len() > WINDOW {
            timeout(SLOW_READER_GRACE, self.until(|buffer| buffer.arriving.len() <= WINDOW / 2))
                .await
                .ok();
            self.0.update(Buffer::drop_slow_readers);
        }
        Ok(!self.0.buffer.borrow().offsets.is_empty())
    }

    async fn until(&self, reached: impl Fn(&Buffer) -> bool) {
        while !self.0.update(|buffer| {
            buffer.drop_what_all_have_read();
            reached(buffer)
        }) {
            self.0.reader_moved.notified().await;
        }
    }
}

impl Drop for BodyWriter {
    fn drop(&mut self) {
        if self.0.buffer.borrow().end.is_none() {
            self.end(Err(OriginError::Internal));
        }
    }
}
