//! `herdgate learn`.

use std::io::Write;
use std::process::ExitCode;

use super::replay::summary;
use super::{Failure, caution, print};
use crate::learn::{self, LEARN_PASSES};

pub use super::replay::Input as Arguments;

pub fn run(input: Arguments) -> Result<ExitCode, Failure> {
    let bar = input.progress_bar(LEARN_PASSES)?;
    let (text, report) = learn::learn(&input.config(), &input.journals, &|bytes| bar.inc(bytes))?;
    drop(bar);
    report.warnings.iter().for_each(caution);
    writeln!(std::io::stderr(), "With these rules, {}.", summary(&report)).ok();
    Ok(print(text.trim_end()))
}
