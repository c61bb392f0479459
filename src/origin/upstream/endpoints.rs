//! What a run of failed requests has in common, so that a breaker turns away only the likes of them.
//!
//! It is worked out from the requests and not from the routes, since one route may serve a whole API.

use std::fmt;

use http::Method;

use crate::route::Request;

/// Like `GET /users/*/feed`. `None` stands for any method, or any segment.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoints {
    method: Option<Method>,
    segments: Vec<Option<Box<str>>>,
    /// Any further segments may follow.
    is_prefix: bool,
}

impl Endpoints {
    pub const ALL: Self = Self { method: None, segments: Vec::new(), is_prefix: true };

    pub fn of(request: &Request) -> Self {
        let segments = segments(request).map(|segment| Some(segment.into())).collect();
        Self { method: Some(method(request).clone()), segments, is_prefix: false }
    }

    pub fn cover(&self, request: &Request) -> bool {
        let mut theirs = segments(request);
        let fits = |own: &Option<Box<str>>| {
            theirs.next().is_some_and(|segment| own.as_deref().is_none_or(|own| own == segment))
        };
        self.method.as_ref().is_none_or(|own| own == method(request))
            && self.segments.iter().all(fits)
            && (self.is_prefix || theirs.next().is_none())
    }

    /// The narrowest that cover both. Paths with no word in common speak for the whole origin.
    pub fn merged(self, other: Self) -> Self {
        let is_prefix =
            self.is_prefix || other.is_prefix || self.segments.len() != other.segments.len();
        let is_one_path = !is_prefix && self.segments == other.segments;
        let common =
            |(own, other): (Option<_>, Option<_>)| own.filter(|own| other.as_ref() == Some(own));
        let segments: Vec<Option<Box<str>>> =
            self.segments.into_iter().zip(other.segments).map(common).collect();
        let has_word = segments.iter().flatten().any(|it| it.contains(char::is_alphabetic));
        if !has_word && !is_one_path {
            return Self::ALL;
        }
        Self {
            method: self.method.filter(|own| other.method.as_ref() == Some(own)),
            segments,
            is_prefix,
        }
    }
}

fn method(request: &Request) -> &Method {
    if request.method == Method::HEAD { &Method::GET } else { &request.method }
}

fn segments(request: &Request) -> impl Iterator<Item = &str> {
    request.target.path().split('/').skip(1)
}

impl fmt::Display for Endpoints {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(method) = &self.method {
            write!(out, "{method} ")?;
        }
        for segment in &self.segments {
            write!(out, "/{}", segment.as_deref().unwrap_or("*"))?;
        }
        out.write_str(if self.is_prefix { "/**" } else { "" })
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

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_failed_request_is_covered(paths in prop::collection::vec("(/[ab1]?){1,4}", 1..5)) {
            let common = common_to(paths.iter().map(String::as_str));
            prop_assert!(paths.iter().all(|path| common.cover(&Request::get(path, ""))));
        }
    }
}
