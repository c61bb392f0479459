//! A part of a reply that changes by itself.

use std::fmt;
use std::str::FromStr;

use http::HeaderName;

use crate::pattern::{BodySide, JsonQuery};

/// One item of a route's `volatile`.
#[derive(Clone)]
pub enum Volatile {
    Body(JsonQuery),
    Header(HeaderName),
}

impl FromStr for Volatile {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some((kind, name)) = text.split_once(':')
            && kind.trim().eq_ignore_ascii_case("header")
        {
            let name = name.trim();
            let refuse = |_| format!("`{name}` cannot be the name of a header");
            return name.parse().map(Self::Header).map_err(refuse);
        }
        let text = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text);
        match JsonQuery::of(text) {
            Some(query) if query.side == BodySide::Reply => {
                query.path.clone()?;
                Ok(Self::Body(query))
            }
            _ => Err(format!("say what it is; write \"reply.{text}\" or \"header:{text}\"")),
        }
    }
}

impl fmt::Debug for Volatile {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Body(query) => out.write_str(&query.text),
            Self::Header(name) => write!(out, "header:{name}"),
        }
    }
}
