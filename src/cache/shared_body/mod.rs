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
use parking_lot::Mutex;
use tokio::sync::Notify;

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
    buffer: Mutex<Buffer>,
    /// There are more bytes, or the body has ended.
    writer_moved: Notify,
    reader_moved: Notify,
}

impl SharedBody {
    /// A reader that starts at the first byte. `None` if that may already have been dropped.
    pub fn reader(self: &Arc<Self>) -> Option<Body> {
        let mut buffer = self.buffer.lock();
        if buffer.closed_to_readers {
            return None;
        }
        buffer.next_reader += 1;
        let id = buffer.next_reader;
        buffer.offsets.insert(id, 0);
        drop(buffer);
        Some(BodyReader::new(id, self.clone()).into_body())
    }

    pub fn has_readers(&self) -> bool {
        !self.buffer.lock().offsets.is_empty()
    }
}
