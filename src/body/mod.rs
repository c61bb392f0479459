//! Reads the values that tags need out of a JSON body or a form.
//!
//! Whatever cannot be read is left unknown, which makes tags and purges wider and never wrong.

mod form;
mod json;
mod scan;
mod tee;
#[cfg(test)]
mod tests;
mod values;

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};

pub use tee::Tee;
#[cfg(feature = "database")]
pub use values::{MAX_VALUE_BYTES, usual_spelling};

use self::json::Budget;
use self::scan::Scan;
use self::values::Texts;
use crate::config::Route;
use crate::entry::{codec, on_worker};
use crate::memory::{Memory, SMALL_BODY};
use crate::pattern::JsonQuery;
use crate::policy::{Coding, fields};
use crate::route::BodyValues;

/// The most that is read of a write's body, and of its reply.
pub const MAX_WRITE_BODY: usize = 1 << 20;

/// The most that is read of any body, once it is decoded.
const MAX_BODY: usize = 8 << 20;

/// What to read out of a body with certain headers.
pub struct BodyReading {
    format: Format,
    coding: Coding,
    queries: Vec<JsonQuery>,
    wants_fields: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Json,
    Form,
}

impl BodyReading {
    /// An error is not read: a 404 mentions no id, and yet any write of one may end it.
    pub fn for_tags(status: StatusCode, headers: &HeaderMap, route: &Route) -> Option<Self> {
        Self::of_reply(headers, route.tag_queries()).filter(|_| status.is_success())
    }

    /// `None` if there is nothing to ask, or the reply is not JSON.
    pub fn of_reply<'a>(
        headers: &HeaderMap,
        queries: impl Iterator<Item = &'a JsonQuery>,
    ) -> Option<Self> {
        let queries: Vec<_> = queries.cloned().collect();
        if queries.is_empty() || !fields::is_json(headers) {
            return None;
        }
        let coding = Coding::of_response(headers)?;
        Some(Self { format: Format::Json, coding, queries, wants_fields: false })
    }

    /// `None` if it is neither JSON nor a form.
    pub fn of_sent<'a>(
        headers: &HeaderMap,
        queries: impl Iterator<Item = &'a JsonQuery>,
    ) -> Option<Self> {
        let format = if fields::is_json(headers) {
            Format::Json
        } else if fields::media_type(headers).eq_ignore_ascii_case(form::MEDIA_TYPE) {
            Format::Form
        } else {
            return None;
        };
        let coding = Coding::of_response(headers)?;
        Some(Self { format, coding, queries: queries.cloned().collect(), wants_fields: true })
    }

    /// Off the request threads, unless the body is small and the queries are simple.
    pub async fn read(self, body: Bytes, memory: &Arc<Memory>) -> BodyValues {
        let is_small = self.coding == Coding::Identity && body.len() <= SMALL_BODY;
        if is_small && self.queries.iter().all(JsonQuery::takes_one_pass) {
            return self.read_here(&body, memory);
        }
        let memory = memory.clone();
        on_worker(move || Some(self.read_here(&body, &memory))).await.unwrap_or_default()
    }

    pub fn read_here(&self, body: &[u8], memory: &Arc<Memory>) -> BodyValues {
        let read = match self.coding {
            Coding::Identity => self.read_plain(body, memory),
            _ => self.read_coded(body, memory),
        };
        read.unwrap_or_default()
    }

    fn read_coded(&self, body: &[u8], memory: &Arc<Memory>) -> Option<BodyValues> {
        // The size is needed first, since a small body may decode to a large one.
        let length = codec::decoded_length(body, self.coding, MAX_BODY as u64)?;
        let _room = memory.try_reserve(usize::try_from(length).ok()?, 0)?;
        self.read_plain(&codec::decode(body, self.coding, length)?, memory)
    }

    fn read_plain(&self, body: &[u8], memory: &Arc<Memory>) -> Option<BodyValues> {
        if body.len() > MAX_BODY {
            return None;
        }
        if !self.wants_fields
            && let Some(scan) = Scan::new(&self.queries, memory)
        {
            let mut read = BodyValues::default();
            for (query, texts) in self.queries.iter().zip(scan.run(body)?) {
                read.found.extend(texts.finish().map(|texts| (query.text.clone(), texts)));
            }
            return Some(read);
        }
        let mut budget = Budget::new(memory);
        let document = match self.format {
            Format::Json => json::read(body, &mut budget)?,
            Format::Form => form::parse(body)?,
        };
        self.read_document(&document)
    }

    fn read_document(&self, document: &serde_json::Value) -> Option<BodyValues> {
        let mut read = BodyValues::default();
        if self.wants_fields {
            if values::has_ambiguous_names(document) {
                return None;
            }
            read.fields = values::fields(document);
        }
        for query in &self.queries {
            let selected = query.path.as_ref().ok()?.query(document);
            let has_gaps = self.wants_fields && query.passes_over_some(document, selected.len());
            if !has_gaps && let Some(texts) = Texts::of(selected).finish() {
                read.found.insert(query.text.clone(), texts);
            }
        }
        Some(read)
    }
}

/// Whether two JSON texts are equal but for what the queries select. `None` if one cannot be read.
pub fn are_same_without(
    queries: &[JsonQuery],
    texts: [&[u8]; 2],
    memory: &Arc<Memory>,
) -> Option<bool> {
    let mut budget = Budget::new(memory);
    let [one, other] = texts.map(|text| {
        let mut document = json::read(text, &mut budget)?;
        for query in queries {
            query.remove_from(&mut document);
        }
        Some(document)
    });
    Some(one? == other?)
}

/// For a write without a body.
pub fn no_fields() -> BodyValues {
    BodyValues { fields: Some(Default::default()), ..BodyValues::default() }
}
