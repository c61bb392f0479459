//! `Cache-Control` (RFC 9111, section 5.2).

use std::time::Duration;

use http::header::{CACHE_CONTROL, HeaderMap};

use super::fields;

/// Larger numbers of seconds count as this one (RFC 9111, 1.2.2).
const MAX_SECONDS: u64 = 1 << 31;

#[derive(Debug, Default, PartialEq)]
pub struct Directives {
    pub no_store: bool,
    pub no_cache: bool,
    pub private: bool,
    pub public: bool,
    pub must_revalidate: bool,
    pub max_age: Option<Duration>,
    pub s_maxage: Option<Duration>,
}

impl Directives {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut directives = Self::default();
        for member in fields::list(headers, CACHE_CONTROL) {
            let (name, argument) = fields::split_once(member, b'=');
            directives.add(&name.to_ascii_lowercase(), argument.map(unquoted));
        }
        directives
    }

    fn add(&mut self, name: &[u8], argument: Option<&[u8]>) {
        // An unreadable or repeated time counts the cautious way.
        let shorten = |time: &mut Option<Duration>| {
            let stated = argument.and_then(seconds).unwrap_or_default();
            *time = Some(time.map_or(stated, |earlier| earlier.min(stated)));
        };
        match name {
            b"no-store" => self.no_store = true,
            b"no-cache" => self.no_cache = true,
            // `private="field"` may be read as plain `private`, and that is the safe reading.
            b"private" => self.private = true,
            b"public" => self.public = true,
            b"must-revalidate" => self.must_revalidate = true,
            b"max-age" => shorten(&mut self.max_age),
            b"s-maxage" => shorten(&mut self.s_maxage),
            _ => {}
        }
    }
}

pub fn seconds(text: &[u8]) -> Option<Duration> {
    fields::number(text).map(|number| Duration::from_secs(number.min(MAX_SECONDS)))
}

fn unquoted(argument: &[u8]) -> &[u8] {
    match argument {
        [b'"', inner @ .., b'"'] => inner,
        token => token,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(value: &str) -> Directives {
        Directives::of(&fields::parse(&format!("cache-control: {value}")))
    }

    #[test]
    fn doubtful_lifetimes_count_the_cautious_way() {
        for (value, expected) in [
            ("max-age=\"7\"", 7),
            ("max-age=007", 7),
            ("max-age=60, max-age=7", 7),
            ("x=\"max-age=60\", max-age=7", 7),
            ("max-age='60'", 0),
            ("max-age=-1", 0),
            ("max-age", 0),
            ("max-age=99999999999999999999999", MAX_SECONDS),
        ] {
            assert_eq!(read(value).max_age, Some(Duration::from_secs(expected)), "{value}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn private_is_found_in_any_case_and_company(
            before in r#"([a-z-]{1,9}(=[0-9]{1,3}|="[a-z ,=]{0,9}")?, ?){0,3}"#,
            private in "[pP][rR]iv[aA]te",
            after in "(,[ -~]{0,20})?",
        ) {
            let value = format!("{before}{private}{after}");
            prop_assert!(read(&value).private);
        }

        #[test]
        fn quoted_text_is_never_a_directive(text in "(public|max-age=9|,| ){0,6}") {
            prop_assert_eq!(read(&format!("x=\"{text}\"")), Directives::default());
        }
    }
}
