//! Which requests a response suits (RFC 9111, section 4.1).

use std::fmt;
use std::sync::Arc;

use http::header::{ACCEPT, ACCEPT_ENCODING, ACCEPT_LANGUAGE, HeaderMap, HeaderName, VARY};
use serde::{Deserialize, Serialize};

use super::negotiation::Accept;
use super::{Accepted, Reason, fields};

const MAX_NAMES: usize = 32;

/// How `by_format` is stored among the names. It is not a valid header name.
const BY_FORMAT: &str = ":format";

/// What a response depends on, beyond its key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vary {
    /// The names of request headers, sorted.
    names: Arc<[HeaderName]>,
    /// Clients that put JSON first and clients that accept anything have the same key. If this is
    /// set, they get separate variants.
    pub by_format: bool,
}

/// A digest of one request's values for a `Vary`. All zeros where there are none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Variant([u8; 16]);

impl Vary {
    pub fn of(headers: &HeaderMap) -> Result<Self, Reason> {
        Self::from_names(fields::list(headers, VARY))
    }

    /// A list that cannot be followed counts as `*`. So does one that names the client's address,
    /// which is added only as the request leaves.
    fn from_names<'a>(names: impl Iterator<Item = &'a [u8]>) -> Result<Self, Reason> {
        let parse = |name| {
            HeaderName::from_bytes(name)
                .ok()
                .filter(|name| name != "*" && name != "x-forwarded-for")
        };
        let names: Option<Vec<_>> = names.map(parse).collect();
        let mut names = names.ok_or(Reason::VaryStar)?;
        names.sort_unstable_by(|a, b| a.as_str().cmp(b.as_str()));
        names.dedup();
        if names.len() > MAX_NAMES {
            return Err(Reason::VaryStar);
        }
        Ok(Self::sorted(names))
    }

    /// As it is stored.
    pub fn encode(&self) -> Vec<&str> {
        let names = self.names.iter().map(HeaderName::as_str);
        if self.by_format { names.chain([BY_FORMAT]).collect() } else { names.collect() }
    }

    pub fn decode(stored: &[&str]) -> Option<Self> {
        let names = stored.iter().filter(|name| **name != BY_FORMAT).map(|name| name.as_bytes());
        Some(Self { by_format: stored.contains(&BY_FORMAT), ..Self::from_names(names).ok()? })
    }

    pub fn with(&self, name: HeaderName, included: bool) -> Self {
        let mut names: Vec<_> =
            self.names.iter().filter(|other| **other != name).cloned().collect();
        if included {
            names.push(name);
        }
        names.sort_unstable_by(|a, b| a.as_str().cmp(b.as_str()));
        Self { by_format: self.by_format, ..Self::sorted(names) }
    }

    /// An empty list needs no allocation.
    fn sorted(names: Vec<HeaderName>) -> Self {
        if names.is_empty() {
            return Self::default();
        }
        Self { names: names.into(), by_format: false }
    }

    pub fn names(&self) -> &[HeaderName] {
        &self.names
    }

    /// `salt` keeps the digest of a header value from being looked up in a table.
    pub fn variant(&self, salt: &[u8; 32], request: &HeaderMap) -> Variant {
        let prefers_json = self.by_format && Accept::of(request) != Accept::Anything;
        if self.names.is_empty() && !prefers_json {
            return Variant::default();
        }
        // A header value cannot hold a line feed or a NUL, so those delimit without ambiguity.
        let mut text = smallvec::SmallVec::<[u8; 256]>::new();
        let accept = ACCEPT;
        for name in self.names.iter().chain(prefers_json.then_some(&accept)) {
            text.extend_from_slice(name.as_str().as_bytes());
            if name == ACCEPT_ENCODING {
                let coding_digit = b'0' + Accepted::of(request).for_origin() as u8;
                text.extend_from_slice(&[b':', coding_digit, b'\n']);
                continue;
            }
            text.push(if request.contains_key(name) { b':' } else { 0 });
            let start = text.len();
            for member in fields::list(request, name) {
                text.extend_from_slice(member);
                text.push(0);
            }
            if name == ACCEPT_LANGUAGE {
                text[start..].make_ascii_lowercase();
            }
            text.push(b'\n');
        }
        let mut digest = [0; 16];
        digest.copy_from_slice(&blake3::keyed_hash(salt, &text).as_bytes()[..16]);
        Variant(digest)
    }
}

impl Variant {
    /// Derives another variant without hashing again.
    pub fn with_bits_flipped(mut self, bits: u8) -> Self {
        self.0[15] ^= bits;
        self
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Vary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.encode().join(","))
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:x}", u128::from_be_bytes(self.0))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn variant(vary: &str, request: &str) -> Variant {
        let vary = Vary::of(&fields::parse(&format!("vary: {vary}"))).unwrap();
        vary.variant(&[0; 32], &fields::parse(request))
    }

    #[test]
    fn a_star_anywhere_matches_nothing() {
        for lines in ["vary: *", "vary: a, *", "vary: a\nvary: *", "vary: a b"] {
            assert_eq!(Vary::of(&fields::parse(lines)), Err(Reason::VaryStar), "{lines}");
        }
    }

    #[test]
    fn spelling_does_not_split_variants() {
        assert_eq!(variant("A, b", "a: 1, 2\nc: 1"), variant("b, a", "a: 1\na: 2"));
        assert_eq!(
            variant("accept-language", "accept-language: en-GB"),
            variant("accept-language", "accept-language: en-gb")
        );
    }

    #[test]
    fn absent_differs_from_empty() {
        assert_ne!(variant("a", "a:"), variant("a", ""));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn values_cannot_slide_between_headers(values in prop::array::uniform4("[ab:]{0,2}")) {
            let [a, b, c, d] = &values;
            let one = variant("a, b", &format!("a: {a}\nb: {b}"));
            let other = variant("a, b", &format!("a: {c}\nb: {d}"));
            prop_assert_eq!(one == other, (a, b) == (c, d));
        }
    }
}
