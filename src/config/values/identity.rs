//! Where a request says who is asking.

use std::str::FromStr;

use http::HeaderName;

/// A header or a cookie.
#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    Header(HeaderName),
    Cookie(String),
}

/// One item of a route's `identity`.
#[derive(Clone, Debug, PartialEq)]
pub enum Identity {
    Field(Field),
    Query(String),
    Address,
}

/// A list of `Identity` items, grouped by kind.
#[derive(Clone, Debug, Default)]
pub struct Identities {
    pub fields: Vec<Field>,
    pub parameters: Vec<String>,
    pub address: bool,
}

impl Field {
    /// The header that carries it.
    pub fn header(&self) -> &HeaderName {
        static COOKIE: HeaderName = http::header::COOKIE;
        match self {
            Self::Header(name) => name,
            Self::Cookie(_) => &COOKIE,
        }
    }
}

impl FromStr for Field {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once(':').unwrap_or(("", text));
        let name = name.trim();
        match (kind.trim().to_lowercase().as_str(), name.parse()) {
            ("header", Ok(header)) => Ok(Self::Header(header)),
            ("cookie", Ok(_)) => Ok(Self::Cookie(name.into())),
            (_, Ok(_)) => {
                Err(format!("say what it is; write \"header:{name}\" or \"cookie:{name}\""))
            }
            (_, Err(_)) => Err(format!("`{name}` cannot be the name of a header or cookie")),
        }
    }
}

impl FromStr for Identity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once(':').unwrap_or((text, ""));
        match (kind.trim().to_lowercase().as_str(), name.trim()) {
            ("address", "") => Ok(Self::Address),
            ("query", "") => Err("name the parameter, as in \"query:key\"".into()),
            ("query", name) => Ok(Self::Query(name.into())),
            _ => text.parse().map(Self::Field),
        }
    }
}

impl<'a> FromIterator<&'a Identity> for Identities {
    fn from_iter<I: IntoIterator<Item = &'a Identity>>(items: I) -> Self {
        let mut all = Self::default();
        for item in items {
            match item {
                Identity::Field(field) if !all.fields.contains(field) => {
                    all.fields.push(field.clone());
                }
                Identity::Query(name) if !all.parameters.contains(name) => {
                    all.parameters.push(name.clone());
                }
                Identity::Address => all.address = true,
                Identity::Field(_) | Identity::Query(_) => {}
            }
        }
        all
    }
}
