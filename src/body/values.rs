//! From a parsed body to texts: the values that a query has selected, and the names of its fields.

use std::collections::BTreeSet;

use serde_json::{Number, Value};

use crate::config::file::ParamType;
use crate::route::{MAX_TAGS, number};

pub const MAX_VALUE_BYTES: usize = 256;
const MAX_FIELDS: usize = 256;
const MAX_FIELD_BYTES: usize = 256;

/// From here on, a number with a fraction or an exponent may have been rounded to another integer.
const EXACT_BELOW: f64 = 1e14;

/// The values that a query has selected so far. A list stands for its items, and null is the empty text.
/// It holds `None` once one is an object or too long, or there are too many.
pub struct Texts(Option<Vec<String>>);

impl Texts {
    pub fn new() -> Self {
        Self(Some(Vec::new()))
    }

    pub fn of<'a>(selected: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut texts = Self::new();
        for value in selected {
            texts.add(value);
        }
        texts
    }

    pub fn add(&mut self, value: &Value) {
        if let Some(texts) = &mut self.0
            && add_texts(value, texts).is_none()
        {
            self.0 = None;
        }
    }

    /// Sorted, and each once.
    pub fn finish(self) -> Option<Vec<String>> {
        let mut texts = self.0?;
        drop_repeats(&mut texts)?;
        Some(texts)
    }
}

fn drop_repeats(texts: &mut Vec<String>) -> Option<()> {
    texts.sort_unstable();
    texts.dedup();
    (texts.len() <= MAX_TAGS).then_some(())
}

fn add_texts(value: &Value, texts: &mut Vec<String>) -> Option<()> {
    match value {
        Value::Null => texts.push(String::new()),
        Value::Bool(flag) => texts.push(flag.to_string()),
        Value::Number(number) => texts.push(text_of_number(number)?),
        Value::String(text) if text.len() <= MAX_VALUE_BYTES => {
            texts.extend(usual_spelling(text));
            texts.push(text.clone());
        }
        Value::Array(items) => {
            for item in items {
                add_texts(item, texts)?;
            }
        }
        Value::String(_) | Value::Object(_) => return None,
    }
    // Repeats are dropped now and then, so that the list stays bounded.
    if texts.len() > 2 * MAX_TAGS {
        drop_repeats(texts)?;
    }
    Some(())
}

fn text_of_number(number: &Number) -> Option<String> {
    let Some(float) = number.as_f64().filter(|_| number.is_f64()) else {
        return Some(number.to_string());
    };
    if float.abs() < EXACT_BELOW { number::plain(&number.to_string()) } else { None }
}

/// `7` for `"007"`, and a UUID in lower case. The origin may read it either way, so both count.
pub fn usual_spelling(text: &str) -> Option<String> {
    let trimmed = text.trim();
    let usual = match ParamType::Uuid.canonical(trimmed) {
        Some(uuid) => uuid.into_owned(),
        None if trimmed.parse::<f64>().is_ok() => number::plain(trimmed.trim_start_matches('+'))?,
        None => return None,
    };
    (usual != text).then_some(usual)
}

/// True if two names in one object differ only in case. Some origins take them for one.
pub fn has_ambiguous_names(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_ambiguous_names),
        Value::Object(members) => {
            let folded: BTreeSet<_> = members.keys().map(|name| name.to_lowercase()).collect();
            folded.len() < members.len() || members.values().any(has_ambiguous_names)
        }
        _ => false,
    }
}

/// The dotted names of the leaves. The items of a list go by the list's name. `None` for too many.
pub fn fields(document: &Value) -> Option<BTreeSet<String>> {
    let mut fields = BTreeSet::new();
    if !document.as_object().is_some_and(|members| members.is_empty()) {
        add_fields(document, "", &mut fields)?;
    }
    Some(fields)
}

fn add_fields(value: &Value, name: &str, fields: &mut BTreeSet<String>) -> Option<()> {
    match value {
        _ if name.len() > MAX_FIELD_BYTES => return None,
        Value::Object(members) if !members.is_empty() => {
            let dot = if name.is_empty() { "" } else { "." };
            for (member, value) in members {
                add_fields(value, &[name, dot, member].concat(), fields)?;
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for item in items {
                add_fields(item, name, fields)?;
            }
        }
        _ => drop(fields.insert(name.into())),
    }
    (fields.len() <= MAX_FIELDS).then_some(())
}
