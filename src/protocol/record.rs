//! Records as the log holds them.
//!
//! Each starts with the field `by`, its author. Then comes `changes`: a version byte and a list of
//! `Change` in postcard's encoding. Or `event`: an inbox id, and after it the event's own fields.

use crate::config::RouteTable;
use crate::purge::{Change, Label, LogPosition, PurgeRequest};

const VERSION: u8 = 1;

pub type Fields = Vec<Vec<u8>>;

pub struct Record {
    pub counter: u64,
    pub author: String,
    pub content: RecordContent,
}

pub enum RecordContent {
    Changes(Vec<Change>),
    Event { id: String, changes: Result<Vec<Change>, String> },
}

pub fn encode(changes: &[Change]) -> Vec<u8> {
    postcard::to_extend(changes, vec![VERSION]).unwrap_or(vec![0])
}

/// How far a record moves the log's counter.
pub fn weight(changes: &[Change]) -> usize {
    changes.iter().filter(|change| change.label().as_record_rules().is_none()).count().max(1)
}

impl Record {
    pub fn read((id, fields): (String, Fields), routes: &RouteTable) -> Option<Self> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let content = match fields.get(2..).unwrap_or_default() {
            [kind, id, event @ ..] if kind == b"event" => {
                RecordContent::Event { id: text(id), changes: event_changes(event, routes) }
            }
            [kind, id] if kind == b"oversized" => RecordContent::Event {
                id: text(id),
                changes: Err("it has over 64 KiB or 1000 items".into()),
            },
            // What cannot be read may have been any purge.
            other => {
                RecordContent::Changes(decode(other).unwrap_or(vec![Change::Purge(Label::ALL)]))
            }
        };
        let author = fields.get(1).map(|author| text(author)).unwrap_or_default();
        Some(Self { counter: id.split('-').next()?.parse().ok()?, author, content })
    }

    pub fn changes(&self) -> &[Change] {
        match &self.content {
            RecordContent::Changes(changes) => changes,
            RecordContent::Event { changes, .. } => changes.as_deref().unwrap_or_default(),
        }
    }
}

fn decode(fields: &[Vec<u8>]) -> Option<Vec<Change>> {
    postcard::from_bytes(fields.get(1)?.strip_prefix(&[VERSION])?).ok()
}

fn event_changes(fields: &[Vec<u8>], routes: &RouteTable) -> Result<Vec<Change>, String> {
    let mut request = PurgeRequest::default();
    for [field, value] in fields.as_chunks().0 {
        let text = |bytes| str::from_utf8(bytes).map_err(|_| "it is not UTF-8");
        request.add(text(field)?, text(value)?)?;
    }
    request.changes(routes)
}

/// `EPOCH COUNTER`. Anything else has reached nothing.
pub fn position(text: &str) -> LogPosition {
    let parse = |(epoch, counter): (&str, &str)| {
        Some(LogPosition { epoch: epoch.parse().ok()?, counter: counter.parse().ok()? })
    };
    text.split_once(' ').and_then(parse).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes_in(payload: &[u8]) -> Vec<Change> {
        let fields = [b"by".as_slice(), b"me", b"changes", payload].map(Vec::from).to_vec();
        Record::read(("7-0".into(), fields), &RouteTable::default()).unwrap().changes().to_vec()
    }

    #[test]
    fn version_1_still_opens() {
        let expected = [Change::Purge(Label::tag("a")), Change::Expire(Label::ALL)];
        assert_eq!(changes_in(include_bytes!("fixtures/v1.bin")), expected);
    }

    #[test]
    fn an_unknown_version_purges_everything() {
        assert_eq!(changes_in(&[2, 0]), [Change::Purge(Label::ALL)]);
    }
}
