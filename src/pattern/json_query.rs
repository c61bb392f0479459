//! A hole that reads a body, such as `{reply..author.id}`: a JSONPath (RFC 9535) with a word for its `$`.

use std::sync::Arc;

use serde_json::Value;
use serde_json_path::JsonPath;

/// Which of an exchange's two bodies is meant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BodySide {
    Sent,
    Reply,
}

/// `.name`, `[*]`, or either after `..`.
#[derive(Clone)]
pub struct PathStep {
    /// `None` takes every member and item.
    pub name: Option<String>,
    pub at_any_depth: bool,
}

#[derive(Clone)]
pub struct JsonQuery {
    /// As it stands between the braces.
    pub text: String,
    pub side: BodySide,
    /// An error is reported only for a tag. In the path of a page's part, `reply` may name a part.
    pub path: Result<Arc<JsonPath>, String>,
    /// The same path, if it has only such steps. Most have.
    pub steps: Option<Arc<[PathStep]>>,
    /// `$.items[*]` for `sent.items[*].id`.
    parents: Option<Arc<JsonPath>>,
}

impl JsonQuery {
    /// The side that a hole's text starts with, and the rest of that text.
    pub(super) fn split(text: &str) -> Option<(BodySide, &str)> {
        let (side, rest) = match text.strip_prefix("reply") {
            Some(rest) => (BodySide::Reply, rest),
            None => (BodySide::Sent, text.strip_prefix("sent")?),
        };
        let is_whole_word =
            !rest.starts_with(|next: char| next.is_alphanumeric() || "_-".contains(next));
        is_whole_word.then_some((side, rest))
    }

    /// `None` unless it starts with `reply` or `sent`.
    pub fn of(text: &str) -> Option<Self> {
        let (side, rest) = Self::split(text)?;
        let path = JsonPath::parse(&format!("${rest}")).map_err(|error| {
            // The position counts bytes, from the `$`.
            let (good, bad) =
                rest.split_at_checked(error.position().saturating_sub(1)).unwrap_or((rest, ""));
            let good = &text[..text.len() - rest.len() + good.len()];
            let hint = if bad.starts_with('-') { "; write such a name like ['a-b']" } else { "" };
            format!(
                "`{{{text}}}` is not a JSONPath: it goes wrong after `{good}` ({}){hint}",
                error.message()
            )
        });
        let parents =
            rest.rsplit_once('.').and_then(|(start, _)| JsonPath::parse(&format!("${start}")).ok());
        let steps = steps_in(rest).filter(|_| path.is_ok()).map(Arc::from);
        Some(Self {
            text: text.into(),
            side,
            steps,
            path: path.map(Arc::new),
            parents: parents.map(Arc::new),
        })
    }

    /// True if it has selected `count` values where more objects should have had one.
    pub fn passes_over_some(&self, document: &Value, count: usize) -> bool {
        self.parents.as_ref().is_some_and(|parents| parents.query(document).len() > count)
    }

    /// Takes what it selects out of the document. An item of a list becomes null.
    pub fn remove_from(&self, document: &mut Value) {
        let Ok(path) = &self.path else { return };
        let selected = path.query_located(document);
        let pointers: Vec<_> = selected.locations().map(|place| place.to_json_pointer()).collect();
        for pointer in pointers {
            if let Some((parent, name)) = pointer.rsplit_once('/')
                && let Some(Value::Object(members)) = document.pointer_mut(parent)
            {
                members.remove(&name.replace("~1", "/").replace("~0", "~"));
            } else if let Some(item) = document.pointer_mut(&pointer) {
                *item = Value::Null;
            }
        }
    }

    /// False if its time may grow faster than the body, or a filter may compile a pattern for each item.
    pub fn takes_one_pass(&self) -> bool {
        !self.text.contains('?') && self.text.matches("..").count() < 2
    }

    /// True if a name such as `comment[post]` has a word in common with its path, in any case.
    pub fn mentions(&self, name: &str) -> bool {
        let mut own = words(&self.text).skip(1);
        own.any(|own| words(name).any(|word| word.eq_ignore_ascii_case(own)))
    }
}

/// For the part of a valid JSONPath that follows its `$`.
fn steps_in(mut rest: &str) -> Option<Vec<PathStep>> {
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let at_any_depth = rest.starts_with("..");
        rest = rest.trim_start_matches('.');
        if let Some(after) = rest.strip_prefix("[*]").or(rest.strip_prefix('*')) {
            steps.push(PathStep { name: None, at_any_depth });
            rest = after;
            continue;
        }
        let (name, after) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
        if name.is_empty() || !name.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
        {
            return None;
        }
        steps.push(PathStep { name: Some(name.into()), at_any_depth });
        rest = after;
    }
    (!steps.is_empty()).then_some(steps)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(['.', '[', ']', '\'', '"']).filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_is_named_with_its_place() {
        for (text, expected) in [
            ("reply.items[*.id", "after `reply.items[*`"),
            ("sent.created-by", "after `sent.created`"),
            ("sent.created-by", "['a-b']"),
            ("reply.é[", "is not a JSONPath"),
        ] {
            let message = JsonQuery::of(text).unwrap().path.unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
        assert!(JsonQuery::of("reply_id").is_none() && JsonQuery::of("sentence").is_none());
    }
}
