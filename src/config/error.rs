//! What is wrong with a configuration, where, and a hint at the fix.

use std::fmt;

/// What is wrong with a configuration. Its message gives the line, the key and a hint.
///
/// It never quotes the line, which may hold a password.
#[derive(Debug)]
pub struct ConfigError {
    file: String,
    pub(super) line: Option<usize>,
    /// Like `routes[2].ttl`.
    pub(super) field: String,
    message: String,
    /// The byte offset in the file, if the parser knows it.
    pub(super) offset: Option<usize>,
}

impl ConfigError {
    pub(crate) fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            file: String::new(),
            line: None,
            field: field.into(),
            message: message.into(),
            offset: None,
        }
    }

    pub(super) fn at_offset(self, offset: Option<usize>) -> Self {
        Self { offset, ..self }
    }

    pub(crate) fn in_file(self, file: &str, line: Option<usize>) -> Self {
        Self { file: file.into(), line, ..self }
    }

    #[cfg(feature = "cli")]
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.line == other.line && self.message == other.message
    }

    #[cfg(feature = "cli")]
    pub(crate) fn json(&self) -> serde_json::Value {
        let Self { file, line, field, message, .. } = self;
        serde_json::json!({ "file": file, "line": line, "field": field, "message": message })
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.file)?;
        if let Some(line) = self.line {
            write!(out, ":{line}")?;
        }
        if !self.field.is_empty() {
            write!(out, ": {}", self.field)?;
        }
        write!(out, ": {}", self.message)
    }
}

impl std::error::Error for ConfigError {}

/// A hint for an unknown name: the closest of `known`, or else the whole list.
pub fn suggest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let typed = typed.to_lowercase();
    let distance = |name: &str| strsim::damerau_levenshtein(&typed, &name.to_lowercase());
    match known.iter().min_by_key(|name| distance(name)) {
        Some(name) if distance(name) <= name.len().div_ceil(3) => format!("did you mean `{name}`?"),
        Some(_) => format!("choose from `{}`", known.join("`, `")),
        None => "there is none to choose from".into(),
    }
}
