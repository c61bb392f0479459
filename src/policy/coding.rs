//! Content codings, and which of them a client accepts (RFC 9110, sections 8.4 and 12.5.3).

use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, HeaderMap};
use serde::{Deserialize, Serialize};

use super::directives::Directives;
use super::fields;

/// Below this, compression saves less than its header costs.
const WORTH_COMPRESSING: u64 = 256;

/// Stored by position: add new ones at the end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Coding {
    Identity,
    Gzip,
    Brotli,
    Deflate,
}

impl Coding {
    /// What we can produce, the best last.
    pub const OFFERED: [Self; 3] = [Self::Identity, Self::Gzip, Self::Brotli];

    pub fn name(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Gzip => "gzip",
            Self::Brotli => "br",
            Self::Deflate => "deflate",
        }
    }

    fn named(name: &[u8]) -> Option<Self> {
        if name.eq_ignore_ascii_case(b"x-gzip") {
            return Some(Self::Gzip);
        }
        let known = [Self::Gzip, Self::Brotli, Self::Deflate, Self::Identity];
        known.into_iter().find(|coding| name.eq_ignore_ascii_case(coding.name().as_bytes()))
    }

    /// `None` for one that we do not know, and for several.
    pub fn of_response(headers: &HeaderMap) -> Option<Self> {
        let mut codings = fields::list(headers, CONTENT_ENCODING);
        let Some(first) = codings.next() else { return Some(Self::Identity) };
        if codings.next().is_some() {
            return None;
        }
        Self::named(first)
    }
}

/// A client's weight for each coding, in thousandths.
pub struct Accepted([u16; 4]);

impl Accepted {
    pub fn of(request: &HeaderMap) -> Self {
        let mut stated = [None; 4];
        let mut others = None;
        for member in fields::list(request, ACCEPT_ENCODING) {
            let (name, parameter) = fields::split_once(member, b';');
            let weight = Some(parameter.map_or(1000, weight));
            match Coding::named(name) {
                Some(coding) => stated[coding as usize] = weight,
                None if name == b"*" => others = weight,
                None => {}
            }
        }
        // If `identity` is not listed, it gets the lowest weight, unless `*;q=0` refuses it.
        stated[Coding::Identity as usize].get_or_insert(others.unwrap_or(1).min(1));
        Self(stated.map(|weight| weight.or(others).unwrap_or(0)))
    }

    pub fn allows(&self, coding: Coding) -> bool {
        self.0[coding as usize] > 0
    }

    /// What a shared fetch asks for. Only gzip or identity, so `Vary` makes two variants at most.
    pub fn for_origin(&self) -> Coding {
        if self.allows(Coding::Gzip) { Coding::Gzip } else { Coding::Identity }
    }

    /// The coding with the highest weight. A tie goes to `stored`, if that is compressed.
    pub fn choose(&self, stored: Coding) -> Coding {
        let candidates =
            Coding::OFFERED.into_iter().chain((stored != Coding::Identity).then_some(stored));
        let acceptable = candidates.filter(|&coding| self.allows(coding));
        acceptable.max_by_key(|&coding| self.0[coding as usize]).unwrap_or(Coding::Identity)
    }
}

/// From `q=0.5`. What cannot be read refuses the coding.
fn weight(parameter: &[u8]) -> u16 {
    let (_, Some(value)) = fields::split_once(parameter, b'=') else { return 0 };
    let Ok(text) = str::from_utf8(value) else { return 0 };
    let weight: f32 = text.parse().unwrap_or(0.0);
    (weight.clamp(0.0, 1.0) * 1000.0).ceil() as u16
}

/// False with `no-transform`, or with a digest of the body, which another coding would break.
pub fn may_transform(headers: &HeaderMap) -> bool {
    let digests = ["content-digest", "repr-digest", "digest", "content-md5"];
    !(Directives::of(headers).no_transform
        || Directives::of_response(headers).no_transform
        || digests.into_iter().any(|name| headers.contains_key(name)))
}

pub fn is_worth_compressing(headers: &HeaderMap, length: Option<u64>) -> bool {
    const ENDINGS: &[&str] = &["json", "xml", "javascript", "yaml", "csv", "graphql", "wasm"];
    let media_type = fields::media_type(headers).to_ascii_lowercase();
    let is_text = media_type.starts_with(b"text/")
        || ENDINGS.iter().any(|end| media_type.ends_with(end.as_bytes()));
    is_text && length.is_none_or(|length| length >= WORTH_COMPRESSING)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn accepted(value: &str) -> Accepted {
        Accepted::of(&fields::parse(&format!("accept-encoding: {value}")))
    }

    #[test]
    fn weights_decide_and_then_our_own_order() {
        for (value, stored, expected) in [
            ("", Coding::Gzip, Coding::Identity),
            ("gzip, deflate", Coding::Identity, Coding::Gzip),
            ("gzip, deflate, br, zstd", Coding::Identity, Coding::Brotli),
            ("gzip, deflate, br, zstd", Coding::Gzip, Coding::Gzip),
            ("br;q=0.5, GZIP", Coding::Brotli, Coding::Gzip),
            ("gzip;q=0.5, identity", Coding::Gzip, Coding::Identity),
            ("*, br;q=0", Coding::Identity, Coding::Gzip),
            ("zstd", Coding::Brotli, Coding::Identity),
        ] {
            assert_eq!(accepted(value).choose(stored), expected, "{value}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_refused_coding_is_never_chosen(others in "((br|\\*|identity|x)(;q=[01.x]{1,3})?, ?){0,4}", zero in "0(\\.0{0,3})?") {
            let accepted = accepted(&format!("{others}gzip ; Q={zero}"));
            prop_assert_ne!(accepted.choose(Coding::Gzip), Coding::Gzip);
        }
    }
}
