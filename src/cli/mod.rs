//! The command line.

mod check;
mod demo;
mod explain;
mod init;
mod learn;
mod lines;
mod logging;
mod otlp;
mod process;
mod purge;
mod reload;
mod remote;
mod replay;
mod report;
mod serve;
mod show;
mod status;
mod warm;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

type CliError = Box<dyn std::error::Error>;

/// An HTTP caching reverse proxy whose instances behave as one cache.
#[derive(Parser)]
#[command(name = "herdgate", version)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the proxy, from a file or in front of one upstream
    Serve(serve::ServeArguments),
    /// Run a built-in slow backend with the proxy in front, and print what to try
    Demo(demo::DemoArguments),
    /// Print a configuration that is safe as it stands
    Init(init::InitArguments),
    /// Say what a configuration would have done with recorded traffic. Exits 1 on a wrong read
    Replay(replay::ReplayArguments),
    /// Print a configuration again, with the tags and invalidates that recorded traffic shows
    Learn(learn::LearnArguments),
    /// Check a configuration file
    Check {
        file: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Say how a request is keyed, and why it is or is not cached
    Explain(explain::ExplainArguments),
    /// Print what is stored for a URL, in either tier
    Show(show::ShowArguments),
    /// Print the traffic and health of the fleet, and an instance's routes and upstreams
    Status(remote::Remote),
    /// Have a running instance read its configuration again. Exits 1 if it refuses
    Reload(reload::ReloadArguments),
    /// Drop entries on every instance, and wait for each to confirm
    Purge(purge::PurgeArguments),
    /// Fetch a list of URLs into the cache
    Warm(warm::WarmArguments),
    /// Print the JSON Schema of the configuration file
    Schema,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

pub fn run() -> ExitCode {
    // The redis crate panics without a default provider. This fails only if there already is one.
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let result = match CommandLine::parse().command {
        Command::Serve(arguments) => serve::run(arguments),
        Command::Demo(arguments) => demo::run(arguments),
        Command::Check { file, json } => Ok(check::run(&file.into(), json)),
        Command::Init(arguments) => init::run(arguments),
        Command::Replay(arguments) => replay::run(arguments),
        Command::Learn(arguments) => learn::run(arguments),
        Command::Explain(arguments) => remote::block_on(explain::run(arguments)),
        Command::Show(arguments) => remote::block_on(show::run(arguments)),
        Command::Reload(arguments) => remote::block_on(reload::run(arguments)),
        Command::Status(remote) => remote::block_on(status::run(remote)),
        Command::Schema => {
            let schema = schemars::schema_for!(crate::config::File);
            Ok(print(format!("{:#}", schema.as_value())))
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut CommandLine::command(), "herdgate", &mut script);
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

/// Prints a command's whole result, and succeeds.
fn print(result: impl std::fmt::Display) -> ExitCode {
    say(result);
    ExitCode::SUCCESS
}

/// Unlike `println!`, does not panic when the reader has gone.
fn say(line: impl std::fmt::Display) {
    writeln!(std::io::stdout(), "{line}").ok();
}

fn caution(warning: impl std::fmt::Display) {
    writeln!(std::io::stderr(), "warning: {warning}").ok();
}

fn complain(problem: impl std::fmt::Display) {
    writeln!(std::io::stderr(), "error: {problem}").ok();
}
