//! The thread that writes a journal.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tracing::warn;

use super::changed_fields;
use super::digester::Digester;
use super::line::{self, Changed, Gap, JournalExchange, RunHeader, VERSION};

const MAX_BATCH: usize = 256;
const MAX_REMEMBERED_BYTES: u64 = 32 << 20;

pub enum Message {
    /// With its body, if that is JSON.
    Line(Box<JournalExchange>, Option<(Vec<u8>, OwnedSemaphorePermit)>),
    Flush(oneshot::Sender<()>),
}

pub struct Writer {
    file: File,
    lost: Arc<Mutex<Option<Gap>>>,
    /// For each request, its last JSON body.
    last_bodies: Cache<blake3::Hash, Arc<LastBody>>,
    has_warned: bool,
}

struct LastBody {
    digest: String,
    json: Vec<u8>,
}

impl Writer {
    pub fn open(
        path: &Path,
        digester: &Digester,
        lost: Arc<Mutex<Option<Gap>>>,
    ) -> io::Result<Self> {
        let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        // The last recording may have ended within a line.
        let mut text = if file.metadata()?.len() > 0 { b"\n".to_vec() } else { Vec::new() };
        let machine =
            blake3::hash(gethostname::gethostname().as_encoded_bytes()).to_hex()[..8].into();
        let header =
            RunHeader { journal: VERSION, at: line::now(), key: digester.of(b""), machine };
        push_line(&mut text, &header);
        file.write_all(&text)?;
        let last_bodies = Cache::builder()
            .max_capacity(MAX_REMEMBERED_BYTES)
            .weigher(|_, body: &Arc<LastBody>| {
                u32::try_from(256 + body.json.capacity()).unwrap_or(u32::MAX)
            })
            .eviction_policy(EvictionPolicy::lru())
            .build();
        Ok(Self { file, lost, last_bodies, has_warned: false })
    }

    pub fn run(mut self, messages: &Receiver<Message>) {
        while let Ok(first) = messages.recv() {
            let mut text = Vec::new();
            let mut waiting = Vec::new();
            // All that is lost if this batch cannot be written.
            let mut at_stake = self.lost.lock().take();
            if let Some(gap) = &at_stake {
                self.warn("it cannot keep up");
                push_line(&mut text, gap);
            }
            for message in [first].into_iter().chain(messages.try_iter().take(MAX_BATCH)) {
                match message {
                    Message::Flush(done) => waiting.push(done),
                    Message::Line(mut exchange, json) => {
                        exchange.changed = json.and_then(|(json, _)| self.compare(&exchange, json));
                        Gap::extend(&mut at_stake, Gap::from(&*exchange));
                        push_line(&mut text, &exchange);
                    }
                }
            }
            if let Err(error) = self.append(&text) {
                self.warn(&error.to_string());
                if let Some(gap) = at_stake {
                    Gap::extend(&mut self.lost.lock(), gap);
                }
            }
            for done in waiting {
                done.send(()).ok();
            }
        }
    }

    /// All or nothing, so that a full disk leaves no half line in the middle.
    fn append(&mut self, text: &[u8]) -> io::Result<()> {
        let length = self.file.metadata()?.len();
        let result = self.file.write_all(text);
        if result.is_err() {
            self.file.set_len(length).ok();
        }
        result
    }

    /// How the body differs from the last one for the same request. It then takes that one's place.
    fn compare(&self, exchange: &JournalExchange, json: Vec<u8>) -> Option<Changed> {
        let request =
            serde_json::to_vec(&(&exchange.host, &exchange.url, &exchange.headers)).ok()?;
        let request = blake3::hash(&request);
        let digest = exchange.body.clone()?;
        let mut changed = None;
        if let Some(last) = self.last_bodies.get(&request) {
            if last.digest == digest {
                return None;
            }
            let fields = changed_fields::between(&last.json, &json);
            changed = fields.map(|fields| Changed { since: last.digest.clone(), fields });
        }
        self.last_bodies.insert(request, Arc::new(LastBody { digest, json }));
        changed
    }

    fn warn(&mut self, cause: &str) {
        if !self.has_warned {
            self.has_warned = true;
            warn!(cause, "the journal is losing lines; each gap is marked in it");
        }
    }
}

fn push_line(text: &mut Vec<u8>, line: &impl Serialize) {
    serde_json::to_writer(&mut *text, line).ok();
    text.push(b'\n');
}
