//! A URL or a path as an operator or an origin writes it.

use std::str::FromStr;

use http::HeaderValue;

use super::Target;
use crate::config::values::Url;

#[derive(Clone, Debug)]
pub struct Location {
    pub target: Target,
    /// Without one, the target's host is a placeholder.
    pub has_host: bool,
}

impl FromStr for Location {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::of(text.parse()?).ok_or_else(|| Url::EXPECTED.into())
    }
}

impl Location {
    fn of(Url(uri): Url) -> Option<Self> {
        let host = uri.authority().map_or("localhost", |authority| authority.as_str());
        let host = host.parse().ok()?;
        let has_host = uri.authority().is_some();
        Some(Self { target: Target::new(host, uri).ok()?, has_host })
    }

    /// Resolves a `Location` or `Content-Location` against the request that it answers.
    pub fn resolve(reference: &HeaderValue, request: &Target) -> Option<Self> {
        let host = request.host().to_str().ok()?;
        let base = url::Url::parse(&format!("http://{host}{}", request.path())).ok()?;
        let reference = str::from_utf8(reference.as_bytes()).ok()?;
        let resolved = base.join(reference).ok()?;
        resolved.as_str().parse().ok()
    }
}
