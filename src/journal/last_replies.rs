//! Names the fields and headers in which a reply differs from the last one to the same request.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use serde_json::Value;

use super::digester::is_field_word;
use super::line::Changed;

/// A list of this length may lack some.
pub const MAX_FIELDS: usize = 8;

/// Stands before a header's name.
pub const HEADER: &str = "header:";

/// The name for a body whose fields are not known.
pub const WHOLE_BODY: &str = "*";

const MAX_REMEMBERED_BYTES: u64 = 32 << 20;

pub struct LastReplies(Cache<blake3::Hash, Arc<ComparedReply>>);

pub struct ComparedReply {
    /// Of all that follows.
    pub digest: String,
    pub headers: BTreeMap<String, Vec<u8>>,
    pub body: blake3::Hash,
    pub json: Option<Bytes>,
}

impl LastReplies {
    pub fn new() -> Self {
        let weigh = |_: &_, reply: &Arc<ComparedReply>| {
            let headers: usize =
                reply.headers.iter().map(|(name, value)| 64 + name.len() + value.len()).sum();
            u32::try_from(512 + headers + reply.json.as_ref().map_or(0, Bytes::len))
                .unwrap_or(u32::MAX)
        };
        let cache = Cache::builder().max_capacity(MAX_REMEMBERED_BYTES).weigher(weigh);
        Self(cache.eviction_policy(EvictionPolicy::lru()).build())
    }

    /// The reply then takes the last one's place.
    pub fn compare(&self, request: blake3::Hash, reply: ComparedReply) -> Option<Changed> {
        let changed = match self.0.get(&request) {
            Some(last) if last.digest == reply.digest => return None,
            Some(last) => {
                Some(Changed { since: last.digest.clone(), fields: last.differences(&reply) })
            }
            None => None,
        };
        self.0.insert(request, reply.into());
        changed
    }
}

impl ComparedReply {
    /// Like `items[].updated_at` and `header:link`.
    fn differences(&self, new: &Self) -> BTreeSet<String> {
        let names = self.headers.keys().chain(new.headers.keys());
        let differing = names.filter(|name| self.headers.get(*name) != new.headers.get(*name));
        let mut fields: BTreeSet<_> =
            differing.take(MAX_FIELDS).map(|name| format!("{HEADER}{name}")).collect();
        if self.body != new.body {
            let parse = |reply: &Self| serde_json::from_slice::<Value>(reply.json.as_ref()?).ok();
            match parse(self).zip(parse(new)) {
                Some((old, new)) => compare(&old, &new, "", &mut fields),
                None => drop(fields.insert(WHOLE_BODY.into())),
            }
        }
        fields
    }
}

fn compare(old: &Value, new: &Value, path: &str, fields: &mut BTreeSet<String>) {
    if fields.len() >= MAX_FIELDS || old == new {
        return;
    }
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            let added = new.keys().filter(|name| !old.contains_key(*name));
            for name in old.keys().chain(added) {
                let dot = if path.is_empty() { "" } else { "." };
                let path = format!("{path}{dot}{}", if is_field_word(name) { name } else { "*" });
                match (old.get(name), new.get(name)) {
                    (Some(old), Some(new)) => compare(old, new, &path, fields),
                    _ if fields.len() < MAX_FIELDS => drop(fields.insert(path)),
                    _ => return,
                }
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            let path = format!("{path}[]");
            for (old, new) in old.iter().zip(new) {
                compare(old, new, &path, fields);
            }
        }
        _ => drop(fields.insert(if path.is_empty() { WHOLE_BODY } else { path }.into())),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn differences(replies: [(&str, String); 2]) -> Vec<String> {
        let [old, new] = replies.map(|(total, body)| ComparedReply {
            digest: String::new(),
            headers: [("x-total".into(), total.into())].into(),
            body: blake3::hash(body.as_bytes()),
            json: Some(body.into()),
        });
        old.differences(&new).into_iter().collect()
    }

    #[test]
    fn it_names_the_innermost_fields_and_no_data() {
        let old = json!({ "id": 1, "items": [{ "at": 1 }, { "at": 2 }], "tags": [1], "by": { "a@b.test": 1 } });
        let new =
            json!({ "id": 1, "items": [{ "at": 3 }, { "at": 4 }], "tags": [], "by": {}, "now": 5 });
        let fields = differences([("1", old.to_string()), ("2", new.to_string())]);
        assert_eq!(fields, ["by.*", "header:x-total", "items[].at", "now", "tags"]);
        assert_eq!(differences([("1", "{}".into()), ("1", "<html>".into())]), ["*"]);
    }
}
