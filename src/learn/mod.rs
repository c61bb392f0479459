//! Works out from recorded traffic what a configuration would do, and which writes change which reads.
//! None of it runs on the request path.
//!
//! ```text
//! Traffic::scan    a first pass over the journals: the writes, the gaps and the paths
//! Analysis::of     a second, with each read between its writes
//!  ├─ CacheModel     hits and wrong reads, by the proxy's own keys, policy and labels
//!  ├─ Evidence       which writes came between two reads, and whether the reply changed
//!  └─ Sameness       whether different callers got the same reply
//! rules::infer     from evidence to rules, which `edit` writes into the configuration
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
//! journal_reader, keyed_read
//! recorded, path_tree, document, fixed_tags
//! ```

mod analysis;
mod cache_model;
mod document;
mod edit;
mod evidence;
mod fixed_tags;
mod journal_reader;
mod keyed_read;
mod openapi;
mod path_tree;
mod recorded;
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

pub use journal_reader::Progress;
pub use openapi::Api;
pub use report::Report;
pub use starter::starter;

use crate::config::{ConfigFile, Settings};
use analysis::Analysis;
use traffic::Traffic;

/// How many times each command reads the journals.
pub const REPLAY_PASSES: u64 = 2;
pub const LEARN_PASSES: u64 = 3;

pub fn replay(
    settings: &Settings,
    journals: &[PathBuf],
    progress: Progress,
) -> Result<Report, String> {
    let traffic = Traffic::scan(journals, &settings.routes, progress)?;
    Ok(Report::of(&Analysis::of(&traffic, &settings.routes, progress)?, traffic.warnings))
}

/// The file's new text, and what that would have done with the same traffic.
pub fn learn(
    file: &ConfigFile,
    journals: &[PathBuf],
    progress: Progress,
) -> Result<(String, Report), String> {
    let parse = |text: &str| file.parse(text).map_err(|error| error.to_string());
    let text = file.text().map_err(|error| error.to_string())?;
    let before = parse(&text)?;
    let traffic = Traffic::scan(journals, &before.routes, progress)?;

    let split = split::split(&text, &before.routes, &traffic)?;
    let settings = parse(&split.document.to_string())?;
    let analysis = Analysis::of(&traffic, &settings.routes, progress)?;

    // The evidence is bounded, so the rules are proven on all of the traffic. A route that fails stays wide.
    let mut doubted = BTreeSet::new();
    loop {
        let text = edit::write_rules(&split, &analysis, &doubted);
        let learnt = parse(&text)?;
        let report = Report::of(
            &Analysis::of(&traffic, &learnt.routes, progress)?,
            traffic.warnings.clone(),
        );
        let known = doubted.len();
        doubted.extend(
            report
                .routes
                .iter()
                .filter(|route| !route.causes.is_empty())
                .map(|route| route.route.clone()),
        );
        if doubted.len() == known {
            return Ok((text, report));
        }
    }
}
