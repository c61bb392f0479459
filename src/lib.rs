//! herdgate is an HTTP caching reverse proxy whose instances behave as one cache.
//!
//! The product is the `herdgate` binary; [`run`] is all that this library exports.
//! To read the code, start at `cache`.

// In dependency order: a module imports only from those above it.
mod clock;

mod policy;

mod pattern;

mod config;

mod route;

mod purge;

mod entry;

mod metrics;

mod store;

mod protocol;

mod redis;

mod origin;

mod guard;

mod cache;

mod compose;

mod service;

mod server;

mod admin;

mod cli;

#[cfg(fuzzing)]
pub mod fuzzing;

// Here and not in a test binary of its own, because it drives private types.
#[cfg(test)]
#[path = "../tests/sim/mod.rs"]
mod sim;

/// Runs the command line with this process's arguments.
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
