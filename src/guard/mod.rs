//! Keeps requests for things that do not exist away from the origin.

mod bloom;
mod filter;
mod id_list;
mod keeper;
mod rate;

pub use filter::Filter;
pub use keeper::Keeper;
pub use rate::Limiter;
