//! Names the fields in which two JSON documents differ.

use std::collections::BTreeSet;

use serde_json::Value;

const MAX_FIELDS: usize = 8;

/// Like `items[].updated_at`. `None` unless both are JSON.
pub fn between(old: &[u8], new: &[u8]) -> Option<Vec<String>> {
    let old = serde_json::from_slice(old).ok()?;
    let new = serde_json::from_slice(new).ok()?;
    let mut fields = BTreeSet::new();
    compare(&old, &new, "", &mut fields);
    Some(fields.into_iter().collect())
}

fn compare(old: &Value, new: &Value, path: &str, fields: &mut BTreeSet<String>) {
    if fields.len() == MAX_FIELDS || old == new {
        return;
    }
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            let added = new.keys().filter(|name| !old.contains_key(*name));
            for name in old.keys().chain(added) {
                let old = old.get(name).unwrap_or(&Value::Null);
                let new = new.get(name).unwrap_or(&Value::Null);
                let dot = if path.is_empty() { "" } else { "." };
                compare(old, new, &format!("{path}{dot}{}", shown(name)), fields);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            let path = format!("{path}[]");
            for (old, new) in old.iter().zip(new) {
                compare(old, new, &path, fields);
            }
        }
        _ => {
            let field = if path.is_empty() { "*" } else { path };
            fields.insert(field.into());
        }
    }
}

/// Some objects are keyed by data, such as addresses or tokens. Those keys are shown as `*`.
fn shown(name: &str) -> &str {
    let is_word = name.len() <= 32
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-$".contains(&byte))
        && name.bytes().filter(u8::is_ascii_digit).count() <= 3.min(name.len() / 2);
    if is_word { name } else { "*" }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn it_names_the_innermost_fields_and_no_data() {
        let old = json!({ "id": 1, "items": [{ "at": 1 }, { "at": 2 }], "tags": [1], "by": { "a@b.test": 1 } });
        let new =
            json!({ "id": 1, "items": [{ "at": 3 }, { "at": 4 }], "tags": [], "by": {}, "now": 5 });
        let fields = super::between(old.to_string().as_bytes(), new.to_string().as_bytes());
        assert_eq!(fields.unwrap(), ["by.*", "items[].at", "now", "tags"]);
        assert_eq!(super::between(b"{}", b"<html>"), None);
    }
}
