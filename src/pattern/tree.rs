//! Finds the most specific pattern for a path, in time that does not grow with their number.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::{Affixes, Pattern, Segment};

#[derive(Debug)]
pub struct Tree<T> {
    // Only configured text is inserted, so a fast unkeyed hash cannot be flooded.
    literals: HashMap<String, Self, xxhash_rust::xxh3::Xxh3DefaultBuilder>,
    /// The most specific first, so a bare parameter is last.
    parameters: Vec<(Affixes, Self)>,
    rest: Option<T>,
    end: Option<T>,
}

impl<T> Default for Tree<T> {
    fn default() -> Self {
        Self { literals: HashMap::default(), parameters: Vec::new(), rest: None, end: None }
    }
}

impl<T> Tree<T> {
    /// Returns the value of an earlier pattern that matches exactly the same paths.
    pub fn insert(&mut self, pattern: &Pattern, value: T) -> Option<T> {
        let mut node = self;
        for segment in &pattern.segments {
            node = match segment {
                Segment::Literal(text) => node.literals.entry(text.clone()).or_default(),
                Segment::Parameter(_, affixes) => node.parameter(affixes),
                Segment::Rest(_) => return node.rest.replace(value),
            };
        }
        node.end.replace(value)
    }

    fn parameter(&mut self, affixes: &Affixes) -> &mut Self {
        let rank = |affixes: &Affixes| (Reverse(affixes.specificity()), affixes.clone());
        let found = self.parameters.binary_search_by_key(&rank(affixes), |(own, _)| rank(own));
        let index = found.unwrap_or_else(|index| {
            self.parameters.insert(index, (affixes.clone(), Self::default()));
            index
        });
        &mut self.parameters[index].1
    }

    /// From the left, a literal beats a parameter with text, that a bare one, and that the rest.
    pub fn find(&self, path: &str) -> Option<&T> {
        self.search(path, None, false)
    }

    /// Like `find`, but case is ignored for values that pass `ignores_case`. Their patterns must
    /// have been inserted in lower case.
    pub fn find_in_any_case(&self, path: &str, ignores_case: &dyn Fn(&T) -> bool) -> Option<&T> {
        self.search(path, Some(ignores_case), false)
    }

    /// `is_folded` means that an earlier segment matched only in lower case.
    fn search(
        &self,
        path: &str,
        ignores_case: Option<&dyn Fn(&T) -> bool>,
        is_folded: bool,
    ) -> Option<&T> {
        let fits = |value: &&T| !is_folded || ignores_case.is_some_and(|ignores| ignores(value));
        let Some(path) = path.strip_prefix('/') else {
            return self.end.as_ref().filter(fits);
        };
        let segment_end = path.bytes().position(|byte| byte == b'/').unwrap_or(path.len());
        let (segment, remainder) = path.split_at(segment_end);
        if let Some(child) = self.literals.get(segment)
            && let Some(found) = child.search(remainder, ignores_case, is_folded)
        {
            return Some(found);
        }
        if ignores_case.is_some()
            && segment.bytes().any(|byte| byte.is_ascii_uppercase())
            && let Some(child) = self.literals.get(&segment.to_ascii_lowercase())
            && let Some(found) = child.search(remainder, ignores_case, true)
        {
            return Some(found);
        }
        for (affixes, child) in &self.parameters {
            let is_folded = is_folded || !affixes.have_same_case_in(segment);
            if affixes.strip_in_any_case(segment).is_some()
                && let Some(found) = child.search(remainder, ignores_case, is_folded)
            {
                return Some(found);
            }
        }
        self.rest.as_ref().filter(fits)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PATTERNS: &[&str] = &[
        "/a/new",
        "/a/{id}",
        "/a/{id}/b",
        "/{x}/new/c",
        "/a/{*rest}",
        "/",
        "/a/{id}.json",
        "/a/v{id}.json",
        "/a/{id}0",
    ];

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_most_specific_wins_in_any_order(order in Just(PATTERNS.to_vec()).prop_shuffle()) {
            let mut tree = Tree::default();
            for text in order {
                prop_assert!(tree.insert(&text.parse().unwrap(), text).is_none());
            }
            for (path, expected) in [
                ("/a/new", Some("/a/new")),
                ("/a/7", Some("/a/{id}")),
                ("/a/7.json", Some("/a/{id}.json")),
                ("/a/v7.json", Some("/a/v{id}.json")),
                ("/a/v.json", Some("/a/{id}.json")),
                ("/a/.json", Some("/a/{id}")),
                ("/a/7.JSON", Some("/a/{id}")),
                ("/a/7%20", Some("/a/{id}")),
                ("/a/7.json/b", Some("/a/{id}/b")),
                ("/a/new/b", Some("/a/{id}/b")),
                ("/a/new/c", Some("/a/{*rest}")),
                ("/z/new/c", Some("/{x}/new/c")),
                ("/a/7/", Some("/a/{*rest}")),
                ("/a/", Some("/a/{*rest}")),
                ("/a", None),
                ("/", Some("/")),
            ] {
                prop_assert_eq!(tree.find(path).copied(), expected, "{}", path);
            }
        }
    }
}
