//! The thread that writes a journal.

use std::sync::Arc;
use std::sync::mpsc::Receiver;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tracing::warn;

use super::files::JournalFiles;
use super::line::{self, Gap, HitCount};
use super::recording::SeenExchange;
use super::scribe::Scribe;
use crate::database::RowRecord;

/// How much text is gathered for one call to the system.
const BATCH_BYTES: u64 = 256 << 10;

pub enum Message {
    Exchange(Box<SeenExchange>),
    Rows(SeenRows),
    Hits(HitCount),
    Flush(oneshot::Sender<()>),
}

pub struct SeenRows {
    pub at: u64,
    pub us: u64,
    pub database: String,
    /// `None` for changes that name no row.
    pub rows: Option<Vec<RowRecord>>,
    pub _room: Option<OwnedSemaphorePermit>,
}

pub struct Writer {
    files: JournalFiles,
    scribe: Scribe,
    lost: Arc<Mutex<Option<Gap>>>,
    text: Vec<u8>,
    /// All that is lost if `text` cannot be written.
    at_stake: Option<Gap>,
    has_warned: bool,
}

impl Message {
    /// The gap that it leaves if it is lost.
    pub fn gap(&self) -> Option<Gap> {
        match self {
            Self::Exchange(seen) => Some(Gap { dropped: 1, at: seen.line.at, us: seen.line.us }),
            Self::Rows(seen) => Some(Gap { dropped: 1, at: seen.at, us: seen.us }),
            Self::Hits(_) | Self::Flush(_) => None,
        }
    }
}

impl Writer {
    pub fn new(files: JournalFiles, scribe: Scribe, lost: Arc<Mutex<Option<Gap>>>) -> Self {
        Self { files, scribe, lost, text: Vec::new(), at_stake: None, has_warned: false }
    }

    pub fn run(mut self, messages: &Receiver<Message>) {
        while let Ok(first) = messages.recv() {
            self.mark_gap();
            let mut next = Some(first);
            while let Some(message) = next {
                self.take_in(message);
                next = messages.try_recv().ok();
            }
            self.write();
        }
    }

    fn mark_gap(&mut self) {
        let lost = self.lost.lock().take();
        if let Some(gap) = lost {
            self.warn("it cannot keep up");
            line::push(&mut self.text, &gap);
            Gap::extend(&mut self.at_stake, gap);
        }
    }

    fn take_in(&mut self, message: Message) {
        if let Some(gap) = message.gap() {
            Gap::extend(&mut self.at_stake, gap);
        }
        match message {
            Message::Exchange(seen) => line::push(&mut self.text, &self.scribe.exchange(*seen)),
            Message::Rows(SeenRows { at, us, rows: None, .. }) => {
                line::push(&mut self.text, &Gap { dropped: 0, at, us })
            }
            Message::Rows(SeenRows { at, us, database, rows: Some(rows), .. }) => {
                for row in rows {
                    line::push(&mut self.text, &self.scribe.row((at, us), &database, row));
                }
            }
            Message::Hits(count) => line::push(&mut self.text, &count),
            Message::Flush(done) => {
                self.write();
                done.send(()).ok();
            }
        }
        if self.text.len() as u64 > BATCH_BYTES.min(self.files.room()) {
            self.write();
            self.mark_gap();
        }
    }

    fn write(&mut self) {
        let text = std::mem::take(&mut self.text);
        let at_stake = self.at_stake.take();
        if !text.is_empty()
            && let Err(error) = self.files.append(&text)
        {
            self.warn(&error.to_string());
            if let Some(gap) = at_stake {
                Gap::extend(&mut self.lost.lock(), gap);
            }
        }
    }

    fn warn(&mut self, cause: &str) {
        if !self.has_warned {
            self.has_warned = true;
            warn!(cause, "the journal is losing lines; each gap is marked in it");
        }
    }
}
