//! Which values of a body or a row are ids. Only those go into a journal unasked.

use std::collections::HashSet;

use serde_json::Value;

use super::digester::{is_field_word, is_plain_field};
use super::personal::split_extension;
use crate::pattern::JsonQuery;

/// The holes by which a read's reply mentions things.
pub const IN_REPLIES: [&str; 3] = ["reply..id", "reply.._id", "reply..uuid"];

/// For each body of a write, and for a row.
pub const MAX_IDS: usize = 12;

const MAX_PATH_WORDS: usize = 1000;

/// The things that the API has, as far as paths have shown them: `post` for `/posts`.
#[derive(Default)]
pub struct Things(HashSet<String>);

impl Things {
    pub fn note_path(&mut self, path: &str) {
        for segment in path.split('/') {
            if let Some(thing) = split_extension(segment).0.strip_suffix('s')
                && self.0.len() < MAX_PATH_WORDS
                && !self.0.contains(thing)
            {
                self.0.insert(thing.into());
            }
        }
    }

    /// A name like `post` counts only for a number, since as text it may be the thing's whole content.
    pub fn is_id(&self, name: &str, values: &[String]) -> bool {
        let is_number = |value: &String| value.bytes().all(|byte| byte.is_ascii_digit());
        is_id_name(name)
            || (self.0.contains(name.trim_end_matches('s')) && values.iter().all(is_number))
    }
}

/// Like `id`, `post_ID`, `authorId` or `label_ids`.
pub fn is_id_name(name: &str) -> bool {
    let name = name.trim_end_matches('s');
    let last_word = name.rsplit(['_', '-']).next().unwrap_or(name).to_ascii_lowercase();
    matches!(last_word.as_str(), "id" | "iid" | "uuid" | "pk")
        || matches!(name, "number" | "index")
        || name.ends_with("Id")
}

/// The last word of a field such as `issue.project_id` or `issue[project_id]`.
pub fn last_word(field: &str) -> &str {
    field.rsplit(['.', '[', ']', '\'']).find(|word| !word.is_empty()).unwrap_or_default()
}

/// The hole for one of a write's fields.
pub fn in_sent(field: &str) -> Option<JsonQuery> {
    if !is_plain_field(field) {
        return None;
    }
    let is_simple = field.chars().all(|letter| letter.is_alphanumeric() || "_.".contains(letter));
    let hole = if is_simple { format!("sent.{field}") } else { format!("sent['{field}']") };
    JsonQuery::of(&hole).filter(|query| query.path.is_ok())
}

/// The holes for the members of a write's reply, and for the ids of the objects right within it.
pub fn in_write_reply(reply: &Value) -> Vec<JsonQuery> {
    let mut holes = Vec::new();
    for (name, value) in
        reply.as_object().into_iter().flatten().filter(|(name, _)| is_field_word(name))
    {
        match value {
            Value::Object(inner) if inner.contains_key("id") => {
                holes.push(format!("reply.{name}.id"))
            }
            Value::Number(_) | Value::String(_) => holes.push(format!("reply.{name}")),
            _ => {}
        }
    }
    holes.iter().filter_map(|hole| JsonQuery::of(hole)).filter(|query| query.path.is_ok()).collect()
}
