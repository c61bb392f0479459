//! The one spelling of a path that routes, keys and shared fetches all see (RFC 3986, section 6.2.2).

use std::borrow::Cow;

use percent_encoding::percent_encode_byte;

fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_' | b'~')
}

fn stands_for_itself(byte: u8) -> bool {
    is_unreserved(byte)
        || matches!(byte, b'!' | b'$' | b'&'..=b'/' | b':' | b';' | b'=' | b'?' | b'@')
}

/// Decodes needless escapes, writes the others in upper case, and escapes what a URL cannot hold.
/// `None` for a stray `%`, because repairing it could form a new escape with its neighbours.
pub fn escapes(text: &str) -> Option<Cow<'_, str>> {
    if text.bytes().all(stands_for_itself) {
        return Some(Cow::Borrowed(text));
    }
    let mut normal = String::with_capacity(text.len());
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        let (byte, plain) = if byte == b'%' {
            let high = char::from(bytes.next()?).to_digit(16)?;
            let low = char::from(bytes.next()?).to_digit(16)?;
            let decoded = u8::try_from(high * 16 + low).ok()?;
            (decoded, is_unreserved(decoded))
        } else {
            (byte, stands_for_itself(byte))
        };
        if plain {
            normal.push(char::from(byte));
        } else {
            normal.push_str(percent_encode_byte(byte));
        }
    }
    Some(Cow::Owned(normal))
}

/// Normalises escapes, and resolves `.` and `..` segments. Doubled and trailing slashes stay.
pub fn path(text: &str) -> Option<Cow<'_, str>> {
    if !text.starts_with('/') {
        return None;
    }
    let text = escapes(text)?;
    if !text.as_bytes().windows(2).any(|pair| pair == b"/.") {
        return Some(text);
    }
    let mut kept = Vec::new();
    let mut segments = text.split('/').skip(1).peekable();
    while let Some(segment) = segments.next() {
        if segment == ".." {
            kept.pop();
        }
        match segment {
            "." | ".." if segments.peek().is_none() => kept.push(""),
            "." | ".." => {}
            _ => kept.push(segment),
        }
    }
    Some(Cow::Owned(format!("/{}", kept.join("/"))))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn equivalent_spellings_become_one() {
        for (typed, expected) in [
            ("/a/./b/../c", "/a/c"),
            ("/a/%2e%2E/b", "/b"),
            ("/../..", "/"),
            ("/a/b/..", "/a/"),
            ("/%61%2f//b/", "/a%2F//b/"),
            ("/é x\\", "/%C3%A9%20x%5C"),
            ("/.well-known", "/.well-known"),
        ] {
            assert_eq!(path(typed).as_deref(), Some(expected));
        }
        assert_eq!(path("/%%32e"), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_normal_path_is_final_and_cannot_climb(typed in "/(/|\\.|%2e|%2F|%25|2e|a|é){0,12}") {
            let normal = path(&typed).unwrap();
            prop_assert_eq!(&path(&normal).unwrap(), &normal);
            prop_assert!(normal.split('/').all(|segment| segment != ".." && segment != "."));
        }
    }
}
