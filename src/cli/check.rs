//! `herdgate check`.

use std::process::ExitCode;

use serde_json::json;

use super::{caution, complain, say};
use crate::config::file::Database;
use crate::config::{ConfigError, ConfigFile};
use crate::database::{self, DatabaseError};

pub fn run(file: &ConfigFile, as_json: bool) -> ExitCode {
    let (mut mistakes, mut warnings) = file.check();
    if let Ok(settings) = file.load() {
        for (name, keys) in &settings.databases {
            let finding = |message| {
                let field = format!("databases.{name}");
                ConfigError::new(field, message).in_file(&file.path.to_string_lossy(), None)
            };
            match examine(keys) {
                Ok(advice) => warnings.extend(advice.into_iter().map(finding)),
                Err(DatabaseError::Refused(problems)) => {
                    mistakes.extend(problems.into_iter().map(finding))
                }
                Err(DatabaseError::Handshake(problem)) => mistakes.push(finding(problem)),
                // The file may be checked far from its database, or while that is down.
                Err(DatabaseError::Unavailable(cause)) => {
                    warnings.push(finding(format!("{} was not checked: {cause}", keys.url)));
                }
            }
        }
    }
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

fn examine(keys: &Database) -> Result<Vec<String>, DatabaseError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(database::examine(keys))
}
