//! From a client's request to what the cache needs: its target, its credentials and its key.

mod cookies;
mod headers;
mod key;
mod query;
mod request;

pub use headers::{Role, role};
pub use key::{Key, Keyed, key_read};
pub use request::{Malformed, Peer, Request};
