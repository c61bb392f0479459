//! `herdgate check`.

use std::process::ExitCode;

use serde_json::json;

use super::{caution, complain, say};
use crate::config::{ConfigError, ConfigFile};

pub fn run(file: &ConfigFile, as_json: bool) -> ExitCode {
    let (mistakes, warnings) = file.check();
    if as_json {
        // The first mistake's members stand at the top, where they were before there was a list.
        let usual = || json!({ "file": file.path.to_string_lossy() });
        let mut report = mistakes.first().map_or_else(usual, ConfigError::json);
        report["ok"] = mistakes.is_empty().into();
        for (name, list) in [("errors", &mistakes), ("warnings", &warnings)] {
            if !list.is_empty() {
                report[name] = list.iter().map(ConfigError::json).collect();
            }
        }
        say(report);
    } else {
        mistakes.iter().for_each(complain);
        warnings.iter().for_each(caution);
        if mistakes.is_empty() {
            say(format_args!("{}: ok", file.path.display()));
        }
    }
    if mistakes.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
