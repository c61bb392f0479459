//! What is known of an exchange's bodies, as far as tags need it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// The default knows nothing, which makes tags and purges wider. It is part of the journal's format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BodyValues {
    /// The names of the fields in a write's body.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fields: Option<BTreeSet<String>>,
    /// By the text of a hole, such as `reply.id`. An empty list means that the body has no match,
    /// and an empty text stands for null too.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub found: BTreeMap<String, Vec<String>>,
}

impl BodyValues {
    #[cfg(feature = "cli")]
    pub fn is_unknown(&self) -> bool {
        *self == Self::default()
    }
}
