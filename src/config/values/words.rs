//! Names, tokens and other short texts.

use std::str::FromStr;

use http::{HeaderName, HeaderValue, Method};

use crate::pattern::normal;

/// Braces are ruled out because they would decide a key's Cluster slot.
#[derive(Clone, Debug, PartialEq)]
pub struct Namespace(pub String);

impl Default for Namespace {
    fn default() -> Self {
        Self("herdgate".into())
    }
}

impl FromStr for Namespace {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_plain =
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte));
        if !is_plain || !(1..=64).contains(&text.len()) {
            return Err("use 1 to 64 letters, digits and `-_.:`".into());
        }
        Ok(Self(text.into()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name(pub HeaderName);

impl Ord for Name {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.as_str().cmp(other.0.as_str())
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self).map_err(|_| format!("`{text}` cannot be the name of a header"))
    }
}

/// The admin token.
#[derive(Clone, Debug)]
pub struct Token(Secret);

impl Token {
    pub fn is(&self, given: &[u8]) -> bool {
        // Digests compare in constant time.
        blake3::hash(self.reveal().as_bytes()) == blake3::hash(given)
    }

    pub fn reveal(&self) -> &str {
        &self.0.0
    }
}

impl FromStr for Token {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Err("the token is empty; set one, or remove this key".into());
        }
        text.parse().map(Self)
    }
}

/// A header's value. It may be a secret, so it is never shown.
#[derive(Clone, Debug)]
pub struct Text(pub HeaderValue);

impl FromStr for Text {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut value: HeaderValue =
            text.parse().map_err(|_| "a header cannot hold line breaks or control characters")?;
        value.set_sensitive(true);
        Ok(Self(value))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Glob(pub wildmatch::WildMatch);

impl FromStr for Glob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(wildmatch::WildMatch::new(text)))
    }
}

/// A normal path without a slash at its end.
#[derive(Clone, Debug)]
pub struct Prefix(pub String);

impl FromStr for Prefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let prefix = normal::path(text.trim_end_matches('/')).map(|path| Self(path.into()));
        prefix.ok_or_else(|| format!("`{text}` is not a prefix; write it like \"/v1\""))
    }
}

#[derive(Clone, Debug)]
pub struct ReadMethod(pub Method);

impl FromStr for ReadMethod {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = [Method::GET, Method::HEAD, Method::POST, Method::QUERY, Method::OPTIONS];
        let method = known.into_iter().find(|method| text.eq_ignore_ascii_case(method.as_str()));
        method.map(Self).ok_or_else(|| {
            format!("`{text}` cannot be cached; choose from GET, HEAD, POST, QUERY and OPTIONS")
        })
    }
}

#[derive(Clone, PartialEq)]
pub struct Secret(pub String);

impl FromStr for Secret {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Err("this is empty; set it, or remove this key".into());
        }
        Ok(Self(text.into()))
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("(secret)")
    }
}

/// `false` says that there is none.
#[derive(Clone, Debug, PartialEq)]
pub struct TextOrFalse(pub Option<String>);

impl FromStr for TextOrFalse {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "false" => Ok(Self(None)),
            "true" | "" => Err("give it in quotes, or write false if there is none".into()),
            _ => Ok(Self(Some(text.into()))),
        }
    }
}

/// The status of a final response.
#[derive(Clone, Copy, Debug, Default)]
pub struct Status(pub http::StatusCode);

impl FromStr for Status {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<http::StatusCode>() {
            Ok(status) if (200..600).contains(&status.as_u16()) => Ok(Self(status)),
            _ => Err(format!("`{text}` is not a status from 200 to 599")),
        }
    }
}

/// Text, or a number taken as text.
#[derive(Clone, Debug)]
pub struct Word(pub String);

impl FromStr for Word {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(text.into()))
    }
}

/// A regular expression that a whole value must match. Matching takes linear time.
#[derive(Clone, Debug)]
pub struct Expression {
    pub text: String,
    pub whole: regex_lite::Regex,
}

impl FromStr for Expression {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Compile it alone first, so that a stray `)` cannot close the anchoring group.
        let whole = regex_lite::Regex::new(text)
            .and_then(|_| regex_lite::Regex::new(&format!("^(?:{text})$")));
        Ok(Self {
            text: text.into(),
            whole: whole.map_err(|error| format!("not a regular expression: {error}"))?,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

impl FromStr for LogFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err("choose from \"text\" and \"json\"".into()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AccessLog {
    Off,
    Text,
    Json,
}

impl FromStr for AccessLog {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "false" | "off" => Ok(Self::Off),
            "true" | "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err(
                "choose from false, true, \"text\" and \"json\"; the log goes to standard output"
                    .into(),
            ),
        }
    }
}
