//! The command line.

mod demo;
mod explain;
mod lines;
mod process;
mod purge;
mod remote;
mod report;
mod serve;
mod status;
mod warm;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::config::{ConfigError, Settings, Warning};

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
    Check {
        file: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Say how a request is keyed, and why it is or is not cached
    Explain(explain::Arguments),
    /// Show a running instance's fleet, routes and upstreams
    Status(remote::Remote),
    /// Drop entries on every instance, and wait for each to confirm
    Purge(purge::Arguments),
    /// Fetch a list of URLs into the cache
    Warm(warm::Arguments),
    /// Print the JSON Schema of the configuration file
    Schema,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

pub fn run() -> ExitCode {
    // For the redis crate, which panics without one. Only a second installation can fail.
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let result = match Arguments::parse().command {
        Command::Serve(arguments) => serve::run(arguments),
        Command::Demo(arguments) => demo::run(arguments),
        Command::Check { file, json } => check(&file, json),
        Command::Explain(arguments) => remote::block_on(explain::run(arguments)),
        Command::Status(remote) => remote::block_on(status::run(remote)),
        Command::Schema => {
            Ok(print(format!("{:#}", schemars::schema_for!(crate::config::File).as_value())))
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "herdgate", &mut script);
            Ok(print(String::from_utf8_lossy(&script)))
        }
        Command::Purge(arguments) => remote::block_on(purge::run(arguments)),
        Command::Warm(arguments) => remote::block_on(warm::run(arguments)),
    };
    result.unwrap_or_else(|error| {
        complain(error);
        ExitCode::FAILURE
    })
}

fn check(file: &std::path::Path, json: bool) -> Result<ExitCode, Failure> {
    let findings = Settings::load(file).and_then(|settings| {
        let finding = |warning: Warning| match warning.fails_check {
            true => Err(warning.finding),
            false => Ok(warning.finding),
        };
        settings.warnings.into_iter().map(finding).collect::<Result<Vec<_>, _>>()
    });
    match findings {
        Ok(warnings) if json => {
            let mut report = serde_json::json!({ "file": file.to_string_lossy(), "ok": true });
            if !warnings.is_empty() {
                report["warnings"] = warnings.iter().map(ConfigError::json).collect();
            }
            Ok(print(report))
        }
        Ok(warnings) => {
            for warning in warnings {
                writeln!(std::io::stderr(), "warning: {warning}").ok();
            }
            Ok(print(format_args!("{}: ok", file.display())))
        }
        Err(error) if json => {
            let mut report = error.json();
            report["ok"] = false.into();
            say(report);
            Ok(ExitCode::FAILURE)
        }
        Err(error) => Err(error.into()),
    }
}

/// For a command's whole result.
fn print(result: impl std::fmt::Display) -> ExitCode {
    say(result);
    ExitCode::SUCCESS
}

/// Unlike `println!`, does not panic when the reader has gone.
fn say(line: impl std::fmt::Display) {
    writeln!(std::io::stdout(), "{line}").ok();
}

fn complain(problem: impl std::fmt::Display) {
    writeln!(std::io::stderr(), "error: {problem}").ok();
}
