//! What is wrong with a configuration, where, and how to mend it.

use std::fmt;

#[derive(Debug)]
pub struct Mistake {
    /// Like `routes[2].ttl`.
    pub field: String,
    pub message: String,
    /// The byte in the file, where the parser knows it.
    pub offset: Option<usize>,
}

impl Mistake {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into(), offset: None }
    }

    pub fn placed(self, file: &str, line: Option<usize>) -> ConfigError {
        ConfigError { file: file.into(), line, mistake: self }
    }
}

/// Never quotes the line: it may hold a password.
#[derive(Debug)]
pub struct ConfigError {
    file: String,
    line: Option<usize>,
    mistake: Mistake,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.file)?;
        if let Some(line) = self.line {
            write!(out, ":{line}")?;
        }
        if !self.mistake.field.is_empty() {
            write!(out, ": {}", self.mistake.field)?;
        }
        write!(out, ": {}", self.mistake.message)
    }
}

impl std::error::Error for ConfigError {}

impl ConfigError {
    pub fn json(&self) -> serde_json::Value {
        let Mistake { field, message, .. } = &self.mistake;
        serde_json::json!({ "file": self.file, "ok": false, "line": self.line, "field": field, "message": message })
    }
}

/// The end of a message about a name that is not among `known`.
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
