//! Makes route patterns out of the paths that have been seen.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

/// With more different words in one place than this, they are values.
const MAX_WORDS: usize = 40;
/// With this many different ids in one place, the words there are values too: `alice` beside `bob1`.
const VALUES_TO_SATURATE: usize = 3;
const MAX_DEPTH: usize = 16;
const MAX_NODES: usize = 100_000;

/// A pattern with fewer requests is not worth a route.
const LEAST_REQUESTS: u64 = 5;

#[derive(Default)]
pub struct PathTree {
    root: Node,
    nodes: usize,
}

#[derive(Default)]
struct Node {
    /// The requests whose path ends here.
    requests: u64,
    words: BTreeMap<String, Node>,
    value: Option<Box<Node>>,
    /// Digests of the first few values.
    seen: Vec<u64>,
    /// Every segment here is a value.
    is_saturated: bool,
}

impl PathTree {
    pub fn insert<'a>(&mut self, segments: impl Iterator<Item = &'a str> + Clone) {
        if segments.clone().nth(MAX_DEPTH).is_some() || self.nodes > MAX_NODES {
            return;
        }
        let mut node = &mut self.root;
        for segment in segments {
            node.note(segment);
            // A parameter is never empty.
            node = if !segment.is_empty() && (node.is_saturated || looks_like_value(segment)) {
                self.nodes += usize::from(node.value.is_none());
                node.value.get_or_insert_default()
            } else {
                self.nodes += usize::from(!node.words.contains_key(segment));
                node.words.entry(segment.into()).or_default()
            };
        }
        node.requests += 1;
    }

    /// Each pattern as its segments, with `None` for a parameter.
    pub fn patterns(&self) -> Vec<Vec<Option<&str>>> {
        let mut patterns = Vec::new();
        let mut pending = vec![(Vec::new(), &self.root)];
        while let Some((path, node)) = pending.pop() {
            let words = node.words.iter().map(|(word, next)| (Some(word.as_str()), next));
            let value = node.value.as_deref().map(|next| (None, next));
            for (segment, next) in words.chain(value).rev() {
                pending.push(([&path[..], &[segment]].concat(), next));
            }
            if node.requests >= LEAST_REQUESTS {
                patterns.push(path);
            }
        }
        patterns
    }
}

impl Node {
    fn note(&mut self, segment: &str) {
        if self.is_saturated {
            return;
        }
        let is_value = looks_like_value(segment);
        let digest = xxh3_64(segment.as_bytes());
        if is_value && !self.seen.contains(&digest) {
            self.seen.push(digest);
        }
        let is_one_word_too_many =
            !is_value && self.words.len() >= MAX_WORDS && !self.words.contains_key(segment);
        if is_one_word_too_many || self.seen.len() >= VALUES_TO_SATURATE {
            self.saturate();
        }
    }

    fn saturate(&mut self) {
        self.is_saturated = true;
        for (word, node) in std::mem::take(&mut self.words) {
            if word.is_empty() {
                self.words.insert(word, node);
            } else {
                self.value.get_or_insert_default().absorb(node);
            }
        }
    }

    fn absorb(&mut self, other: Self) {
        self.requests += other.requests;
        for (word, node) in other.words {
            self.words.entry(word).or_default().absorb(node);
        }
        if let Some(value) = other.value {
            self.value.get_or_insert_default().absorb(*value);
        }
        if self.is_saturated || other.is_saturated || self.words.len() > MAX_WORDS {
            self.saturate();
        }
    }
}

/// A segment with a digit, an escape or a sign other than `-_.` is a value, unless it is a version
/// such as `v1`.
fn looks_like_value(segment: &str) -> bool {
    let is_version = segment
        .strip_prefix('v')
        .is_some_and(|number| number.len() <= 3 && number.parse::<f32>().is_ok());
    let is_word = segment.bytes().all(|byte| byte.is_ascii_alphabetic() || b"-_.".contains(&byte));
    !is_version && !is_word
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_without_digits_beside_ids_is_an_id_too() {
        let mut tree = PathTree::default();
        for name in ["alice", "bob1", "eve2", "joe3"].repeat(5) {
            tree.insert(["users", name, "profile"].into_iter());
        }
        assert_eq!(tree.patterns(), [[Some("users"), None, Some("profile")]]);
    }

    #[test]
    fn ids_and_many_words_become_parameters_and_versions_and_few_words_do_not() {
        let mut tree = PathTree::default();
        for number in 0..100u8 {
            let name = String::from_iter([b'a' + number / 10, b'a' + number % 10].map(char::from));
            for path in [
                format!("v1/albums/{number}/"),
                format!("v1/users/{name}/posts"),
                "v1/users/".into(),
            ] {
                tree.insert(path.split('/'));
            }
        }
        tree.insert("rare".split('/'));
        let text = |pattern: &Vec<Option<&str>>| {
            Vec::from_iter(pattern.iter().map(|word| word.unwrap_or("*"))).join("/")
        };
        assert_eq!(
            Vec::from_iter(tree.patterns().iter().map(text)),
            ["v1/albums/*/", "v1/users/", "v1/users/*/posts"]
        );
    }
}
