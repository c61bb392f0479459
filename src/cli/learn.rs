//! `herdgate learn`.

use std::io::Write;
use std::process::ExitCode;

use clap::Args;

use super::replay::{ReplayInput, printable};
use super::{CliError, caution, print};
use crate::learn::{self, LEARN_PASSES};

#[derive(Args)]
pub struct LearnArguments {
    #[command(flatten)]
    pub input: ReplayInput,
    /// In place of the file, list each route with each write or row that does not purge it, and the evidence
    #[arg(long)]
    cleared: bool,
}

pub fn run(LearnArguments { input, cleared }: LearnArguments) -> Result<ExitCode, CliError> {
    let bar = input.progress_bar(LEARN_PASSES)?;
    let lesson = learn::learn(&input.config(), &input.journals, cleared, &|bytes| bar.inc(bytes))?;
    drop(bar);
    for warning in &lesson.warnings {
        caution(warning);
    }
    for line in &lesson.summary {
        writeln!(std::io::stderr(), "{}", printable(line)).ok();
    }
    if cleared {
        return Ok(print(
            Vec::from_iter(lesson.cleared.iter().map(|line| printable(line))).join("\n"),
        ));
    }
    Ok(print(lesson.text.trim_end()))
}
