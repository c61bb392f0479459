//! Names the fields in which two JSON documents differ.

use std::collections::BTreeSet;

use serde_json::Value;

const MAX_FIELDS: usize = 8;

/// Like `items[].updated_at`. `None` unless both are JSON.
pub fn between(old: &[u8], new: &[u8]) -> Option<Vec<String>> {
    let mut fields = BTreeSet::new();
    compare(
        &serde_json::from_slice(old).ok()?,
        &serde_json::from_slice(new).ok()?,
        "",
        &mut fields,
    );
    Some(fields.into_iter().collect())
}

fn compare(old: &Value, new: &Value, path: &str, fields: &mut BTreeSet<String>) {
    match (old, new) {
        _ if fields.len() == MAX_FIELDS || old == new => {}
        (Value::Object(old), Value::Object(new)) => {
            for name in old.keys().chain(new.keys().filter(|name| !old.contains_key(*name))) {
                let [old, new] =
                    [old, new].map(|members| members.get(name).unwrap_or(&Value::Null));
                let dot = if path.is_empty() { "" } else { "." };
                compare(old, new, &format!("{path}{dot}{}", shown(name)), fields);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            let path = format!("{path}[]");
            old.iter().zip(new).for_each(|(old, new)| compare(old, new, &path, fields));
        }
        _ => drop(fields.insert(if path.is_empty() { "*".into() } else { path.into() })),
    }
}

/// Some objects have data for names, such as addresses or tokens.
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
