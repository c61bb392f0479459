//! `herdgate check`.

use std::process::ExitCode;

use serde_json::json;

use super::{caution, complain, say};
use crate::config::{ConfigError, ConfigFile};

pub fn run(file: &ConfigFile, as_json: bool) -> ExitCode {
    let (mistakes, warnings) = file.check();
    if as_json {
        // The top level repeats the first mistake, for scripts that read only one.
        let mut report = match mistakes.first() {
            Some(first) => first.json(),
            None => json!({ "file": file.path.to_string_lossy() }),
        };
        report["ok"] = mistakes.is_empty().into();
        for (name, list) in [("errors", &mistakes), ("warnings", &warnings)] {
            if !list.is_empty() {
                report[name] = list.iter().map(ConfigError::json).collect();
            }
        }
        say(report);
    } else {
        for mistake in &mistakes {
            complain(mistake);
        }
        for warning in &warnings {
            caution(warning);
        }
        if mistakes.is_empty() {
            say(format_args!("{}: ok", file.path.display()));
        }
    }
    if mistakes.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
