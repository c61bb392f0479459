//! The request path's end of a journal. It never waits: a line that finds no room is counted as lost.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{SyncSender, TrySendError, sync_channel};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::digester::Digester;
use super::files::JournalFiles;
use super::line::{self, Gap, HitCount};
use super::scribe::Scribe;
use super::writer::{Message, SeenRows, Writer};
use crate::clock::Moment;
use crate::config::file::Journal;
use crate::database::{RowRecord, RowSink};
use crate::memory::Memory;

const MAX_QUEUED_LINES: usize = 4096;

/// Limits the bodies and rows that wait. Beyond it, a line is queued without its bodies, and so
/// names no ids or fields.
const MAX_QUEUED_BYTES: usize = 16 << 20;

/// About what a row takes while it waits.
const ROW_BYTES: usize = 2048;

/// A row may have been visible for this long when the follower reads it.
const LOG_DELAY: Duration = Duration::from_millis(50);

const FLUSH_TIME_LIMIT: Duration = Duration::from_secs(5);

pub struct Recorder {
    /// Nothing is cached, so that each read has a line.
    pub sees_every_read: bool,
    pub(super) digester: Digester,
    /// For the copies of bodies, which must take no room from replies.
    pub(super) memory: Arc<Memory>,
    queue: SyncSender<Message>,
    room: Arc<Semaphore>,
    lost: Arc<Mutex<Option<Gap>>>,
    counted_hits: AtomicU64,
}

impl Recorder {
    /// For `serve --record`.
    pub fn of_every_read(path: &Path) -> Result<Self, String> {
        Self::start(path, u64::MAX, true)
    }

    pub fn beside_cache(keys: &Journal) -> Result<Self, String> {
        Self::start(&keys.path, keys.max_size.0, false)
    }

    fn start(path: &Path, max_size: u64, sees_every_read: bool) -> Result<Self, String> {
        let digester = Digester::for_journal(path)?;
        let blame = |error| format!("{}: {error}", path.display());
        let files = JournalFiles::open(path, max_size, digester.of(b"")).map_err(blame)?;
        let memory = Memory::new(0);
        let lost = Arc::default();
        let (queue, messages) = sync_channel(MAX_QUEUED_LINES);
        let writer =
            Writer::new(files, Scribe::new(digester.clone(), memory.clone()), Arc::clone(&lost));
        let thread = std::thread::Builder::new().name("journal".into());
        thread.spawn(move || writer.run(&messages)).map_err(blame)?;
        Ok(Self {
            sees_every_read,
            digester,
            memory,
            queue,
            room: Semaphore::new(MAX_QUEUED_BYTES).into(),
            lost,
            counted_hits: AtomicU64::new(0),
        })
    }

    pub(super) fn queue(&self, message: Message) {
        if let Err(TrySendError::Full(message)) = self.queue.try_send(message)
            && let Some(gap) = message.gap()
        {
            Gap::extend(&mut self.lost.lock(), gap);
        }
    }

    /// `None` if the queue has no room for them.
    pub(super) fn room_for(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.room.clone().try_acquire_many_owned(u32::try_from(bytes).ok()?).ok()
    }

    /// `total` counts from the start of the process.
    pub fn count_hits(&self, total: u64) {
        let hits = total.saturating_sub(self.counted_hits.swap(total, Ordering::Relaxed));
        if hits > 0 {
            self.queue(Message::Hits(HitCount { hits, at: line::now() }));
        }
    }

    /// Waits until all that has been queued is in the file.
    pub async fn flush(&self) {
        let queue = self.queue.clone();
        let (done, flushed) = oneshot::channel();
        tokio::task::spawn_blocking(move || queue.send(Message::Flush(done)).ok());
        tokio::time::timeout(FLUSH_TIME_LIMIT, flushed).await.ok();
    }
}

impl RowSink for Recorder {
    fn record(&self, database: &str, rows: Option<Vec<RowRecord>>, since: Moment) {
        let us =
            u64::try_from((Moment::now().since(since) + LOG_DELAY).as_micros()).unwrap_or(u64::MAX);
        let room = self.room_for(rows.as_ref().map_or(0, Vec::len) * ROW_BYTES);
        let rows = rows.filter(|_| room.is_some());
        let at = line::now().saturating_sub(us);
        self.queue(Message::Rows(SeenRows {
            at,
            us,
            database: database.into(),
            rows,
            _room: room,
        }));
    }
}
