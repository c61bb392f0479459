//! A `[filters.NAME]` table.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::rules::HeaderRules;
use crate::config::values::{ConfigDuration, Fraction, Url};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a named table, like [filters.albums]")]
pub struct Filter {
    /// An upstream path that lists every id: a JSON array, or an id a line.
    pub source: Option<Url>,
    /// For `source`. By default, that of the first route that uses the filter.
    pub upstream: Option<String>,
    /// For `source`.
    pub request_headers: HeaderRules,
    /// In place of `source`.
    pub file: Option<PathBuf>,
    /// How many ids to make room for.
    pub capacity: u32,
    /// The share of missing ids that get through.
    pub false_positive_rate: Fraction,
    /// How often the list is read again.
    pub rebuild_every: ConfigDuration,
}

impl Default for Filter {
    fn default() -> Self {
        Self {
            source: None,
            upstream: None,
            request_headers: HeaderRules::default(),
            file: None,
            capacity: 1_000_000,
            false_positive_rate: Fraction(0.001),
            rebuild_every: ConfigDuration::seconds(600),
        }
    }
}
