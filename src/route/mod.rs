//! From a client's request to what the cache needs: its target, its credentials and its key.

mod claims;
pub mod cookies;
pub mod credentials;
pub mod forwarded;
mod key;
mod location;
mod number;
pub mod params;
pub mod query;
pub mod redact;
mod request;
mod tags;

pub use crate::policy::roles::{Role, role};
pub use claims::{Claims, Members};
pub use key::{Key, KeyReport, RequestKey, key_read, report, role_on};
pub use location::Location;
pub use request::{Peer, Request, RequestError, Target};
pub use tags::FilledTags;
