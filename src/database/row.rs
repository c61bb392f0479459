//! One change to one row, as far as the log tells it.

use std::borrow::Cow;

use super::catalog::Spelling;
use crate::body::{MAX_VALUE_BYTES, usual_spelling};
pub use crate::config::file::Action;

#[derive(Clone, Debug, PartialEq)]
pub enum Cell<'a> {
    /// It did not arrive.
    Unknown,
    Null,
    Value(Cow<'a, [u8]>),
}

/// A row's cells, in the order of its table's columns. Those beyond the end are unknown.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row<'a>(pub Vec<Cell<'a>>);

#[derive(Debug, PartialEq)]
pub struct RowChange<'a> {
    pub action: Action,
    pub old: Row<'a>,
    pub new: Row<'a>,
}

impl<'a> Row<'a> {
    pub fn cell(&self, column: usize) -> &Cell<'a> {
        self.0.get(column).unwrap_or(&Cell::Unknown)
    }
}

impl RowChange<'_> {
    pub fn unknown(action: Action) -> Self {
        Self { action, old: Row::default(), new: Row::default() }
    }

    /// The old row and the new, as far as the action has them.
    pub fn images(&self) -> impl Iterator<Item = &Row<'_>> {
        let old = (self.action != Action::Insert).then_some(&self.old);
        let new = (self.action != Action::Delete).then_some(&self.new);
        old.into_iter().chain(new)
    }

    /// For an update.
    pub fn may_change(&self, column: usize) -> bool {
        let old = self.old.cell(column);
        *old == Cell::Unknown || old != self.new.cell(column)
    }
}

impl Cell<'_> {
    /// Each way in which a tag may spell it. `None` if that is not known.
    pub fn spellings(&self, spelling: Spelling) -> Option<Vec<Cow<'_, str>>> {
        let bytes = match self {
            Self::Unknown => return None,
            // It still gives a tag, since any tag of a template purges the entries that could not fill that in.
            Self::Null => return Some(vec!["null".into()]),
            Self::Value(bytes) => bytes,
        };
        let text = str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_VALUE_BYTES)?;
        match (spelling, text) {
            (Spelling::None, _) => return None,
            (Spelling::AsciiOnly, _) if !text.is_ascii() => return None,
            (Spelling::Boolean, "true" | "1") => return Some(vec!["true".into(), "1".into()]),
            (Spelling::Boolean, "false" | "0") => return Some(vec!["false".into(), "0".into()]),
            _ => {}
        }
        let mut texts = vec![text.into()];
        texts.extend(usual_spelling(text).map(Cow::from));
        // A CHAR column is padded with spaces.
        if text.ends_with(' ') {
            texts.push(text.trim_end_matches(' ').into());
        }
        Some(texts)
    }
}
