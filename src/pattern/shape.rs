//! The fixed parts of a template, for telling which texts it can produce.

use std::fmt;

/// A template with at least one hole, without the holes' names: `album:{}` for `album:{id}`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub(super) head: String,
    /// The texts between the holes.
    pub(super) middle: Vec<String>,
    pub(super) tail: String,
}

impl Shape {
    /// Whether some values in the holes give this text.
    pub fn matches(&self, text: &str) -> bool {
        let Some(mut rest) = self.between_ends(text) else { return false };
        for piece in &self.middle {
            let Some((_, after)) = rest.split_once(piece.as_str()) else { return false };
            rest = after;
        }
        true
    }

    /// For a shape with one hole, that is the hole's value.
    pub fn between_ends<'a>(&self, text: &'a str) -> Option<&'a str> {
        text.strip_prefix(&self.head)?.strip_suffix(&self.tail)
    }

    /// Whether some text matches both. Only the ends count, since a hole can hold the other's middle.
    pub fn overlaps(&self, other: &Self) -> bool {
        (self.head.starts_with(&other.head) || other.head.starts_with(&self.head))
            && (self.tail.ends_with(&other.tail) || other.tail.ends_with(&self.tail))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.head)?;
        for piece in &self.middle {
            write!(out, "{{}}{piece}")?;
        }
        write!(out, "{{}}{}", self.tail)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::pattern::Template;

    const TEMPLATE: &str = r"[ab]{0,2}(\{x\}[ab]{0,2}){1,3}";

    #[test]
    fn the_fixed_parts_must_all_be_there_in_order() {
        let shape = "a{x}b{y}c{z}a".parse::<Template>().unwrap().shape();
        assert_eq!(shape.to_string(), "a{}b{}c{}a");
        assert!(shape.matches("abca") && shape.matches("a-b-c-a"));
        assert!(!shape.matches("acba") && !shape.matches("abc") && !shape.matches("a"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_filled_template_matches_its_shape_and_no_shape_that_is_apart(
            one in TEMPLATE, other in TEMPLATE, value in "[ab]{0,3}",
        ) {
            let one: Template = one.parse().unwrap();
            let other: Template = other.parse().unwrap();
            let text = one.fill(|_| Some(value.as_str().into())).unwrap();
            prop_assert!(one.shape().matches(&text));
            prop_assert!(!other.shape().matches(&text) || one.shape().overlaps(&other.shape()));
        }
    }
}
