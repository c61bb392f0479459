//! Path patterns, such as `/albums/{id}`, `/issues/{id}.json` and `/files/{*rest}`.

mod affixes;
mod json_query;
pub mod normal;
mod shape;
mod template;
mod tree;

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

pub use affixes::Affixes;
pub use json_query::{BodySide, JsonQuery, PathStep};
pub use shape::Shape;
pub use template::{Hole, Template};
pub use tree::Tree;

/// Bounds the depth of matching.
const MAX_SEGMENTS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub enum Segment {
    Literal(String),
    /// A segment, or the part of it between some text. That is never empty.
    Parameter(String, Affixes),
    /// All that remains, which may be nothing.
    Rest(String),
}

#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    segments: Vec<Segment>,
}

/// Where a path lies relative to an id. The examples are for `{id}` in `/albums/{id}/stats`.
#[derive(Debug, PartialEq)]
pub enum PathKind {
    /// `/albums`
    Collection,
    /// `/albums/7`, or anything below it.
    Item,
    Elsewhere,
}

impl Pattern {
    pub fn everything() -> Self {
        Self { text: "/{*rest}".into(), segments: vec![Segment::Rest("rest".into())] }
    }

    pub fn is_everything(&self) -> bool {
        matches!(self.segments[..], [Segment::Rest(_)])
    }

    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    pub fn in_lower_case(&self) -> Self {
        let mut lower = self.clone();
        for segment in &mut lower.segments {
            match segment {
                Segment::Literal(text) => text.make_ascii_lowercase(),
                Segment::Parameter(_, affixes) => {
                    affixes.before.make_ascii_lowercase();
                    affixes.after.make_ascii_lowercase();
                }
                Segment::Rest(_) => {}
            }
        }
        lower
    }

    /// Whether it ends in `{*rest}`.
    pub fn is_open_ended(&self) -> bool {
        matches!(self.segments.last(), Some(Segment::Rest(_)))
    }

    /// A parameter's decoded value in a path that this pattern matches.
    pub fn capture<'a>(&self, path: &'a str, name: &str) -> Option<Cow<'a, str>> {
        let value = self.segments.iter().enumerate().find_map(|(index, segment)| match segment {
            Segment::Parameter(own, affixes) if own == name => {
                affixes.strip_in_any_case(path.split('/').nth(index + 1)?)
            }
            Segment::Rest(own) if own == name => path.splitn(index + 2, '/').nth(index + 1),
            _ => None,
        });
        Some(percent_encoding::percent_decode_str(value?).decode_utf8_lossy())
    }

    /// A path that this pattern matches, with some of its parameters replaced.
    pub fn replace<'a>(
        &self,
        path: &'a str,
        value: impl Fn(&str) -> Option<Cow<'a, str>>,
    ) -> String {
        let mut parts: Vec<_> = path.split('/').map(Cow::Borrowed).collect();
        for (segment, part) in self.segments.iter().zip(parts.iter_mut().skip(1)) {
            if let Segment::Parameter(name, affixes) = segment
                && let Some(value) = value(name)
            {
                *part = affixes.around(&value).into();
            }
        }
        parts.join("/")
    }

    /// Where `path` lies relative to the last parameter that `key` uses. It need not match the pattern.
    pub fn kind_of(&self, path: &str, key: &Template) -> PathKind {
        let is_in_key = |segment: &Segment| match segment {
            Segment::Literal(_) => false,
            Segment::Parameter(own, _) | Segment::Rest(own) => key.names().any(|name| name == own),
        };
        let Some(last) = self.segments.iter().rposition(is_in_key) else {
            return PathKind::Elsewhere;
        };
        let no_affixes = Affixes::default();
        let affixes = match &self.segments[last] {
            Segment::Parameter(_, affixes) => affixes,
            _ => &no_affixes,
        };
        // The collection of `/albums/{id}.json` is `/albums.json`, in that format or another.
        let is_at_collection = affixes.after.starts_with('.') && path.matches('/').count() == last;
        let bare_path = match path.rsplit_once('.') {
            Some((bare, format)) if is_at_collection && !format.contains('/') => bare,
            _ => path,
        };
        let mut parts = bare_path.split('/').skip(1);
        for segment in &self.segments[..last] {
            let Some(part) = parts.next() else { return PathKind::Elsewhere };
            if let Segment::Literal(own) = segment
                && own != part
            {
                return PathKind::Elsewhere;
            }
        }
        match parts.next() {
            None => PathKind::Collection,
            Some(part) if affixes.strip_in_any_case(part).is_some() => PathKind::Item,
            // `/Users` for `/Users({id})`, or an item in a spelling whose id we cannot read.
            Some(part) if affixes.before.starts_with(part) || part.starts_with(&affixes.before) => {
                PathKind::Collection
            }
            Some(_) => PathKind::Elsewhere,
        }
    }

    /// Whether every path that it matches starts with these whole segments.
    pub fn starts_with(&self, prefix: &str) -> bool {
        let mut segments = self.segments.iter();
        prefix
            .split('/')
            .skip(1)
            .all(|text| matches!(segments.next(), Some(Segment::Literal(own)) if own == text))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().filter_map(|segment| match segment {
            Segment::Literal(_) => None,
            Segment::Parameter(name, _) | Segment::Rest(name) => Some(name.as_str()),
        })
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some(path) = text.strip_prefix('/') else {
            return Err(format!("a path starts with a slash; write \"/{text}\""));
        };
        if path.contains(['?', '#']) {
            return Err("a route matches the path alone; leave out `?` and what follows".into());
        }
        let segments = path.split('/').map(parse_segment).collect::<Result<Vec<_>, _>>()?;
        if segments.len() > MAX_SEGMENTS {
            return Err(format!("a path has at most {MAX_SEGMENTS} segments"));
        }
        if segments.iter().rev().skip(1).any(|segment| matches!(segment, Segment::Rest(_))) {
            return Err("`{*name}` takes the rest of the path; put it last".into());
        }
        let pattern = Self { text: text.into(), segments };
        let mut seen = std::collections::HashSet::new();
        if let Some(name) = pattern.names().find(|name| !seen.insert(*name)) {
            return Err(format!("`{name}` is used twice; rename one"));
        }
        Ok(pattern)
    }
}

fn is_parameter_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
}

fn parse_segment(text: &str) -> Result<Segment, String> {
    if let Some((before, rest)) = text.split_once('{')
        && let Some((inner, after)) = rest.split_once('}')
    {
        if after.contains('{') {
            return Err(format!(
                "`{text}`: a segment takes one parameter, which may hold all of it"
            ));
        }
        let affixes = Affixes { before: parse_text(before)?, after: parse_text(after)? };
        return match inner.strip_prefix('*') {
            Some(_) if affixes != Affixes::default() => Err(format!(
                "`{text}`: `{{{inner}}}` takes whole segments; remove the text beside it"
            )),
            Some(name) if is_parameter_name(name) => Ok(Segment::Rest(name.into())),
            None if is_parameter_name(inner) => Ok(Segment::Parameter(inner.into(), affixes)),
            _ => Err(format!("`{text}` is not one parameter; write it like `{{id}}`")),
        };
    }
    if let Some(name) = text.strip_prefix(':') {
        return Err(format!("parameters go in braces; write `{{{name}}}`"));
    }
    let text = parse_text(text)?;
    if text == "." || text == ".." {
        return Err("`.` and `..` are resolved before matching; leave them out".into());
    }
    Ok(Segment::Literal(text))
}

fn parse_text(text: &str) -> Result<String, String> {
    if text.contains('*') {
        return Err("`*` is not a wildcard; write `{*rest}` as the last segment".into());
    }
    if text.contains(['{', '}']) {
        return Err(format!("`{text}` has a brace without its partner; write it like `{{id}}`"));
    }
    let normal =
        normal::escapes(text).ok_or("`%` starts an escape; write `%25` for the sign itself")?;
    Ok(normal.into_owned())
}

impl fmt::Display for Pattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_beside_a_parameter_is_no_part_of_its_value() {
        let key = "{id}".parse().unwrap();
        for (text, item, collection, elsewhere) in [
            ("/albums/{id}.json", "/albums/007.json", "/albums.json", "/users.json"),
            ("/albums/{id}.json", "/albums/007.json", "/albums.xml", "/users.xml"),
            ("/Users({id})", "/Users(007)", "/Users", "/Albums(1)"),
        ] {
            let pattern: Pattern = text.parse().unwrap();
            assert_eq!(pattern.capture(item, "id").unwrap(), "007");
            assert_eq!(pattern.replace(item, |_| Some("7".into())), item.replace("007", "7"));
            let kinds = [item, collection, elsewhere].map(|path| pattern.kind_of(path, &key));
            assert_eq!(kinds, [PathKind::Item, PathKind::Collection, PathKind::Elsewhere]);
        }
    }

    #[test]
    fn other_routers_spellings_get_the_mend() {
        for (text, hint) in [
            ("albums", "\"/albums\""),
            ("/albums/:id", "`{id}`"),
            ("/files/*", "`{*rest}`"),
            ("/a/{id}.{format}", "one parameter"),
            ("/a/{*rest}.json", "whole segments"),
            ("/a/{id", "its partner"),
            ("/{*a}/b", "put it last"),
            ("/{a}/{a}", "twice"),
            ("/a?b=1", "path alone"),
        ] {
            let message = text.parse::<Pattern>().unwrap_err();
            assert!(message.contains(hint), "{text}: {message}");
        }
    }
}
