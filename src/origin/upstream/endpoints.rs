//! What a run of failed requests has in common, so that a breaker rejects only similar ones.
//!
//! It is worked out from the requests and not from the routes, since one route may serve a whole API.

use std::fmt;

use http::Method;
use xxhash_rust::xxh3::xxh3_64;

use crate::route::Request;

/// Like `GET /users/*/feed`. `None` stands for any method, or any segment.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoints {
    method: Option<Method>,
    segments: Vec<Option<Box<str>>>,
    /// Any further segments may follow.
    is_prefix: bool,
    /// What the query must have: names, each with a digest of its value or with `None` for any.
    parameters: Vec<(Box<str>, Option<u64>)>,
}

/// Enough to tell a long poll by, and few enough to compare with each other.
const MAX_PARAMETERS: usize = 16;

impl Endpoints {
    pub const ALL: Self =
        Self { method: None, segments: Vec::new(), is_prefix: true, parameters: Vec::new() };

    pub fn of(request: &Request) -> Self {
        let segments = segments(request).map(|segment| Some(segment.into())).collect();
        Self {
            method: Some(method(request).clone()),
            segments,
            is_prefix: false,
            parameters: Vec::new(),
        }
    }

    /// For a timeout, since only `?wait=30` may set a long poll apart from a quick read.
    pub fn with_query_of(request: &Request) -> Self {
        let own = parameters(request).map(|(name, value)| (name.into(), Some(value)));
        Self { parameters: own.collect(), ..Self::of(request) }
    }

    pub fn cover(&self, request: &Request) -> bool {
        if self.method.as_ref().is_some_and(|own| own != method(request)) {
            return false;
        }
        let mut requested = segments(request);
        for expected in &self.segments {
            let Some(segment) = requested.next() else { return false };
            if expected.as_deref().is_some_and(|expected| expected != segment) {
                return false;
            }
        }
        let has = |(name, value): &(Box<str>, Option<u64>)| {
            parameters(request)
                .any(|sent| sent.0 == &**name && value.is_none_or(|value| value == sent.1))
        };
        (self.is_prefix || requested.next().is_none()) && self.parameters.iter().all(has)
    }

    /// The narrowest pattern that covers both. Different paths with no word in common give any path.
    pub fn merged(self, other: Self) -> Self {
        let is_prefix =
            self.is_prefix || other.is_prefix || self.segments.len() != other.segments.len();
        let is_one_path = !is_prefix && self.segments == other.segments;
        let pairs = self.segments.into_iter().zip(other.segments);
        let segments: Vec<_> = pairs.map(|(own, other)| if_equal(own, other)).collect();
        let has_word =
            segments.iter().flatten().any(|segment| segment.contains(char::is_alphabetic));
        let mut parameters = Vec::new();
        for (name, value) in self.parameters {
            if let Some((_, others)) = other.parameters.iter().find(|(others, _)| *others == name) {
                parameters.push((name, if_equal(value, *others)));
            }
        }
        if !has_word && !is_one_path {
            return Self { parameters, ..Self::ALL };
        }
        Self { method: if_equal(self.method, other.method), segments, is_prefix, parameters }
    }
}

/// Keeps a value that both have, and otherwise gives the wildcard.
fn if_equal<T: PartialEq>(own: Option<T>, other: Option<T>) -> Option<T> {
    if own == other { own } else { None }
}

fn method(request: &Request) -> &Method {
    if request.method == Method::HEAD { &Method::GET } else { &request.method }
}

fn segments(request: &Request) -> impl Iterator<Item = &str> {
    request.target.path().split('/').skip(1)
}

fn parameters(request: &Request) -> impl Iterator<Item = (&str, u64)> {
    let pairs = request.target.query().unwrap_or_default().split('&');
    // Names are shown, and one without a value may be a secret, perhaps with base64's padding.
    let pairs = pairs.filter_map(|pair| pair.trim_end_matches('=').split_once('='));
    let pairs = pairs.take(MAX_PARAMETERS);
    pairs.map(|(name, value)| (name, xxh3_64(value.as_bytes())))
}

impl fmt::Display for Endpoints {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(method) = &self.method {
            write!(out, "{method} ")?;
        }
        for segment in &self.segments {
            write!(out, "/{}", segment.as_deref().unwrap_or("*"))?;
        }
        out.write_str(if self.is_prefix { "/**" } else { "" })?;
        for (index, (name, _)) in self.parameters.iter().enumerate() {
            write!(out, "{}{name}", if index == 0 { '?' } else { '&' })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn common_to<'a>(paths: impl IntoIterator<Item = &'a str>) -> Endpoints {
        let each = paths.into_iter().map(|path| Endpoints::of(&Request::get(path, "")));
        each.reduce(Endpoints::merged).unwrap()
    }

    #[test]
    fn only_what_differs_becomes_a_wildcard() {
        for (paths, expected) in [
            ("/search?q=1 /search?q=2", "GET /search"),
            ("/7 /7", "GET /7"),
            ("/v1/search/soup /v1/search/stew", "GET /v1/search/*"),
            ("/users/1/feed /users/2/feed", "GET /users/*/feed"),
            ("/files/a /files/b/c", "GET /files/*/**"),
            ("/albums/1 /users/1", "/**"),
            ("/search /", "/**"),
        ] {
            assert_eq!(common_to(paths.split(' ')).to_string(), expected);
        }
    }

    #[test]
    fn timeouts_cover_the_query_that_they_share_and_show_only_its_names() {
        let read = |target| Request::get(target, "");
        let failed = ["/a?wait=30&c2VjcmV0==&at=1", "/a?at=2&wait=30&c2VjcmV0==&other=1"];
        let [first, second] = failed.map(|target| Endpoints::with_query_of(&read(target)));
        let common = first.merged(second);
        assert_eq!(common.to_string(), "GET /a?wait&at");
        let covered = ["/a?wait=30&at=9", "/a?wait=0&at=9", "/a"].map(|it| common.cover(&read(it)));
        assert_eq!(covered, [true, false, false]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_failed_request_is_covered(paths in prop::collection::vec("(/[ab1]?){1,4}", 1..5)) {
            let common = common_to(paths.iter().map(String::as_str));
            prop_assert!(paths.iter().all(|path| common.cover(&Request::get(path, ""))));
        }
    }
}
