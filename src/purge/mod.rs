//! What a purge covers, and whether it covers an entry. Nothing is indexed and nothing is scanned:
//! an entry is purged if one of its labels has been marked since it was born.

mod label;
mod marks;
mod order;
mod table;
pub mod tags;

pub use label::{Hosts, Label};
pub use marks::{Birth, Change, Marks, Position, Stamp, Verdict};
pub use order::Order;
pub use table::{Pedigree, Table};
