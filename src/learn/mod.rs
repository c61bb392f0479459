//! Works out from recorded traffic what a configuration would do, and which writes change which reads.
//! None of it runs on the request path.
//!
//! ```text
//! RecordedTraffic::scan  a first pass over the journals: the writes, the gaps and the paths
//! Analysis::of           a second, with each read between its writes
//!  ├─ CacheModel           hits and wrong reads, by the proxy's own keys, policy and labels
//!  ├─ Evidence             which writes came between two reads, and whether the reply changed
//!  └─ Sameness             whether different callers got the same reply
//! rules                  from evidence to rules, which `edit` writes into the configuration
//! ```
//!
//! Each file imports only from the rows below its own:
//!
//! ```text
//! edit, starter
//! report, split, openapi
//! analysis, rules
//! cache_model, evidence, sameness
//! writes
//! traffic
//! journal_reader, recorded_read
//! recorded, path_tree, document, fixed_tags
//! ```

mod analysis;
mod cache_model;
mod document;
mod edit;
mod evidence;
mod fixed_tags;
mod journal_reader;
mod openapi;
mod path_tree;
mod recorded;
mod recorded_read;
mod report;
mod rules;
mod sameness;
mod split;
mod starter;
#[cfg(test)]
mod tests;
mod traffic;
mod writes;

use std::collections::BTreeSet;
use std::path::PathBuf;

pub use journal_reader::OnProgress;
pub use openapi::Api;
pub use report::Report;
pub use starter::starter;

use crate::config::{ConfigFile, Settings};
use analysis::Analysis;
use traffic::RecordedTraffic;

/// How many times each command reads the journals.
pub const REPLAY_PASSES: u64 = 2;
pub const LEARN_PASSES: u64 = 3;

pub fn replay(
    settings: &Settings,
    journals: &[PathBuf],
    progress: OnProgress,
) -> Result<Report, String> {
    let traffic = RecordedTraffic::scan(journals, &settings.routes, progress)?;
    let analysis = Analysis::of(&traffic, &settings.routes, progress)?;
    Ok(Report::of(&analysis, traffic.warnings))
}

/// The file's new text, and what that would have done with the same traffic.
pub fn learn(
    file: &ConfigFile,
    journals: &[PathBuf],
    progress: OnProgress,
) -> Result<(String, Report), String> {
    let parse = |text: &str| file.parse(text).map_err(|error| error.to_string());
    let text = file.text().map_err(|error| error.to_string())?;
    let before = parse(&text)?;
    let traffic = RecordedTraffic::scan(journals, &before.routes, progress)?;

    let split = split::split(&text, &before.routes, &traffic)?;
    let settings = parse(&split.document.to_string())?;
    let analysis = Analysis::of(&traffic, &settings.routes, progress)?;

    // Only part of the evidence is kept, so the rules are tested on all of the traffic. A route
    // that fails the test gets no rules in the next round.
    let mut doubted = BTreeSet::new();
    loop {
        let text = edit::write_rules(&split, &analysis, &doubted);
        let learnt = parse(&text)?;
        let replayed = Analysis::of(&traffic, &learnt.routes, progress)?;
        let report = Report::of(&replayed, traffic.warnings.clone());
        let doubted_before = doubted.len();
        for route in &report.routes {
            if !route.causes.is_empty() {
                doubted.insert(route.route.clone());
            }
        }
        if doubted.len() == doubted_before {
            return Ok((text, report));
        }
    }
}
