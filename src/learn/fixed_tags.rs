//! The tags that keep a configuration safe where no rule has been learnt.

/// Every entry has this tag, and a write that is not understood purges it.
pub const ALL: &str = "all";

/// An entry whose route is not understood has this tag, and every write purges it.
pub const UNLEARNT: &str = "unlearnt";

const UNSETTLED: &str = "unsettled:";

/// The routes with about as much evidence share this tag. A write that has yet to be cleared of
/// many of them purges it, so that it need not list each.
pub fn unsettled(tier: u32) -> String {
    format!("{UNSETTLED}{tier}")
}

pub fn is_fixed(tag: &str) -> bool {
    tag == ALL || tag == UNLEARNT || tag.starts_with(UNSETTLED)
}
