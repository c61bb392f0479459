//! herdgate is an HTTP cache whose instances behave as one: with a shared Redis, a missing response
//! is fetched once for all of them, and a write through one purges it on all.
//!
//! The `herdgate` binary is a reverse proxy. [`CacheLayer`] is the same cache inside an axum
//! application. For that alone, turn off the default feature `cli`.

#![forbid(unsafe_code)]

// In dependency order: a module imports only from those above it.
mod boxed;

mod clock;

#[cfg(feature = "cli")]
mod descriptors;

mod trace;

mod policy;

mod pattern;

mod config;

mod route;

mod purge;

mod memory;

mod entry;

mod body;

mod metrics;

mod store;

mod protocol;

mod redis;

mod origin;

mod auth;

mod guard;

#[cfg_attr(not(feature = "database"), path = "database/left_out.rs")]
mod database;

#[cfg(feature = "cli")]
mod journal;

mod cache;

mod compose;

mod service;

mod admin;

mod layer;

#[cfg(feature = "cli")]
mod learn;

#[cfg(feature = "cli")]
mod front;

#[cfg(feature = "cli")]
mod server;

#[cfg(feature = "cli")]
mod cli;

pub use config::ConfigError;
pub use layer::{CacheLayer, CacheService};

#[cfg(fuzzing)]
pub mod fuzzing;

// Here and not in a test binary of its own, because it drives private types.
#[cfg(test)]
#[path = "../tests/sim/mod.rs"]
mod sim;

/// Runs the command line with this process's arguments.
#[cfg(feature = "cli")]
pub fn run() -> std::process::ExitCode {
    cli::run()
}

/// Property tests take the same seed on every run, so a failure can be repeated.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
