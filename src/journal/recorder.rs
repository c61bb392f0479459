//! The request path's end of a journal. It never waits: a line that finds no room is counted as lost.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, TrySendError, sync_channel};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::digester::Digester;
use super::line::{Gap, JournalExchange};
use super::writer::{Message, Writer};
use crate::memory::Memory;

const MAX_QUEUED_LINES: usize = 16_384;

/// Limits the bodies that wait to be compared field by field. Beyond it, a line is queued without its
/// body, and so names no changed fields.
const MAX_QUEUED_BYTES: usize = 16 << 20;

const FLUSH_TIME_LIMIT: Duration = Duration::from_secs(5);

pub struct Recorder {
    pub(super) digester: Digester,
    /// For the copies of bodies. Nothing is cached while recording, so it has an account of its own.
    pub(super) memory: Arc<Memory>,
    queue: SyncSender<Message>,
    room: Arc<Semaphore>,
    lost: Arc<Mutex<Option<Gap>>>,
}

impl Recorder {
    /// Appends to the file.
    pub fn start(path: &Path) -> Result<Self, String> {
        let digester = Digester::for_journal(path)?;
        let lost = Arc::default();
        let (queue, messages) = sync_channel(MAX_QUEUED_LINES);
        let writer = Writer::open(path, &digester, Arc::clone(&lost));
        let thread = std::thread::Builder::new().name("journal".into());
        writer
            .and_then(|writer| thread.spawn(move || writer.run(&messages)))
            .map_err(|error| format!("{}: {error}", path.display()))?;
        Ok(Self {
            digester,
            memory: Memory::new(0),
            queue,
            room: Semaphore::new(MAX_QUEUED_BYTES).into(),
            lost,
        })
    }

    pub(super) fn queue(&self, exchange: JournalExchange, json: Option<Vec<u8>>) {
        let json = json.and_then(|json| self.with_room(json));
        let message = Message::Line(exchange.into(), json);
        if let Err(TrySendError::Full(Message::Line(exchange, _))) = self.queue.try_send(message) {
            Gap::extend(&mut self.lost.lock(), Gap::from(&*exchange));
        }
    }

    /// `None` if the queue has no room for the body.
    fn with_room(&self, json: Vec<u8>) -> Option<(Vec<u8>, OwnedSemaphorePermit)> {
        let bytes = u32::try_from(json.capacity()).ok()?;
        let permit = self.room.clone().try_acquire_many_owned(bytes).ok()?;
        Some((json, permit))
    }

    /// Waits until all that has been queued is in the file.
    pub async fn flush(&self) {
        let queue = self.queue.clone();
        let (done, flushed) = oneshot::channel();
        tokio::task::spawn_blocking(move || queue.send(Message::Flush(done)).ok());
        tokio::time::timeout(FLUSH_TIME_LIMIT, flushed).await.ok();
    }
}
