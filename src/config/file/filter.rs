//! A `[filters.NAME]` table.

use std::path::PathBuf;

use serde::Deserialize;

use crate::config::rules::HeaderRules;
use crate::config::values::{Share, Span, Url};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a named table, like [filters.albums]")]
pub struct Filter {
    pub source: Option<Url>,
    pub upstream: Option<String>,
    pub request_headers: HeaderRules,
    pub file: Option<PathBuf>,
    pub capacity: u32,
    pub false_positive_rate: Share,
    pub rebuild_every: Span,
}

impl Default for Filter {
    fn default() -> Self {
        Self {
            source: None,
            upstream: None,
            request_headers: HeaderRules::default(),
            file: None,
            capacity: 1_000_000,
            false_positive_rate: Share(0.001),
            rebuild_every: Span::seconds(600),
        }
    }
}
