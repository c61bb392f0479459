//! A stored response's headers, kept as HTTP/1 sends them. That takes a quarter of a `HeaderMap`'s
//! room, and a plain hit can send them as they are.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_LOCATION, DATE, HeaderMap, HeaderName, HeaderValue, LINK, LOCATION};

use crate::policy::make_private;

/// Without `Age` and `Content-Length`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PackedHeaders {
    /// Lines of `name: value\r\n`: first the origin's headers, then their private form, if any.
    lines: Arc<[u8]>,
    /// Where the origin's headers end in `lines`.
    origin_length: u32,
    /// True if this handle reads the private form.
    is_private: bool,
    is_final: bool,
}

impl PackedHeaders {
    /// Copies the values: hyper's are slices of a read buffer, which they would keep alive.
    pub fn of(headers: &HeaderMap) -> Self {
        let length =
            headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 4).sum();
        let mut lines = Vec::with_capacity(length);
        write_lines(headers, &mut lines);
        let is_edited = |name: &HeaderName| {
            matches!(*name, LOCATION | CONTENT_LOCATION | LINK) || name == "cache-status"
        };
        let is_final = headers.contains_key(DATE) && !headers.keys().any(is_edited);
        let origin_length = u32::try_from(lines.len()).unwrap_or(u32::MAX);
        Self { lines: lines.into(), origin_length, is_private: false, is_final }
    }

    /// Adds a copy with `make_private` applied, so that no hit has to do that work.
    pub fn add_private_form(&mut self) {
        let mut headers = self.unpack();
        let mut lines = self.lines().to_vec();
        make_private(&mut headers);
        write_lines(&headers, &mut lines);
        self.lines = lines.into();
    }

    /// The private form if there is one, and otherwise the origin's.
    pub fn outgoing(&self) -> Self {
        let has_private_form = self.lines.len() > self.origin_length as usize;
        Self { is_private: has_private_form, ..self.clone() }
    }

    pub fn is_private(&self) -> bool {
        self.is_private
    }

    pub fn lines(&self) -> &[u8] {
        let (origin, private) = self.lines.split_at(self.origin_length as usize);
        if self.is_private { private } else { origin }
    }

    pub fn weight(&self) -> usize {
        self.lines.len()
    }

    /// True if no header needs to be rewritten or filled in on the way out, on any route.
    pub fn is_final(&self) -> bool {
        self.is_final
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        fields_in(self.lines())
    }

    pub fn unpack(&self) -> HeaderMap {
        let count = memchr::memchr_iter(b'\n', self.lines()).count();
        // Leave room for the headers that are added on the way out.
        let mut headers = HeaderMap::with_capacity(count + 2);
        let copy = Bytes::copy_from_slice(self.lines());
        for (name, value) in fields_in(&copy) {
            let value = HeaderValue::from_maybe_shared(copy.slice_ref(value));
            if let (Ok(name), Ok(value)) = (HeaderName::from_lowercase(name), value) {
                headers.append(name, value);
            }
        }
        headers
    }

    pub fn extend(&mut self, more: HeaderMap) {
        let mut headers = self.unpack();
        headers.extend(more);
        *self = Self::of(&headers);
    }
}

fn fields_in(lines: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', lines).filter_map(move |end| {
        let line = &lines[start..end];
        start = end + 1;
        split_field(line)
    })
}

/// Splits `name: value\r`.
fn split_field(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (_carriage_return, line) = line.split_last()?;
    let colon = line.iter().position(|&byte| byte == b':')?;
    Some((&line[..colon], line.get(colon + 2..)?))
}

pub fn write_lines(headers: &HeaderMap, out: &mut Vec<u8>) {
    for (name, value) in headers {
        for piece in [name.as_ref(), b": ".as_slice(), value.as_bytes(), b"\r\n"] {
            out.extend_from_slice(piece);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_private_form_leaves_the_origins_headers_as_they_were() {
        let parse = crate::policy::fields::parse;
        let origin = parse("cache-control: public, s-maxage=9, max-age=5\ncdn-cache-control: a");
        let mut packed = PackedHeaders::of(&origin);
        assert_eq!(packed.outgoing().unpack(), origin);
        packed.add_private_form();
        assert_eq!(packed.unpack(), origin);
        assert_eq!(packed.outgoing().unpack(), parse("cache-control: private, max-age=5"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_headers_come_back_as_they_were(lines in prop::collection::vec(("[ab!-]{1,2}", "[ \t:aé]{0,4}"), 0..6)) {
            let field = |(name, value): &(String, String)| (name.parse().unwrap(), HeaderValue::from_bytes(value.as_bytes()).unwrap());
            let headers: HeaderMap = lines.iter().map(field).collect();
            prop_assert_eq!(PackedHeaders::of(&headers).unpack(), headers);
        }
    }
}
