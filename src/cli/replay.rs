//! `herdgate replay`.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{CliError, caution, say};
use crate::config::ConfigFile;
use crate::learn::{self, REPLAY_PASSES, Report, percent};

#[derive(Args)]
pub struct ReplayArguments {
    #[command(flatten)]
    input: ReplayInput,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// What `replay` and `learn` read.
#[derive(Args)]
pub struct ReplayInput {
    /// The configuration file
    #[arg(long, short, value_name = "FILE")]
    config: PathBuf,
    /// What `[journal]` or `serve --record` has written, on any number of instances
    #[arg(value_name = "JOURNAL", required = true)]
    pub journals: Vec<PathBuf>,
}

impl ReplayInput {
    pub fn config(&self) -> ConfigFile {
        self.config.clone().into()
    }

    /// It shows only on a terminal.
    pub fn progress_bar(&self, passes: u64) -> Result<ProgressBar, CliError> {
        let files = self.journals.iter().filter_map(|path| path.metadata().ok());
        let bytes: u64 = files.map(|file| file.len()).sum();
        let style = ProgressStyle::with_template("{wide_bar} {percent}%, {eta} left")?;
        Ok(ProgressBar::new(bytes * passes).with_style(style).with_finish(ProgressFinish::AndClear))
    }
}

pub fn run(ReplayArguments { input, json }: ReplayArguments) -> Result<ExitCode, CliError> {
    let bar = input.progress_bar(REPLAY_PASSES)?;
    let report = learn::replay(&input.config().load()?, &input.journals, &|bytes| bar.inc(bytes))?;
    drop(bar);
    for warning in &report.warnings {
        caution(warning);
    }
    say(if json { serde_json::to_string(&report)? } else { table(&report)? });
    Ok(if report.wrong == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn summary(report: &Report) -> String {
    let Report { reads, hits, possible, wrong, saved_seconds, .. } = report;
    format!(
        "{reads} reads: {}% hits, {wrong} wrong, {saved_seconds:.1} s of the origin's time saved; {}% could have been hits",
        percent(*hits, *reads),
        percent(*possible, *reads)
    )
}

/// Text from a journal must not send escape sequences to the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && letter != '\t', "\u{fffd}")
}

pub fn table(report: &Report) -> Result<String, CliError> {
    let mut text = format!("{:>8} {:>5} {:>7} {:>9}  route\n", "reads", "hits", "wrong", "saved");
    for route in &report.routes {
        let share = percent(route.hits, route.reads);
        let saved = route.saved_seconds;
        writeln!(
            text,
            "{:>8} {share:>4}% {:>7} {saved:>7.1} s  {}",
            route.reads, route.wrong, route.route
        )?;
        let causes = route.causes.iter().map(|cause| {
            format!(
                "{} wrong after {}, such as {} after {}.",
                cause.wrong, cause.write, cause.example_read, cause.example_write
            )
        });
        let commonest = route.reasons.iter().max_by_key(|(_, count)| **count);
        let uncached = commonest.map(|(reason, count)| format!("{count} not cached: {reason}."));
        for note in causes.chain(route.findings()).chain(uncached) {
            writeln!(text, "{:36}{}", "", printable(&note))?;
        }
    }
    Ok(format!("{text}\n{}", summary(report)))
}
