//! Text with `{name}` in it, such as the tag `album:{id}`.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use super::Shape;

/// Where a name in a tag takes its value from.
#[derive(Clone, Copy)]
pub enum Hole<'a> {
    Path(&'a str),
    Query(&'a str),
    Claim(&'a str),
}

impl<'a> Hole<'a> {
    pub fn of(name: &'a str) -> Self {
        match name.split_once('.') {
            Some(("query", name)) if !name.is_empty() => Self::Query(name),
            Some(("claim", name)) if !name.is_empty() => Self::Claim(name),
            _ => Self::Path(name),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    text: String,
    /// For each hole, the text before it and its name.
    holes: Vec<(String, String)>,
    tail: String,
}

impl Template {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.holes.iter().map(|(_, name)| name.as_str())
    }

    /// The `NAME` of each `{claim.NAME}`.
    pub fn claims(&self) -> impl Iterator<Item = &str> {
        self.names().filter_map(|name| match Hole::of(name) {
            Hole::Claim(claim) => Some(claim),
            _ => None,
        })
    }

    /// True if it uses a query parameter or a claim, which a matching request may lack.
    pub fn is_open(&self) -> bool {
        self.names().any(|name| !matches!(Hole::of(name), Hole::Path(_)))
    }

    pub fn shape(&self) -> Shape {
        let mut pieces = self.holes.iter().map(|(before, _)| before.clone());
        let head = pieces.next().unwrap_or_default();
        Shape { head, middle: pieces.collect(), tail: self.tail.clone() }
    }

    /// The hole's name, if the template is just one hole, like `{id}`.
    pub fn only_name(&self) -> Option<&str> {
        match self.holes.as_slice() {
            [(before, name)] if before.is_empty() && self.tail.is_empty() => Some(name),
            _ => None,
        }
    }

    /// `None` if a name has no value.
    pub fn fill<'a>(&self, value: impl Fn(&str) -> Option<Cow<'a, str>>) -> Option<String> {
        let mut filled = String::new();
        for (before, name) in &self.holes {
            filled.extend([before.as_str(), &value(name)?]);
        }
        Some(filled + &self.tail)
    }
}

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Err("this cannot be empty".into());
        }
        let mut holes = Vec::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('{') {
            let (name, after) = after.split_once('}').ok_or("`{` is not closed; add `}`")?;
            holes.push((before.into(), name.trim().trim_start_matches('*').into()));
            rest = after;
        }
        Ok(Self { text: text.into(), holes, tail: rest.into() })
    }
}

impl fmt::Display for Template {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}
