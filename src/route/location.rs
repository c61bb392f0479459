//! A URL or a path as an operator or an origin writes it.

use std::str::FromStr;

use http::{HeaderValue, Uri};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::Target;

/// What people leave unescaped and `Uri` refuses.
const UNSAFE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

#[derive(Clone, Debug)]
pub struct Location {
    pub target: Target,
    /// Without one, the target's host is a placeholder.
    pub has_host: bool,
}

impl FromStr for Location {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let uri: Uri = utf8_percent_encode(text.trim(), UNSAFE).to_string().parse().ok()?;
            let host = match (uri.scheme_str(), uri.authority()) {
                (Some("http" | "https"), Some(authority)) => Some(authority.as_str().parse().ok()?),
                (None, None) => None,
                _ => return None,
            };
            let has_host = host.is_some();
            let target =
                Target::new(host.unwrap_or(HeaderValue::from_static("localhost")), uri).ok()?;
            Some(Self { target, has_host })
        };
        parse().ok_or("expected a path like /albums/1, or a URL like https://example.com/albums/1")
    }
}

impl Location {
    /// Resolves a `Location` or `Content-Location` against the request that it answers.
    pub fn resolve(reference: &HeaderValue, request: &Target) -> Option<Self> {
        let base =
            url::Url::parse(&format!("http://{}{}", request.host().to_str().ok()?, request.path()));
        base.ok()?.join(str::from_utf8(reference.as_bytes()).ok()?).ok()?.as_str().parse().ok()
    }
}
