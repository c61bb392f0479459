//! Header syntax that many fields share (RFC 9110, sections 5.6 and 7.6.1).

use std::time::SystemTime;

use http::header::{self, AsHeaderName, HeaderMap, HeaderName, HeaderValue};

/// The non-empty members of a comma-separated value. Commas in quoted strings do not count.
pub fn members(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    split_outside_quotes(value, b',')
}

pub fn split_outside_quotes(value: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut quoted = false;
    let mut escaped = false;
    value
        .split(move |&byte| {
            match byte {
                _ if escaped => escaped = false,
                b'\\' if quoted => escaped = true,
                b'"' => quoted = !quoted,
                _ if byte == separator => return !quoted,
                _ => {}
            }
            false
        })
        .map(<[u8]>::trim_ascii)
        .filter(|member| !member.is_empty())
}

/// The members of a list field, over all its lines.
pub fn list(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| members(line.as_bytes()))
}

/// All the lines of a field as one value.
pub fn joined(headers: &HeaderMap, name: impl AsHeaderName, separator: &str) -> Vec<u8> {
    let lines: Vec<_> = headers.get_all(name).iter().map(HeaderValue::as_bytes).collect();
    lines.join(separator.as_bytes())
}

/// For a value made of parts that are already fit for a header.
pub fn set(headers: &mut HeaderMap, name: HeaderName, value: impl TryInto<HeaderValue>) {
    if let Ok(value) = value.try_into() {
        headers.insert(name, value);
    }
}

/// Keeps the field on one line, because many programs read only the first.
pub fn extend_list(headers: &mut HeaderMap, name: HeaderName, member: &HeaderValue) {
    let line = if headers.contains_key(&name) {
        let earlier = joined(headers, &name, ", ");
        let extended = [earlier.as_slice(), b", ", member.as_bytes()].concat();
        HeaderValue::from_bytes(&extended).unwrap_or_else(|_| member.clone())
    } else {
        member.clone()
    };
    headers.insert(name, line);
}

/// Splits at the first `separator`, trimming both sides.
pub fn split_once(text: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    let mut parts = text.splitn(2, |&b| b == separator).map(<[u8]>::trim_ascii);
    (parts.next().unwrap_or_default(), parts.next())
}

/// A member without its `;parameters`.
pub fn bare(member: &[u8]) -> &[u8] {
    split_once(member, b';').0
}

/// Digits only. A number too large to hold saturates.
pub fn number(text: &[u8]) -> Option<u64> {
    if text.is_empty() || !text.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let mut number: u64 = 0;
    for digit in text {
        number = number.saturating_mul(10).saturating_add(u64::from(digit - b'0'));
    }
    Some(number)
}

/// A field that holds exactly one date. Caches read dates without regard to case (RFC 9111, 4.2).
pub fn date(headers: &HeaderMap, name: impl AsHeaderName) -> Option<SystemTime> {
    let mut lines = headers.get_all(name).iter();
    let text = lines.next()?.to_str().ok()?;
    if lines.next().is_some() {
        return None;
    }
    if let Ok(date) = httpdate::parse_http_date(text) {
        return Some(date);
    }
    let text = text.to_ascii_lowercase();
    let mut in_word = false;
    let capitalise = |letter: char| {
        let starts_word = !in_word;
        in_word = letter.is_ascii_alphabetic();
        if starts_word { letter.to_ascii_uppercase() } else { letter }
    };
    let text: String = text.chars().map(capitalise).collect();
    httpdate::parse_http_date(&text.replace("Gmt", "GMT")).ok()
}

pub fn content_length(headers: &HeaderMap) -> Option<u64> {
    number(headers.get(header::CONTENT_LENGTH)?.as_bytes())
}

pub fn media_type(headers: &HeaderMap) -> &[u8] {
    let value = headers.get(header::CONTENT_TYPE);
    value.map_or(&[], |value| bare(value.as_bytes()))
}

pub fn is_json(headers: &HeaderMap) -> bool {
    let media_type = media_type(headers).to_ascii_lowercase();
    media_type.ends_with(b"/json") || media_type.ends_with(b"+json")
}

/// Not a type such as `application/hal+json`, which a client may have to ask for by name.
pub fn is_plain_json(headers: &HeaderMap) -> bool {
    media_type(headers).eq_ignore_ascii_case(b"application/json")
}

pub fn is_html(headers: &HeaderMap) -> bool {
    let media_type = media_type(headers);
    media_type.eq_ignore_ascii_case(b"text/html")
        || media_type.eq_ignore_ascii_case(b"application/xhtml+xml")
}

/// Responses that never end, and that each client must get live.
pub fn is_event_stream(headers: &HeaderMap) -> bool {
    let media_type = media_type(headers);
    media_type.eq_ignore_ascii_case(b"text/event-stream")
        || media_type.eq_ignore_ascii_case(b"multipart/x-mixed-replace")
}

/// GraphQL's `@defer` and `@stream` send such a body, whose first part must not wait for its last.
pub fn comes_in_parts(headers: &HeaderMap) -> bool {
    const TYPES: [&[u8]; 3] =
        [b"multipart/mixed", b"application/graphql-response+jsonl", b"application/jsonl"];
    TYPES.iter().any(|name| media_type(headers).eq_ignore_ascii_case(name))
        && content_length(headers).is_none()
}

pub fn is_hop_by_hop(name: &str) -> bool {
    matches!(
        name,
        "connection"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authentication-info"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    )
}

/// Removes the fields that describe one connection, those that `Connection` names included.
pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    if !headers.keys().any(|name| is_hop_by_hop(name.as_str())) {
        return;
    }
    let named: smallvec::SmallVec<[HeaderName; 4]> = list(headers, header::CONNECTION)
        .filter(|member| !member.eq_ignore_ascii_case(b"keep-alive"))
        .filter_map(|member| HeaderName::from_bytes(member).ok())
        .collect();
    for name in named {
        headers.remove(name);
    }
    remove_where(headers, |name| is_hop_by_hop(name.as_str()));
}

pub fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    let names: smallvec::SmallVec<[HeaderName; 4]> =
        headers.keys().filter(|name| unwanted(name)).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

/// Headers from `name: value` lines.
#[cfg(test)]
pub fn parse(lines: &str) -> HeaderMap {
    let field = |line: &str| {
        let (name, value) = line.split_once(':').unwrap();
        (name.parse().unwrap(), value.trim().parse().unwrap())
    };
    lines.lines().map(field).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn commas_in_quotes_do_not_split() {
        let found: Vec<_> = members(br#" a, b="x,\",y" ,, c"#).collect();
        assert_eq!(found, [b"a".as_slice(), br#"b="x,\",y""#, b"c"]);
    }

    #[test]
    fn fields_named_by_connection_are_removed() {
        let mut headers = parse("connection: X-Hop, close\nx-hop: 1\nte: trailers\nx-end: 1");
        remove_hop_by_hop(&mut headers);
        assert_eq!(headers, parse("x-end: 1"));
    }

    #[test]
    fn dates_are_strict_in_all_but_case() {
        let read = |text: &str| date(&parse(&format!("date: {text}")), "date");
        let expected = read("Sun, 06 Nov 1994 08:49:37 GMT");
        assert!(expected.is_some());
        assert_eq!(read("SUN, 06 nov 1994 08:49:37 gMT"), expected);
        assert_eq!(read("Sunday, 06-Nov-94 08:49:37 GMT"), expected);
        assert_eq!(read("Sun Nov  6 08:49:37 1994"), expected);
        assert_eq!(read("Sun, 06 Nov 1994 08:49:37 UTC"), None);
        assert_eq!(read("-1"), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_list_splits_into_what_was_joined(
            items in prop::collection::vec(r#"[a-z]{1,5}(="[a-z, ]{0,6}")?"#, 0..6),
            gap in "[ \t]{0,2},[ ,]{0,2}",
        ) {
            let line = items.join(&gap);
            let found: Vec<_> = members(line.as_bytes()).collect();
            prop_assert_eq!(found, items.iter().map(String::as_bytes).collect::<Vec<_>>());
        }

        #[test]
        fn numbers_saturate(value: u128) {
            let expected = u64::try_from(value).unwrap_or(u64::MAX);
            prop_assert_eq!(number(value.to_string().as_bytes()), Some(expected));
        }
    }
}
