//! Entity tags, conditional requests and 304s (RFC 9110, section 13, and RFC 9111, section 4.3).

use http::header::{self, HeaderMap, HeaderValue};

use super::{Coding, fields};

/// Marks a strong tag as that of a body which we coded differently from the origin.
const MARK: &[u8] = b"-hg-";

/// A weak tag already allows for other bytes. A strong one must differ between codings.
pub fn tag_for(tag: &HeaderValue, coding: Coding) -> Option<HeaderValue> {
    let coding = coding.name().as_bytes();
    let marked = match tag.as_bytes() {
        [b'W', b'/', ..] => return Some(tag.clone()),
        [start @ .., b'"'] => [start, MARK, coding, b"\""].concat(),
        unquoted => [unquoted, MARK, coding].concat(),
    };
    HeaderValue::from_bytes(&marked).ok()
}

/// The tag as the origin gave it, in two parts: up to its closing quote, and that quote.
fn unmarked(tag: &[u8]) -> (&[u8], &[u8]) {
    let (text, quote) = tag.split_at(tag.len() - usize::from(tag.ends_with(b"\"")));
    let without = |coding: &Coding| text.strip_suffix(coding.name().as_bytes())?.strip_suffix(MARK);
    (Coding::OFFERED.iter().find_map(without).unwrap_or(text), quote)
}

/// Lets the origin recognise its own tags, so that `If-Match` works for a client who got gzip.
pub fn unmark(request: &mut HeaderMap) {
    for name in [header::IF_MATCH, header::IF_NONE_MATCH] {
        let has_mark = |line: &HeaderValue| memchr::memmem::find(line.as_bytes(), MARK).is_some();
        if !request.get_all(&name).iter().any(has_mark) {
            continue;
        }
        let mut tags = Vec::new();
        for tag in fields::list(request, &name) {
            let (text, quote) = unmarked(tag);
            tags.push([text, quote].concat());
        }
        fields::set(request, name, tags.join(b", ".as_slice()));
    }
}

/// Weak comparison, in any coding.
fn same_tag(one: &[u8], other: &[u8]) -> bool {
    let (one, _) = unmarked(one.strip_prefix(b"W/").unwrap_or(one));
    let (other, _) = unmarked(other.strip_prefix(b"W/").unwrap_or(other));
    one == other
}

/// Whether the client already has this response.
pub fn is_not_modified(request: &HeaderMap, response: &HeaderMap) -> bool {
    if request.contains_key(header::IF_NONE_MATCH) {
        let ours = response.get(header::ETAG).map(HeaderValue::as_bytes);
        let matches =
            |theirs: &[u8]| theirs == b"*" || ours.is_some_and(|ours| same_tag(ours, theirs));
        return fields::list(request, header::IF_NONE_MATCH).any(matches);
    }
    // Most requests have no condition, and should not pay for parsing a date.
    if !request.contains_key(header::IF_MODIFIED_SINCE) {
        return false;
    }
    let Some(since) = fields::date(request, header::IF_MODIFIED_SINCE) else { return false };
    let modified = fields::date(response, header::LAST_MODIFIED)
        .or_else(|| fields::date(response, header::DATE));
    modified.is_some_and(|modified| modified <= since)
}

/// Takes out what describes a body.
pub fn make_not_modified(response: &mut HeaderMap) {
    fields::remove_where(response, |name| {
        matches!(
            name.as_str(),
            "content-type" | "content-length" | "content-encoding" | "content-language"
        )
    });
}

/// Whether the part that a client holds is from these very bytes. Weak validators cannot say.
pub fn if_range_holds(request: &HeaderMap, response: &HeaderMap) -> bool {
    let Some(validator) = request.get(header::IF_RANGE) else { return true };
    if validator.as_bytes().starts_with(b"\"") {
        return response.get(header::ETAG) == Some(validator);
    }
    // A date is strong only if the response was made in a later second (RFC 9110, 8.8.2.2).
    let modified = fields::date(response, header::LAST_MODIFIED);
    modified.is_some()
        && fields::date(request, header::IF_RANGE) == modified
        && modified < fields::date(response, header::DATE)
}

/// Asks the origin whether a stored response still holds. `false` if it has no validator.
pub fn add_conditions(request: &mut HeaderMap, stored: &HeaderMap) -> bool {
    let pairs =
        [(header::ETAG, header::IF_NONE_MATCH), (header::LAST_MODIFIED, header::IF_MODIFIED_SINCE)];
    let before = request.len();
    for (validator, condition) in pairs {
        if let Some(value) = stored.get(validator) {
            request.insert(condition, value.clone());
        }
    }
    request.len() > before
}

/// The stored headers as a 304 updates them. `None` if the 304 is about some other response.
pub fn freshened(stored: &HeaderMap, mut update: HeaderMap) -> Option<HeaderMap> {
    if let (Some(ours), Some(theirs)) = (stored.get(header::ETAG), update.get(header::ETAG))
        && !same_tag(ours.as_bytes(), theirs.as_bytes())
    {
        return None;
    }
    fields::remove_where(&mut update, |name| {
        matches!(name.as_str(), "content-length" | "content-encoding" | "content-range")
    });
    let mut merged = stored.clone();
    merged.extend(update);
    Some(merged)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_tag_that_does_not_match_outranks_a_date_that_does() {
        let response = fields::parse("etag: \"a\"\nlast-modified: Sun, 06 Nov 1994 08:49:37 GMT");
        let since = "if-modified-since: Sun, 06 Nov 1994 08:49:37 GMT";
        assert!(is_not_modified(&fields::parse(since), &response));
        assert!(!is_not_modified(
            &fields::parse(&format!("{since}\nif-none-match: \"b\"")),
            &response
        ));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn our_mark_comes_off_again(tag in "(W/)?\"[a-z,]{0,8}\"", coding in prop::sample::select(&Coding::OFFERED)) {
            let marked = tag_for(&tag.parse().unwrap(), coding).unwrap();
            let mut request = fields::parse(&format!("if-none-match: \"0\", {}", marked.to_str().unwrap()));
            let response = fields::parse(&format!("etag: {tag}"));
            prop_assert!(is_not_modified(&request, &response));
            unmark(&mut request);
            prop_assert_eq!(request["if-none-match"].to_str().unwrap(), format!("\"0\", {tag}"));
        }
    }
}
