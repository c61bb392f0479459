//! The bytes of a shared body that are in memory, and how far each reader has come.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;

use crate::memory::{ChargedBuffer, Memory};
use crate::origin::OriginError;

/// The most that a reader gets at once.
pub const CHUNK: usize = 64 << 10;

pub struct Buffer {
    /// The body from offset `start` on.
    pub arriving: ChargedBuffer,
    start: u64,
    /// Hashes the bytes before `start`, as long as there is a reader that could be left behind.
    /// Made on demand, since it takes 2 KiB.
    dropped: Option<Box<blake3::Hasher>>,
    /// Takes the place of `arriving` once the body is complete.
    pub whole: Option<Bytes>,
    pub end: Option<Result<(), OriginError>>,
    pub closed_to_readers: bool,
    pub next_reader: u64,
    /// How far each reader has come, by its id.
    pub offsets: HashMap<u64, u64>,
    left_behind: HashMap<u64, SentPrefix>,
}

/// What a reader has already been sent.
#[derive(Clone, Copy)]
pub struct SentPrefix {
    pub length: u64,
    pub digest: blake3::Hash,
}

impl Buffer {
    pub fn new(memory: &Arc<Memory>) -> Self {
        Self {
            arriving: ChargedBuffer::new(memory),
            start: 0,
            dropped: None,
            whole: None,
            end: None,
            closed_to_readers: false,
            next_reader: 0,
            offsets: HashMap::new(),
            left_behind: HashMap::new(),
        }
    }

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
            self.dropped.get_or_insert_default().update(&self.arriving[..count]);
        }
        self.arriving.advance(count);
        self.start = slowest;
    }

    /// `lag` is measured from the fastest reader. So a lone reader always stays, and needs no hash.
    pub fn drop_readers_behind(&mut self, lag: usize) {
        let fastest = self.offsets.values().copied().max().unwrap_or(0);
        let cutoff = fastest.saturating_sub(lag as u64);
        let slow_readers: Vec<_> = self.offsets.extract_if(|_, offset| *offset < cutoff).collect();
        for (reader, length) in slow_readers {
            let mut hasher = self.dropped.clone().unwrap_or_default();
            let digest = hasher.update(&self.arriving[..self.index(length)]).finalize();
            self.left_behind.insert(reader, SentPrefix { length, digest });
        }
    }

    pub fn next_for(&mut self, reader: u64, length: Option<u64>) -> Next {
        let Some(&offset) = self.offsets.get(&reader) else {
            return match self.left_behind.remove(&reader) {
                Some(sent) => Next::Resume(sent),
                None => Next::End(Err(OriginError::Internal)),
            };
        };
        // With a stated length the last byte ends the response, so it waits for the end.
        let holds_last_byte = self.end.is_none() && length == Some(self.end_offset());
        let from = self.index(offset);
        let available = self.held().len().saturating_sub(usize::from(holds_last_byte));
        let to = available.min(from + CHUNK);
        if from >= to {
            return self.end.map_or(Next::Wait, Next::End);
        }
        self.offsets.insert(reader, self.start + to as u64);
        Next::Piece(match &self.whole {
            Some(whole) => whole.slice(from..to),
            None => Bytes::copy_from_slice(&self.arriving[from..to]),
        })
    }
}

/// What a reader is to do next.
pub enum Next {
    Wait,
    Piece(Bytes),
    Resume(SentPrefix),
    End(Result<(), OriginError>),
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_reader_that_is_left_behind_knows_just_what_it_was_sent(
            steps in prop::collection::vec((0..8, 0..3u64), 0..40),
        ) {
            let mut buffer = Buffer::new(&Memory::new(0));
            let mut body = Vec::new();
            buffer.offsets.extend([(0, 0), (1, 0), (2, 0)]);
            for (step, reader) in steps {
                match step {
                    0 => drop(buffer.offsets.remove(&reader)),
                    1 => buffer.drop_readers_behind(10),
                    2..5 => {
                        body.extend([body.len() as u8; 20]);
                        buffer.arriving.push(&body[body.len() - 20..]);
                    }
                    _ => if let Next::Resume(sent) = buffer.next_for(reader, None) {
                        prop_assert_eq!(sent.digest, blake3::hash(&body[..sent.length as usize]));
                    },
                }
                buffer.drop_what_all_have_read();
            }
        }
    }
}
