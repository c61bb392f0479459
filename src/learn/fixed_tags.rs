//! The two tags that keep a configuration safe where no rule has been learnt.

/// Every entry has this tag, and a write that is not understood purges it.
pub const ALL: &str = "all";

/// An entry whose route is not understood has this tag, and every write purges it.
pub const UNLEARNT: &str = "unlearnt";
