//! Black-box tests: real herdgate processes, a real Redis and a scripted origin.
//!
//! A test is a short script. Gates and polled conditions put its steps in order, never sleeps,
//! and nothing is asserted about speed. The harness is in [`lab`].

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod lab;

mod bodies;
mod cli;
mod credentials;
mod forwarding;
mod freshness;
mod keys;
mod lease;
mod one_fetch;
mod origin_failures;
mod redis_failures;
mod routing;
mod standalone;
mod unshareable;
mod vary;
