//! The bytes of a shared body that are in memory, and how far each reader has come.

use std::collections::HashMap;

use bytes::{Buf, Bytes, BytesMut};

use crate::origin::OriginError;

/// The most that a reader gets at once.
pub const CHUNK: usize = 64 << 10;

/// How much is kept of a body that will not be stored.
pub const WINDOW: usize = 2 << 20;

#[derive(Default)]
pub struct Buffer {
    /// From offset `start` on.
    pub arriving: BytesMut,
    start: u64,
    /// Of all that came before `start`, for as long as anyone could be left behind.
    dropped: blake3::Hasher,
    pub whole: Option<Bytes>,
    pub end: Option<Result<(), OriginError>>,
    pub closed_to_readers: bool,
    pub next_reader: u64,
    pub offsets: HashMap<u64, u64>,
    left_behind: HashMap<u64, Prefix>,
}

/// What a reader has already been sent.
#[derive(Clone, Copy)]
pub struct Prefix {
    pub length: u64,
    pub digest: blake3::Hash,
}

impl Buffer {
    fn held(&self) -> &[u8] {
        self.whole.as_deref().unwrap_or(&self.arriving)
    }

    pub fn end_offset(&self) -> u64 {
        self.start + self.held().len() as u64
    }

    fn index(&self, offset: u64) -> usize {
        usize::try_from(offset - self.start).unwrap_or(usize::MAX)
    }

    pub fn drop_what_all_have_read(&mut self) {
        let slowest = self.offsets.values().copied().min().unwrap_or(self.end_offset());
        let count = self.index(slowest);
        if self.offsets.len() > 1 {
            self.dropped.update(&self.arriving[..count]);
        }
        self.arriving.advance(count);
        self.start = slowest;
    }

    pub fn drop_slow_readers(&mut self) {
        let cutoff = self.end_offset().saturating_sub(WINDOW as u64 / 2);
        let slow_readers: Vec<_> = self.offsets.extract_if(|_, offset| *offset < cutoff).collect();
        for (reader, length) in slow_readers {
            let digest =
                self.dropped.clone().update(&self.arriving[..self.index(length)]).finalize();
            self.left_behind.insert(reader, Prefix { length, digest });
        }
    }

    pub fn next_for(&mut self, reader: u64, length: Option<u64>) -> Next {
        let Some(&offset) = self.offsets.get(&reader) else {
            return self
                .left_behind
                .remove(&reader)
                .map_or(Next::End(Err(OriginError::Internal)), Next::Resume);
        };
        // With a stated length the last byte ends the response, so it waits for the end.
        let withheld = self.end.is_none() && length == Some(self.end_offset());
        let from = self.index(offset);
        let to = self.held().len().saturating_sub(withheld.into()).min(from + CHUNK);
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

/// What a reader is to do next.
#[derive(Default)]
pub enum Next {
    #[default]
    Wait,
    PartBody(Bytes),
    Resume(Prefix),
    End(Result<(), OriginError>),
}
