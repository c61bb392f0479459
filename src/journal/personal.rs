//! Tells the values that may name a person or open a door from plain ids and words.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// The formats that stand after an id in a path, as in `/issues/7.json`.
const EXTENSIONS: &[&str] = &["atom", "csv", "html", "ics", "json", "pdf", "rss", "txt", "xml"];

/// What follows such a word in a path is probably a secret, however short.
const BEFORE_SECRETS: &[&str] = &[
    "activat",
    "confirm",
    "invit",
    "magic",
    "otp",
    "recover",
    "reset",
    "token",
    "unsubscribe",
    "verif",
];

/// With this many digits, a number may be that of a phone, a card or a citizen.
const LONG_NUMBER: usize = 9;
const LONG_TOKEN: usize = 16;
const LONG_WORD: usize = 12;
const MAX_DECODINGS: usize = 3;

/// `("7", ".json")` for `7.json`.
pub fn split_extension(segment: &str) -> (&str, &str) {
    match segment.rsplit_once('.') {
        Some((stem, format)) if !stem.is_empty() && EXTENSIONS.contains(&format) => {
            segment.split_at(stem.len())
        }
        _ => (segment, ""),
    }
}

pub fn is_personal(text: &str) -> bool {
    // A URL within a URL is encoded again.
    let mut text = Cow::from(text);
    for _ in 0..MAX_DECODINGS {
        if text.contains('%') {
            text = percent_decode_str(&text).decode_utf8_lossy().into_owned().into();
        }
    }
    let is_in_token = |letter: char| letter.is_ascii_alphanumeric() || "_-+/=".contains(letter);
    let mut after_secret_word =
        text.split(['/', '?']).skip_while(|segment| !is_secret_word(segment)).skip(1);
    text.contains('@')
        || has_long_number(&text)
        || text.split(|letter| !is_in_token(letter)).any(is_token)
        || text.split(|letter: char| !letter.is_ascii_alphanumeric()).any(is_document_number)
        || after_secret_word.any(may_be_code)
}

/// True for a segment of a path, after which a secret is likely.
pub fn is_secret_word(segment: &str) -> bool {
    let segment = segment.to_ascii_lowercase();
    BEFORE_SECRETS.iter().any(|word| segment.contains(word))
}

/// For a segment that comes after such a word.
pub fn may_be_code(segment: &str) -> bool {
    let is_short_word =
        |word: &str| word.len() < LONG_WORD && word.bytes().all(|byte| byte.is_ascii_lowercase());
    segment.len() > 3 && !segment.split(['-', '_']).all(is_short_word)
}

fn digits_in(text: &str) -> usize {
    text.bytes().filter(u8::is_ascii_digit).count()
}

fn has_long_number(text: &str) -> bool {
    let mut runs =
        text.split(|letter: char| !letter.is_ascii_digit() && !"+-(). ".contains(letter));
    runs.any(|run| digits_in(run) >= LONG_NUMBER)
}

/// Like that of a passport, `AB123456C`.
fn is_document_number(word: &str) -> bool {
    digits_in(word) >= 5 && word.contains(|letter: char| letter.is_ascii_uppercase())
}

fn is_token(text: &str) -> bool {
    text.len() >= LONG_TOKEN && !text.split(['-', '_', '+', '/', '=']).all(is_word)
}

/// Like `oauth2`, `getUser` or `2024`.
fn is_word(text: &str) -> bool {
    let letters = text.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let capitals = letters.bytes().filter(u8::is_ascii_uppercase).count();
    text.len() - letters.len() <= 4
        && letters.len() < 24
        && letters.bytes().all(|byte| byte.is_ascii_alphabetic())
        && capitals <= 1 + letters.len() / 6
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_and_tokens_are_personal_and_ids_and_slugs_are_not() {
        for text in [
            "ann@mail.test",
            "+1 (555) 010-0199",
            "4111.1111.1111.1111",
            "call 555-010-0199",
            "AB123456C",
            "/users?email=ann%2540mail.test",
            "/reset/MQ/X7K2P9",
            "/reset/qwhzkfmxpaldyruebn",
            "3f2b8c1e-9d4a-4e6f-8a7b-1c2d3e4f5a6b",
            "xKqzRPmwyTsvLbnHDgjc",
            "cb3k2x-9f86d081884c7d65",
        ] {
            assert!(is_personal(text), "{text}");
        }
        for text in [
            "7",
            "12345678",
            "2024-01-31",
            "my-first-post-of-2024",
            "getUserPreferences",
            "oauth2-authorizations",
        ] {
            assert!(!is_personal(text), "{text}");
        }
        assert!(!is_personal("/reset/confirm"));
    }
}
