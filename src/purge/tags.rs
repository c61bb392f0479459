//! Tags as origins send them, and the labels that tags come to.

use http::HeaderMap;

use super::Label;
use crate::config::Globals;
use crate::pattern::Shape;
use crate::policy::fields;
use crate::route::FilledTags;

/// A response with more is not stored: dropping a tag would let its purge miss.
pub const MAX_TAGS: usize = 256;

/// The labels of an entry with these tags.
pub fn entry_labels(filled: &FilledTags, globals: &Globals) -> Vec<Label> {
    let open = globals.open_invalidates.iter().filter(|shape| may_name(filled, shape));
    let tags = filled.tags.iter().map(|tag| Label::tag(tag));
    let unfilled = filled.unfilled.iter().map(Label::unfilled_tag);
    tags.chain(open.map(Label::any_tag)).chain(unfilled).collect()
}

/// The labels that a purge of these tags names.
pub fn purge_labels(filled: &FilledTags, globals: &Globals) -> Vec<Label> {
    let open = globals.open_tags.iter().filter(|shape| may_name(filled, shape));
    let tags = filled.tags.iter().map(|tag| Label::tag(tag));
    let unfilled = filled.unfilled.iter().map(Label::any_tag);
    tags.chain(open.map(Label::unfilled_tag)).chain(unfilled).collect()
}

fn may_name(filled: &FilledTags, shape: &Shape) -> bool {
    filled.tags.iter().any(|tag| shape.matches(tag))
        || filled.unfilled.iter().any(|unfilled| unfilled.overlaps(shape))
}

/// From `Cache-Groups` (RFC 9875), `Cache-Tag` and `Surrogate-Key`.
pub fn of_response(headers: &HeaderMap) -> impl Iterator<Item = String> {
    let lines = headers.get_all("surrogate-key").iter();
    let surrogate_keys = lines.flat_map(|line| line.as_bytes().split(u8::is_ascii_whitespace));
    let others =
        fields::list(headers, "cache-tag").chain(surrogate_keys).filter(|tag| !tag.is_empty());
    groups(headers, "cache-groups")
        .chain(others.map(|tag| String::from_utf8_lossy(tag).into_owned()))
}

/// From `Cache-Group-Invalidation` on the reply to a write.
pub fn to_invalidate(headers: &HeaderMap) -> impl Iterator<Item = String> {
    groups(headers, "cache-group-invalidation")
}

/// The RFC wants quoted strings. Bare names count too, because ignoring them would serve old data.
fn groups(headers: &HeaderMap, name: &'static str) -> impl Iterator<Item = String> {
    fields::list(headers, name).map(|member| match sfv::Parser::new(member).parse() {
        Ok(sfv::Item { bare_item: sfv::BareItem::String(group), .. }) => group.into(),
        _ => String::from_utf8_lossy(member).into_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_header_has_its_own_separator() {
        let headers =
            fields::parse("cache-groups: \"a,1\";x=1, b\ncache-tag: c d,e\nsurrogate-key: f  g,h");
        assert_eq!(of_response(&headers).collect::<Vec<_>>(), ["a,1", "b", "c d", "e", "f", "g,h"]);
    }
}
