//! Copies of hot large bodies in memory files, from which Linux sends without copying again.

use std::fs::File;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use moka::sync::Cache;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::descriptors::{self, Use};
use crate::memory::{Charge, Memory};

/// For a smaller one, the second system call costs more than the copy.
const SMALLEST_BODY: usize = 32 << 10;
const HITS_TO_COPY: u32 = 32;
const MAX_FILES: usize = 64;
/// A quarter of the account's least headroom.
const MAX_BYTES: usize = 8 << 20;
/// A body without a hit for this long is let go, and so is one that was purged.
const LIFETIME: Duration = Duration::from_secs(2);

pub struct BodyFiles {
    /// By the address and length of the body.
    candidates: Cache<(usize, usize), Arc<Candidate>>,
    /// By `weight`. A slow client may keep a file open after the cache has dropped it.
    room: Arc<Semaphore>,
    memory: Arc<Memory>,
}

struct Candidate {
    /// While this is held, no other body can have its address.
    body: Bytes,
    hits: AtomicU32,
    file: OnceLock<Arc<BodyFile>>,
}

/// Never written to again: the socket shares its pages.
pub struct BodyFile {
    file: File,
    length: usize,
    _charge: Charge,
    _room: OwnedSemaphorePermit,
}

/// At least a share of `MAX_BYTES`, which thus bounds the descriptors too.
fn weight(length: usize) -> u32 {
    length.max(MAX_BYTES / MAX_FILES) as u32
}

impl BodyFiles {
    pub fn start(memory: Arc<Memory>) -> Arc<Self> {
        let weigh = |&(_, length): &(usize, usize), _: &Arc<Candidate>| weight(length);
        let candidates = Cache::builder().max_capacity(MAX_BYTES as u64).weigher(weigh);
        let candidates = candidates.time_to_idle(LIFETIME).build();
        let files = Arc::new(Self { candidates, room: Semaphore::new(MAX_BYTES).into(), memory });
        let weak = Arc::downgrade(&files);
        tokio::spawn(async move {
            while weak.upgrade().map(|files| files.candidates.run_pending_tasks()).is_some() {
                tokio::time::sleep(LIFETIME / 8).await;
            }
        });
        files
    }

    /// Counts a hit on the body. Its file is made in the background, once it is hot.
    pub fn holding(&self, body: &Bytes) -> Option<Arc<BodyFile>> {
        if !cfg!(target_os = "linux") || !(SMALLEST_BODY..=MAX_BYTES).contains(&body.len()) {
            return None;
        }
        let new = || Candidate { body: body.clone(), hits: 0.into(), file: OnceLock::new() }.into();
        let candidate = self.candidates.get_with((body.as_ptr().addr(), body.len()), new);
        if let Some(file) = candidate.file.get() {
            return Some(file.clone());
        }
        if candidate.hits.fetch_add(1, Ordering::Relaxed) % HITS_TO_COPY == HITS_TO_COPY - 1 {
            let room = self.room.clone().try_acquire_many_owned(weight(body.len())).ok()?;
            let charge = self.memory.try_reserve(body.len(), 0)?;
            tokio::task::spawn_blocking(move || {
                let mut file = system::create()
                    .ok()
                    .filter(|it| descriptors::may_keep(it, Use::Client(u64::MAX)))?;
                file.write_all(&candidate.body).ok()?;
                let length = candidate.body.len();
                candidate
                    .file
                    .set(BodyFile { file, length, _charge: charge, _room: room }.into())
                    .ok()
            });
        }
        None
    }
}

impl BodyFile {
    /// Sends some of `head`, or if that is empty, some of the body's `last` bytes.
    pub fn poll_send(
        &self,
        socket: &TcpStream,
        context: &mut Context,
        head: &[u8],
        last: usize,
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(socket.poll_write_ready(context))?;
            let send = || system::send(socket, head, &self.file, (self.length - last) as u64, last);
            match socket.try_io(Interest::WRITABLE, send) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                sent => return Poll::Ready(sent),
            }
        }
    }
}

#[cfg(target_os = "linux")]
mod system {
    use rustix::fs::{MemfdFlags, memfd_create, sendfile};
    use rustix::net::SendFlags;

    use super::{File, TcpStream, io};

    pub fn create() -> io::Result<File> {
        Ok(memfd_create("herdgate-body", MemfdFlags::CLOEXEC)?.into())
    }

    pub fn send(
        socket: &TcpStream,
        head: &[u8],
        file: &File,
        mut offset: u64,
        length: usize,
    ) -> io::Result<usize> {
        Ok(match head {
            [] => sendfile(socket, file, Some(&mut offset), length),
            // The head waits for the body, so that both go in one packet.
            _ => rustix::net::send(socket, head, SendFlags::MORE | SendFlags::NOSIGNAL),
        }?)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use super::{File, TcpStream, io};

    pub fn create() -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn send(_: &TcpStream, _: &[u8], _: &File, _: u64, _: usize) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn files_that_slow_clients_keep_count_against_the_limit() {
        let memory = Memory::new(1 << 30);
        let files = BodyFiles::start(memory.clone());
        let body = Bytes::from(vec![0; 6 << 20]);
        let _kept = loop {
            match files.holding(&body) {
                Some(file) => break file,
                None => tokio::task::yield_now().await,
            }
        };
        files.candidates.invalidate_all();
        for _ in 0..2 * HITS_TO_COPY {
            files.holding(&body);
        }
        assert_eq!(memory.charged(), 6 << 20);
    }
}
