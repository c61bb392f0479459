//! One body, read by many waiters while it arrives.
//!
//! It is kept whole while it may still be stored. After that only a window is kept, the fastest
//! reader sets the pace, and one who falls out of the window fetches the rest for itself.

mod buffer;
mod reader;
mod writer;

use std::sync::Arc;

use axum::body::Body;
use http::StatusCode;
use tokio::sync::{Notify, watch};

pub use writer::BodyWriter;

use super::ReadRequest;
use buffer::Buffer;
use reader::BodyReader;

/// A response body that several requests read while it is still arriving.
pub struct SharedBody {
    pub length: Option<u64>,
    status: StatusCode,
    /// The request that fetched it, in case it must be fetched again.
    read: Arc<ReadRequest>,
    buffer: watch::Sender<Buffer>,
    reader_moved: Notify,
}

impl SharedBody {
    /// A reader that starts at the first byte. `None` if that may already have been dropped.
    pub fn reader(self: &Arc<Self>) -> Option<Body> {
        let id = self.update(|buffer| {
            buffer.next_reader += 1;
            if buffer.closed_to_readers {
                return None;
            }
            buffer.offsets.insert(buffer.next_reader, 0);
            Some(buffer.next_reader)
        })?;
        Some(BodyReader::new(id, self.clone()).into_body())
    }

    pub fn has_readers(&self) -> bool {
        !self.buffer.borrow().offsets.is_empty()
    }

    /// Changes the buffer without waking the readers.
    fn update<T: Default>(&self, change: impl FnOnce(&mut Buffer) -> T) -> T {
        let mut result = T::default();
        self.buffer.send_if_modified(|buffer| {
            result = change(buffer);
            false
        });
        result
    }
}
