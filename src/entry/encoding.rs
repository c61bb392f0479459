//! An entry as it is kept in Redis.
//!
//! Version 1 is the version byte, an XXH3-64 checksum of the rest (little-endian), `StoredHead` in
//! postcard's encoding, and the body. Postcard has no field names, so any change to `StoredHead` or to a
//! type in it needs a new version, a decoder for the old one, and a fixture.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Content, Entry, PackedHeaders, PackedMeta, Representation};
use crate::clock::Moment;
use crate::policy::{CacheMeta, Variant, Vary};
use crate::purge::{Checkpoint, Label, LogPosition, PurgeMeta};

const VERSION: u8 = 1;
const PREAMBLE: usize = 1 + 8;
const MAX_HEADERS: usize = 1024;

#[derive(Serialize, Deserialize)]
struct StoredHead<'a> {
    id: u64,
    status: u16,
    #[serde(borrow)]
    headers: Vec<(&'a str, &'a [u8])>,
    #[serde(borrow)]
    vary: Vec<&'a str>,
    variant: Variant,
    meta: CacheMeta,
    labels: Vec<Label>,
    checkpoint: LogPosition,
    tags: Vec<String>,
    version: Option<i128>,
    form: Option<Representation>,
    /// The age when it was written. Redis says how long ago that was, so no two clocks are compared.
    age: Duration,
}

impl Entry {
    pub fn encode(&self, now: Moment) -> Option<Vec<u8>> {
        let head = StoredHead {
            id: self.id,
            status: self.status.as_u16(),
            headers: self
                .headers
                .iter()
                .filter_map(|(name, value)| Some((str::from_utf8(name).ok()?, value)))
                .collect(),
            vary: self.vary.encode(),
            variant: self.variant,
            meta: self.meta(),
            labels: self.purge_meta.labels.to_vec(),
            checkpoint: self.purge_meta.checkpoint.position,
            tags: self.tags.clone(),
            version: self.version.as_deref().copied(),
            form: self.content.form,
            age: self.age(now),
        };
        let mut encoded = Vec::with_capacity(self.weight());
        encoded.resize(PREAMBLE, VERSION);
        let mut encoded = postcard::to_extend(&head, encoded).ok()?;
        encoded.extend_from_slice(&self.content.bytes);
        let checksum = xxh3_64(&encoded[PREAMBLE..]);
        encoded[1..PREAMBLE].copy_from_slice(&checksum.to_le_bytes());
        Some(encoded)
    }

    /// `None` for anything damaged or of an unknown version.
    pub fn decode(encoded: &Bytes, written: Moment) -> Option<Self> {
        let (checksum, rest) = encoded.strip_prefix(&[VERSION])?.split_first_chunk()?;
        if u64::from_le_bytes(*checksum) != xxh3_64(rest) {
            return None;
        }
        let (head, body): (StoredHead, _) = postcard::take_from_bytes(rest).ok()?;
        if head.headers.len() > MAX_HEADERS {
            return None;
        }
        let mut headers = HeaderMap::with_capacity(head.headers.len());
        for (name, value) in head.headers {
            let value = HeaderValue::from_maybe_shared(encoded.slice_ref(value)).ok()?;
            headers.append(name.parse::<HeaderName>().ok()?, value);
        }
        let status = StatusCode::from_u16(head.status).ok()?;
        if status.is_informational() {
            return None;
        }
        let body = encoded.slice(encoded.len() - body.len()..);
        Some(Self {
            id: head.id,
            status,
            headers: PackedHeaders::of(&headers),
            content: Content::new(body, head.form).into(),
            next_refresh: Default::default(),
            vary: Vary::decode(&head.vary)?,
            variant: head.variant,
            meta: PackedMeta::of(&head.meta),
            // It counts as purged until the table of purges has adopted it.
            purge_meta: PurgeMeta::new(
                head.labels.into(),
                Checkpoint { position: head.checkpoint, ..Checkpoint::default() },
            ),
            tags: head.tags,
            url: Box::default(),
            version: head.version.map(Box::new),
            generated: written - head.age,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn example() -> Entry {
        Entry::example("content-type: text/plain\nvary: accept", b"soup", Moment::default())
    }

    #[test]
    fn version_1_still_opens() {
        let stored = Bytes::from_static(include_bytes!("fixtures/v1.bin"));
        let written = Moment::default() + Duration::from_secs(5);
        let entry = Entry::decode(&stored, written).unwrap();
        assert_eq!(format!("{entry:?}"), format!("{:?}", example()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_entry_survives_with_its_age(value in "[!-~]{0,20}", body: Vec<u8>, age in 0u64..1 << 40) {
            let entry = Entry::example(&format!("a: {value}\na: 2"), &body, Moment::default());
            let age = Duration::from_micros(age);
            let encoded = entry.encode(entry.generated + age).unwrap().into();
            let elsewhere = Moment::default() - Duration::from_secs(1000);
            let decoded = Entry::decode(&encoded, elsewhere).unwrap();
            prop_assert_eq!(decoded.age(elsewhere), age);
            prop_assert_eq!((decoded.headers, &decoded.content.bytes), (entry.headers, &entry.content.bytes));
        }

        #[test]
        fn damage_is_a_miss(at: prop::sample::Index, flip in 1u8..) {
            let mut encoded = example().encode(Moment::default()).unwrap();
            let at = at.index(encoded.len());
            prop_assert!(Entry::decode(&encoded[..at].to_vec().into(), Moment::default()).is_none());
            encoded[at] ^= flip;
            prop_assert!(Entry::decode(&encoded.into(), Moment::default()).is_none());
        }
    }
}
