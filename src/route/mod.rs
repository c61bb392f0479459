//! From a client's request to what the cache needs: its target, its credentials and its key.

mod cookies;
mod key;
mod location;
pub mod params;
pub mod query;
mod request;

pub use crate::policy::roles::{Role, role};
pub use key::{Key, KeyReport, RequestKey, key_read, report, role_on};
pub use location::Location;
pub use request::{Peer, Request, RequestError, Target};
