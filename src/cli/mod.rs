//! The command line.

mod demo;
mod lines;
mod purge;
mod remote;
mod serve;
mod warm;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::config::Settings;

type Failure = Box<dyn std::error::Error>;

/// An HTTP caching reverse proxy whose instances behave as one cache.
#[derive(Parser)]
#[command(name = "herdgate", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the proxy, from a file or in front of one upstream
    Serve(serve::Arguments),
    /// Run a built-in slow backend with the proxy in front, and print what to try
    Demo(demo::Arguments),
    /// Check a configuration file
    Check { file: PathBuf },
    /// Drop entries on every instance, and wait for each to confirm
    Purge(purge::Arguments),
    /// Fetch a list of URLs into the cache
    Warm(warm::Arguments),
}

pub fn run() -> ExitCode {
    // For the redis crate, which panics without one. Only a second installation can fail.
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let result = match Arguments::parse().command {
        Command::Serve(arguments) => serve::run(arguments),
        Command::Demo(arguments) => demo::run(arguments),
        Command::Check { file } => check(&file),
        Command::Purge(arguments) => remote::block_on(purge::run(arguments)),
        Command::Warm(arguments) => remote::block_on(warm::run(arguments)),
    };
    result.unwrap_or_else(|error| {
        complain(error);
        ExitCode::FAILURE
    })
}

fn check(file: &std::path::Path) -> Result<ExitCode, Failure> {
    Settings::load(file)?;
    say(format_args!("{}: ok", file.display()));
    Ok(ExitCode::SUCCESS)
}

/// Unlike `println!`, does not panic when the reader has gone.
fn say(line: impl std::fmt::Display) {
    writeln!(std::io::stdout(), "{line}").ok();
}

fn complain(problem: impl std::fmt::Display) {
    writeln!(std::io::stderr(), "error: {problem}").ok();
}
