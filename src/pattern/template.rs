//! Text with `{name}` in it, such as the tag `album:{id}`.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use super::{JsonQuery, Shape};

/// Where a name in a tag takes its value from.
#[derive(Clone, Copy)]
pub enum Hole<'a> {
    Path(&'a str),
    Query(&'a str),
    Claim(&'a str),
    Body(&'a JsonQuery),
}

#[derive(Clone)]
pub struct Template {
    text: String,
    pieces: Vec<Piece>,
    tail: String,
}

/// A hole, with the text before it.
#[derive(Clone)]
struct Piece {
    before: String,
    name: String,
    query: Option<JsonQuery>,
}

impl Piece {
    fn hole(&self) -> Hole<'_> {
        if let Some(query) = &self.query {
            return Hole::Body(query);
        }
        match self.name.split_once('.') {
            Some(("query", name)) if !name.is_empty() => Hole::Query(name),
            Some(("claim", name)) if !name.is_empty() => Hole::Claim(name),
            _ => Hole::Path(&self.name),
        }
    }
}

impl Template {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.pieces.iter().map(|piece| piece.name.as_str())
    }

    pub fn holes(&self) -> impl Iterator<Item = Hole<'_>> {
        self.pieces.iter().map(Piece::hole)
    }

    /// The `NAME` of each `{claim.NAME}`.
    pub fn claims(&self) -> impl Iterator<Item = &str> {
        self.holes().filter_map(|hole| match hole {
            Hole::Claim(claim) => Some(claim),
            _ => None,
        })
    }

    pub fn queries(&self) -> impl Iterator<Item = &JsonQuery> {
        self.pieces.iter().filter_map(|piece| piece.query.as_ref())
    }

    /// A bare `{reply}` or `{sent}` is the whole body, unless the path has a parameter of that name.
    pub fn prefer_parameters(&mut self, is_parameter: impl Fn(&str) -> bool) {
        for piece in &mut self.pieces {
            if is_parameter(&piece.name) {
                piece.query = None;
            }
        }
    }

    /// True if it uses more than the path, so that a matching request may lack a value.
    pub fn is_open(&self) -> bool {
        self.holes().any(|hole| !matches!(hole, Hole::Path(_)))
    }

    pub fn shape(&self) -> Shape {
        let mut texts = self.pieces.iter().map(|piece| piece.before.clone());
        let head = texts.next().unwrap_or_default();
        Shape { head, middle: texts.collect(), tail: self.tail.clone() }
    }

    /// The hole's name, if the template is just one hole, like `{id}`.
    pub fn only_name(&self) -> Option<&str> {
        match self.pieces.as_slice() {
            [only] if only.before.is_empty() && self.tail.is_empty() => Some(&only.name),
            _ => None,
        }
    }

    /// `None` if a name has no value.
    pub fn fill<'a>(&self, value: impl Fn(&str) -> Option<Cow<'a, str>>) -> Option<String> {
        let mut filled = String::new();
        for piece in &self.pieces {
            filled.extend([piece.before.as_str(), &value(&piece.name)?]);
        }
        Some(filled + &self.tail)
    }

    /// A text for each combination of the holes' `values`.
    pub fn fill_each(&self, values: &[Vec<Cow<str>>]) -> Vec<String> {
        let mut texts = vec![String::new()];
        for (piece, values) in self.pieces.iter().zip(values) {
            let mut longer = Vec::with_capacity(texts.len() * values.len());
            for start in &texts {
                longer.extend(values.iter().map(|value| [start, &piece.before, &**value].concat()));
            }
            texts = longer;
        }
        for text in &mut texts {
            text.push_str(&self.tail);
        }
        texts
    }
}

/// Splits what follows a `{` at its `}`. A JSONPath may have braces within quotes.
fn split_hole(text: &str) -> Option<(&str, &str)> {
    let plain = text.split_once('}');
    if JsonQuery::split(text.trim_start()).is_none() {
        return plain;
    }
    let mut quote = None;
    let mut letters = text.char_indices();
    while let Some((index, letter)) = letters.next() {
        match (quote, letter) {
            (None, '}') => return Some((&text[..index], &text[index + 1..])),
            (None, '\'' | '"') => quote = Some(letter),
            (Some(_), '\\') => drop(letters.next()),
            (Some(opening), _) if letter == opening => quote = None,
            _ => {}
        }
    }
    // A quote is left open, which the JSONPath's own error will say.
    plain
}

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Err("this cannot be empty".into());
        }
        let mut pieces = Vec::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('{') {
            let (name, after) = split_hole(after).ok_or("`{` is not closed; add `}`")?;
            let name = name.trim().trim_start_matches('*');
            pieces.push(Piece {
                before: before.into(),
                name: name.into(),
                query: JsonQuery::of(name),
            });
            rest = after;
        }
        Ok(Self { text: text.into(), pieces, tail: rest.into() })
    }
}

impl PartialEq for Template {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Display for Template {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

/// Only the text, since the configuration's digest is made from this.
impl fmt::Debug for Template {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?}", self.text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_brace_within_a_jsonpaths_quotes_does_not_end_it() {
        let template: Template = r"a:{reply[?match(@.b, 'x{2}\'')].id}:{c}".parse().unwrap();
        assert_eq!(Vec::from_iter(template.names()), [r"reply[?match(@.b, 'x{2}\'')].id", "c"]);
        assert!(template.queries().all(|query| query.path.is_ok()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_is_parsed_or_refused(text in r#"(\{|\}|reply|sent|[.\[\]'"\\*?@é1a ]){0,12}"#) {
            if let Ok(template) = text.parse::<Template>() {
                let values = vec![vec!["1".into(), "2".into()]; template.names().count()];
                prop_assert_eq!(template.fill_each(&values).len(), 1 << values.len());
            }
        }
    }
}
