//! `herdgate learn`.

use std::io::Write;
use std::process::ExitCode;

use super::replay::{ReplayInput, summary};
use super::{CliError, caution, print};
use crate::learn::{self, LEARN_PASSES};

pub fn run(input: ReplayInput) -> Result<ExitCode, CliError> {
    let bar = input.progress_bar(LEARN_PASSES)?;
    let (text, report) = learn::learn(&input.config(), &input.journals, &|bytes| bar.inc(bytes))?;
    drop(bar);
    for warning in &report.warnings {
        caution(warning);
    }
    writeln!(std::io::stderr(), "With these rules, {}.", summary(&report)).ok();
    Ok(print(text.trim_end()))
}
