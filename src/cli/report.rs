//! The admin API's answers as labelled lines.

use serde_json::Value;

#[derive(Default)]
pub struct LabelledLines(Vec<String>);

impl LabelledLines {
    /// Leaves out an empty value.
    pub fn line(&mut self, label: &str, value: impl AsRef<str>) {
        if !value.as_ref().is_empty() {
            self.0.push(format!("{label:<12} {}", value.as_ref()));
        }
    }
}

impl std::fmt::Display for LabelledLines {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0.join("\n"))
    }
}

/// Tags and URLs come from others, and must not send escape sequences to the terminal.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.replace(char::is_control, "\u{fffd}"),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn size(bytes: &Value) -> bytesize::ByteSize {
    bytesize::ByteSize(bytes.as_u64().unwrap_or(0))
}
