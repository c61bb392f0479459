//! A form as a JSON object, so that `sent.NAME` reads both alike.

use serde_json::{Map, Value};

pub const MEDIA_TYPE: &[u8] = b"application/x-www-form-urlencoded";

const MAX_PAIRS: usize = 1000;

/// Each name has the list of its values.
pub fn parse(body: &[u8]) -> Option<Value> {
    // `curl -d` labels anything as a form, and many origins read it as what it is.
    let lacks_value = |pair: &[u8]| !pair.is_empty() && !pair.contains(&b'=');
    if matches!(body.trim_ascii_start().first(), Some(b'{' | b'[' | b'<'))
        || body.split(|&byte| byte == b'&').any(lacks_value)
    {
        return None;
    }
    let mut form = Map::new();
    for (index, (name, value)) in url::form_urlencoded::parse(body).enumerate() {
        if index == MAX_PAIRS {
            return None;
        }
        let values = form.entry(name).or_insert(Value::Array(Vec::new()));
        values.as_array_mut()?.push(value.into());
    }
    Some(form.into())
}
