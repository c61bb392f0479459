//! Verifies JSON Web Tokens. A `check` needs the cache, so it is in `cache::identify`.

mod jwks;
mod key_set;
#[cfg(test)]
mod tests;
mod token;
mod verifier;

pub use verifier::Verifier;
