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
use super::line::{self, Changed, Exchange, Gap, Header, VERSION};

const MAX_BATCH: usize = 256;
const MAX_REMEMBERED_BYTES: u64 = 32 << 20;

pub enum Message {
    /// With its body, if that is JSON.
    Line(Box<Exchange>, Option<(Vec<u8>, OwnedSemaphorePermit)>),
    Flush(oneshot::Sender<()>),
}

pub struct Writer {
    file: File,
    lost: Arc<Mutex<Option<Gap>>>,
    /// For each request, the digest and the text of its last JSON body.
    last_bodies: Cache<blake3::Hash, Arc<(String, Vec<u8>)>>,
    has_warned: bool,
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
        let header = Header { journal: VERSION, at: line::now(), key: digester.of(b""), machine };
        push_line(&mut text, &header);
        file.write_all(&text)?;
        let weight = |_: &_, body: &Arc<(_, Vec<u8>)>| {
            u32::try_from(256 + body.1.capacity()).unwrap_or(u32::MAX)
        };
        let last_bodies = Cache::builder().max_capacity(MAX_REMEMBERED_BYTES).weigher(weight);
        let last_bodies = last_bodies.eviction_policy(EvictionPolicy::lru()).build();
        Ok(Self { file, lost, last_bodies, has_warned: false })
    }

    pub fn run(mut self, messages: &Receiver<Message>) {
        while let Ok(first) = messages.recv() {
            let (mut text, mut waiting) = (Vec::new(), Vec::new());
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
                at_stake.into_iter().for_each(|gap| Gap::extend(&mut self.lost.lock(), gap));
            }
            waiting.into_iter().for_each(|done| done.send(()).unwrap_or_default());
        }
    }

    /// All or nothing, so that a full disk leaves no half line in the middle.
    fn append(&mut self, text: &[u8]) -> io::Result<()> {
        let length = self.file.metadata()?.len();
        self.file.write_all(text).inspect_err(|_| self.file.set_len(length).unwrap_or_default())
    }

    fn compare(&self, exchange: &Exchange, json: Vec<u8>) -> Option<Changed> {
        let request =
            serde_json::to_vec(&(&exchange.host, &exchange.url, &exchange.headers)).ok()?;
        let (request, digest) = (blake3::hash(&request), exchange.body.clone()?);
        let last = self.last_bodies.get(&request);
        if last.as_ref().is_some_and(|last| last.0 == digest) {
            return None;
        }
        let changed = last.and_then(|last| {
            Some(Changed {
                since: last.0.clone(),
                fields: changed_fields::between(&last.1, &json)?,
            })
        });
        self.last_bodies.insert(request, Arc::new((digest, json)));
        changed
    }

    fn warn(&mut self, cause: &str) {
        if !std::mem::replace(&mut self.has_warned, true) {
            warn!(cause, "the journal is losing lines; each gap is marked in it");
        }
    }
}

fn push_line(text: &mut Vec<u8>, line: &impl Serialize) {
    serde_json::to_writer(&mut *text, line).unwrap_or_default();
    text.push(b'\n');
}
