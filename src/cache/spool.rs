//! One body, read by many waiters while it arrives.
//!
//! It is kept whole while it may still be stored. After that only a window is kept, the fastest
//! reader sets the pace, and one who falls out of the window fetches the rest for itself.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::{Buf, Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use http::StatusCode;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use super::ReadRequest;
use super::budget::{BodyBudget, Reservation};
use super::intake::{Stopped, next_data, read_until};
use crate::origin::OriginError;
use crate::policy::Reason;

const PIECE: usize = 64 << 10;
const WINDOW: usize = 2 << 20;

/// What a reader gets to clear half of a full window, so none holds the others below 10 MiB/s.
const TIME_LIMIT: Duration = Duration::from_millis(100);

pub struct Spool {
    pub length: Option<u64>,
    status: StatusCode,
    /// The request that fetched it, in case it must be fetched again.
    read: Arc<ReadRequest>,
    state: watch::Sender<State>,
    reader_moved: Notify,
}

#[derive(Default)]
struct State {
    /// From offset `start` on.
    arriving: BytesMut,
    start: u64,
    /// Of all that came before `start`, for as long as anyone could be left behind.
    dropped: blake3::Hasher,
    whole: Option<Bytes>,
    end: Option<Result<(), OriginError>>,
    closed_to_readers: bool,
    next_reader: u64,
    offsets: HashMap<u64, u64>,
    left_behind: HashMap<u64, Prefix>,
}

/// What a reader has already been sent.
#[derive(Clone, Copy)]
struct Prefix {
    length: u64,
    digest: blake3::Hash,
}

/// The fill's end of a spool. Dropping it ends the readers, whatever has happened to the fill.
pub struct Writer(Arc<Spool>);

impl Spool {
    pub fn open(length: Option<u64>, status: StatusCode, read: Arc<ReadRequest>) -> Writer {
        Writer(Arc::new(Self {
            length,
            status,
            read,
            state: watch::Sender::default(),
            reader_moved: Notify::new(),
        }))
    }

    /// The body from its first byte, unless that may be gone.
    pub fn reader(self: &Arc<Self>) -> Option<Body> {
        let id = self.quietly(|state| {
            state.next_reader += 1;
            (!state.closed_to_readers).then(|| {
                state.offsets.insert(state.next_reader, 0);
                state.next_reader
            })
        })?;
        let reader =
            Reader { id, spool: self.clone(), changes: self.state.subscribe(), own_fetch: None };
        let next = |mut reader: Reader| async move {
            Ok::<_, OriginError>(reader.next().await?.map(|piece| (piece, reader)))
        };
        Some(Body::from_stream(stream::try_unfold(reader, next)))
    }

    /// Changes the state without waking the readers.
    fn quietly<T: Default>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut result = T::default();
        self.state.send_if_modified(|state| {
            result = change(state);
            false
        });
        result
    }

    /// Fetches the body again, and goes on after `sent` only if it begins with the very same bytes.
    async fn resume(&self, sent: Prefix) -> Result<Body, OriginError> {
        let response = self.read.route.send(&self.read.request, self.read.plain_fetch()).await?;
        let same_length = crate::policy::fields::content_length(response.headers()) == self.length;
        if response.status() != self.status || !same_length {
            return Err(OriginError::Broken);
        }
        let (mut body, mut hasher, mut surplus) =
            (response.into_body(), blake3::Hasher::new(), Bytes::new());
        while hasher.count() < sent.length {
            surplus = next_data(&mut body).await?.ok_or(OriginError::Broken)?;
            let wanted = usize::try_from(sent.length - hasher.count()).unwrap_or(usize::MAX);
            hasher.update(&surplus.split_to(wanted.min(surplus.len())));
        }
        if hasher.finalize() != sent.digest {
            return Err(OriginError::Broken);
        }
        Ok(Body::from_stream(stream::iter([Ok(surplus)]).chain(body.into_data_stream())))
    }
}

impl Writer {
    pub fn share(&self) -> Arc<Spool> {
        self.0.clone()
    }

    pub fn reader(&self) -> Option<Body> {
        self.0.reader()
    }

    pub async fn take_in(
        &self,
        body: &mut Body,
        reservation: &mut Reservation,
        deadline: Instant,
    ) -> Stopped {
        let limit = self.0.read.route.settings.max_object_size;
        // A body of unknown length asks just once more, for all that it may need. Were it to grow by
        // steps, several could each hold a part of the budget and wait for the rest.
        let mut wanted = self.0.length.unwrap_or(0);
        loop {
            if !reservation.grow_to(wanted).await {
                return Ok(Err(Reason::MemoryBusy));
            }
            if let Some(length) = self.0.length.and_then(|length| usize::try_from(length).ok()) {
                self.0.quietly(|state| {
                    state.arriving.reserve(length.saturating_sub(state.arriving.len()))
                });
            }
            let stopped =
                read_until(body, reservation.size().min(limit), deadline, |data| self.append(data))
                    .await;
            if stopped != Ok(Err(Reason::TooLarge)) || self.0.state.borrow().front() > limit {
                return stopped;
            }
            wanted = limit;
        }
    }

    fn append(&self, data: &[u8]) -> usize {
        self.0.state.send_modify(|state| state.arriving.extend_from_slice(data));
        self.0.state.borrow().arriving.len()
    }

    /// The complete body, in an allocation of its own size.
    pub fn whole(&self, budget: &Arc<BodyBudget>) -> Bytes {
        self.0.quietly(|state| {
            let whole =
                Bytes::from(Vec::from(std::mem::take(&mut state.arriving)).into_boxed_slice());
            state.whole.insert(budget.keep(whole)).clone()
        })
    }

    pub fn end(&self, end: Result<(), OriginError>) {
        self.0.state.send_modify(|state| {
            state.end.get_or_insert(end);
            state.closed_to_readers |= end.is_err();
        });
    }

    pub fn admit_no_more(&self) {
        self.0.quietly(|state| state.closed_to_readers = true);
    }

    /// Passes on the rest of a body that will not be stored, for as long as anyone reads it.
    pub async fn stream_on(&self, mut body: Body) {
        // Gives back what was reserved for the whole body.
        if self.0.length.is_some() {
            self.0.quietly(|state| state.arriving = BytesMut::from(&state.arriving[..]));
        }
        let end = async {
            while self.wanted().await? {
                let Some(data) = next_data(&mut body).await? else { break };
                self.append(&data);
            }
            Ok(())
        };
        self.end(end.await);
    }

    /// Waits until there is room for more. `false` when no reader is left.
    async fn wanted(&self) -> Result<bool, OriginError> {
        let leader_is_near = |state: &State| {
            state.offsets.values().max().is_none_or(|&at| state.front() - at < PIECE as u64)
        };
        let time_limit = self.0.read.route.upstream.timeout;
        timeout(time_limit, self.until(leader_is_near)).await.map_err(|_| OriginError::Timeout)?;
        if self.0.state.borrow().arriving.len() > WINDOW {
            timeout(TIME_LIMIT, self.until(|state| state.arriving.len() <= WINDOW / 2)).await.ok();
            self.0.quietly(State::leave_laggards);
        }
        Ok(!self.0.state.borrow().offsets.is_empty())
    }

    async fn until(&self, reached: impl Fn(&State) -> bool) {
        while !self.0.quietly(|state| {
            state.drop_what_all_have_read();
            reached(state)
        }) {
            self.0.reader_moved.notified().await;
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if self.0.state.borrow().end.is_none() {
            self.end(Err(OriginError::Internal));
        }
    }
}

impl State {
    fn held(&self) -> &[u8] {
        self.whole.as_deref().unwrap_or(&self.arriving)
    }

    fn front(&self) -> u64 {
        self.start + self.held().len() as u64
    }

    fn index(&self, offset: u64) -> usize {
        usize::try_from(offset - self.start).unwrap_or(usize::MAX)
    }

    fn drop_what_all_have_read(&mut self) {
        let slowest = self.offsets.values().copied().min().unwrap_or(self.front());
        let count = self.index(slowest);
        if self.offsets.len() > 1 {
            self.dropped.update(&self.arriving[..count]);
        }
        self.arriving.advance(count);
        self.start = slowest;
    }

    fn leave_laggards(&mut self) {
        let cutoff = self.front().saturating_sub(WINDOW as u64 / 2);
        let laggards: Vec<_> = self.offsets.extract_if(|_, offset| *offset < cutoff).collect();
        for (reader, length) in laggards {
            let digest =
                self.dropped.clone().update(&self.arriving[..self.index(length)]).finalize();
            self.left_behind.insert(reader, Prefix { length, digest });
        }
    }

    fn next_for(&mut self, reader: u64, length: Option<u64>) -> Next {
        let Some(&offset) = self.offsets.get(&reader) else {
            return self
                .left_behind
                .remove(&reader)
                .map_or(Next::End(Err(OriginError::Internal)), Next::Resume);
        };
        // With a stated length the last byte ends the response, so it waits for the end.
        let withheld = self.end.is_none() && length == Some(self.front());
        let from = self.index(offset);
        let to = self.held().len().saturating_sub(withheld.into()).min(from + PIECE);
        if from >= to {
            return self.end.map_or(Next::Wait, Next::End);
        }
        self.offsets.insert(reader, self.start + to as u64);
        Next::PartBody(match &self.whole {
            Some(whole) => whole.slice(from..to),
            None => Bytes::copy_from_slice(&self.arriving[from..to]),
        })
    }
}

#[derive(Default)]
enum Next {
    #[default]
    Wait,
    PartBody(Bytes),
    Resume(Prefix),
    End(Result<(), OriginError>),
}

struct Reader {
    id: u64,
    spool: Arc<Spool>,
    changes: watch::Receiver<State>,
    own_fetch: Option<Body>,
}

impl Reader {
    async fn next(&mut self) -> Result<Option<Bytes>, OriginError> {
        loop {
            if let Some(body) = &mut self.own_fetch {
                return next_data(body).await;
            }
            self.changes.mark_unchanged();
            match self.spool.quietly(|state| state.next_for(self.id, self.spool.length)) {
                Next::Wait => self.changes.changed().await.map_err(|_| OriginError::Internal)?,
                Next::PartBody(piece) => {
                    self.spool.reader_moved.notify_one();
                    return Ok(Some(piece));
                }
                Next::Resume(sent) => self.own_fetch = Some(self.spool.resume(sent).await?),
                Next::End(end) => return end.map(|()| None),
            }
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.spool.quietly(|state| state.offsets.remove(&self.id));
        self.spool.reader_moved.notify_one();
    }
}
