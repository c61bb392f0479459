//! `Cache-Control` (RFC 9111, section 5.2), `CDN-Cache-Control` (RFC 9213) and `Surrogate-Control`.

use std::time::Duration;

use http::header::{CACHE_CONTROL, HeaderMap, HeaderName, HeaderValue};
use sfv::{BareItem, Dictionary, ListEntry};

use super::fields;

const CDN_CACHE_CONTROL: HeaderName = HeaderName::from_static("cdn-cache-control");

/// Larger numbers of seconds count as this one (RFC 9111, 1.2.2).
const MAX_SECONDS: u64 = 1 << 31;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Directives {
    pub no_store: bool,
    pub no_cache: bool,
    /// The fields that `no-cache="…"` names.
    pub withheld: Vec<HeaderName>,
    pub private: bool,
    pub public: bool,
    pub must_revalidate: bool,
    pub proxy_revalidate: bool,
    pub must_understand: bool,
    pub no_transform: bool,
    pub only_if_cached: bool,
    pub max_age: Option<Duration>,
    pub s_maxage: Option<Duration>,
    pub stale_while_revalidate: Option<Duration>,
    pub stale_if_error: Option<Duration>,
    pub max_stale: Option<Duration>,
    pub min_fresh: Option<Duration>,
    /// They came from `CDN-Cache-Control`, which sets `Expires` aside too.
    pub targeted: bool,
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

    pub fn of_response(headers: &HeaderMap) -> Self {
        Self::targeted(headers).unwrap_or_else(|| Self::of(headers).with_surrogate_control(headers))
    }

    /// Its lifetime wins over that of `Cache-Control`. It never lifts `private` or `no-store`.
    fn with_surrogate_control(mut self, headers: &HeaderMap) -> Self {
        let mut surrogate = Self::default();
        for member in fields::list(headers, "surrogate-control") {
            // What follows `;` names the one surrogate that it is for.
            let (directive, target) = fields::split_once(member, b';');
            if target.is_none_or(|name| name.eq_ignore_ascii_case(b"herdgate")) {
                let (name, argument) = fields::split_once(directive, b'=');
                // In `max-age=60+600`, the second number is a time for serving stale.
                let argument = argument.map(|time| fields::split_once(unquoted(time), b'+').0);
                surrogate.add(&name.to_ascii_lowercase(), argument);
            }
        }
        self.no_store |= surrogate.no_store;
        if let Some(lifetime) = surrogate.max_age {
            self.max_age = Some(lifetime);
            if self.s_maxage.is_some() {
                self.s_maxage = Some(lifetime);
            }
            self.no_cache = false;
        }
        self.stale_while_revalidate =
            surrogate.stale_while_revalidate.or(self.stale_while_revalidate);
        self.stale_if_error = surrogate.stale_if_error.or(self.stale_if_error);
        self
    }

    /// `None` if the field is absent, empty or malformed.
    fn targeted(headers: &HeaderMap) -> Option<Self> {
        if !headers.contains_key(CDN_CACHE_CONTROL) {
            return None;
        }
        let text = fields::joined(headers, CDN_CACHE_CONTROL, ",");
        let members: Dictionary = sfv::Parser::new(&text).parse().ok()?;
        let mut directives = Self { targeted: true, ..Self::default() };
        for (name, member) in &members {
            let ListEntry::Item(item) = member else { continue };
            let name = name.as_str().as_bytes();
            match &item.bare_item {
                BareItem::Boolean(false) => {}
                BareItem::Integer(seconds) => {
                    directives.add(name, Some(seconds.to_string().as_bytes()))
                }
                // A flag, or a time that is not an integer and so counts as zero.
                _ => directives.add(name, None),
            }
        }
        (!members.is_empty()).then_some(directives)
    }

    fn add(&mut self, name: &[u8], argument: Option<&[u8]>) {
        // An unreadable time counts as zero. Of repeated times, the strictest counts.
        let stated = argument.and_then(seconds).unwrap_or_default();
        let shorten = |time: &mut Option<Duration>| {
            *time = Some(time.map_or(stated, |earlier| earlier.min(stated)))
        };
        match name {
            b"no-store" => self.no_store = true,
            b"no-cache" => match argument.and_then(field_names) {
                Some(names) => self.withheld.extend(names),
                None => self.no_cache = true,
            },
            // `private="field"` may be read as plain `private`, and that is the safe reading.
            b"private" => self.private = true,
            b"public" => self.public = true,
            b"must-revalidate" => self.must_revalidate = true,
            b"proxy-revalidate" => self.proxy_revalidate = true,
            b"must-understand" => self.must_understand = true,
            b"no-transform" => self.no_transform = true,
            b"only-if-cached" => self.only_if_cached = true,
            b"max-age" => shorten(&mut self.max_age),
            b"s-maxage" => shorten(&mut self.s_maxage),
            b"stale-while-revalidate" => shorten(&mut self.stale_while_revalidate),
            b"stale-if-error" => shorten(&mut self.stale_if_error),
            b"max-stale" if argument.is_none() => {
                self.max_stale = Some(Duration::from_secs(MAX_SECONDS))
            }
            b"max-stale" => shorten(&mut self.max_stale),
            b"min-fresh" => self.min_fresh = self.min_fresh.max(Some(stated)),
            _ => {}
        }
    }
}

/// Keeps every shared cache downstream from storing a response.
pub fn make_private(headers: &mut HeaderMap) {
    let is_for_shared_caches = |member: &[u8]| {
        let (name, _) = fields::split_once(member, b'=');
        ["public", "private", "s-maxage"]
            .iter()
            .any(|shared| name.eq_ignore_ascii_case(shared.as_bytes()))
    };
    let kept = fields::list(headers, CACHE_CONTROL).filter(|member| !is_for_shared_caches(member));
    let members: Vec<_> = [b"private".as_slice()].into_iter().chain(kept).collect();
    let value = HeaderValue::from_bytes(&members.join(b", ".as_slice()));
    headers.insert(CACHE_CONTROL, value.unwrap_or(HeaderValue::from_static("private")));
    // Caches that know one of these obey it in place of `Cache-Control`.
    fields::remove_where(headers, |name| {
        let name = name.as_str();
        name.ends_with("-cache-control") || matches!(name, "surrogate-control" | "x-accel-expires")
    });
}

fn field_names(list: &[u8]) -> Option<Vec<HeaderName>> {
    let names: Option<Vec<_>> =
        fields::members(list).map(|name| HeaderName::from_bytes(name).ok()).collect();
    names.filter(|names| !names.is_empty())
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
