//! A `[databases.NAME]` table.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;

use crate::config::ConfigError;
use crate::config::values::DatabaseUrl;
use crate::pattern::Template;

/// What a name in a table's tags starts with.
pub const ROW: &str = "row.";

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table, like [databases.main]")]
pub struct Database {
    /// PostgreSQL, MySQL or MariaDB: the primary.
    pub url: DatabaseUrl,
    /// Tables and columns whose changes purge nothing. `*` stands for any text.
    #[serde(default)]
    pub ignore: Vec<String>,
    /// The tags that a change to a table purges. Any other table purges everything.
    #[serde(default)]
    pub invalidates: BTreeMap<RowSelector, Vec<Template>>,
}

/// A key of `invalidates`, like `issues` or `issues subject, notes`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct RowSelector {
    pub table: String,
    /// An UPDATE fits if it changes no other. `None` takes any change.
    pub columns: Option<BTreeSet<String>>,
}

impl TryFrom<String> for RowSelector {
    type Error = String;

    fn try_from(typed: String) -> Result<Self, String> {
        let hint = || {
            format!(
                "`{typed}` is not a table; write \"issues\", or with columns \"issues subject, notes\""
            )
        };
        let (table, list) =
            typed.trim().split_once(char::is_whitespace).unwrap_or((typed.trim(), ""));
        let columns = list.split(',').map(str::trim).filter(|column| !column.is_empty());
        let columns: BTreeSet<_> = columns.map(String::from).collect();
        if table.is_empty()
            || table.contains(',')
            || columns.iter().any(|column| column.contains(char::is_whitespace))
        {
            return Err(hint());
        }
        Ok(Self { table: table.into(), columns: (!columns.is_empty()).then_some(columns) })
    }
}

impl fmt::Display for RowSelector {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.table)?;
        for (index, column) in self.columns.iter().flatten().enumerate() {
            write!(out, "{} {column}", if index == 0 { "" } else { "," })?;
        }
        Ok(())
    }
}

impl JsonSchema for RowSelector {
    fn schema_name() -> Cow<'static, str> {
        String::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}

impl Database {
    pub fn tags(&self) -> impl Iterator<Item = &Template> {
        self.invalidates.values().flatten()
    }

    pub(in crate::config) fn prepare(
        &mut self,
        name: &str,
        folder: &Path,
    ) -> Result<(), ConfigError> {
        let blame =
            |key: &str, message| ConfigError::new(format!("databases.{name}.{key}"), message);
        if cfg!(not(feature = "database")) {
            let message =
                "this build cannot follow a database; turn on herdgate's feature `database`";
            return Err(blame("url", message.into()));
        }
        self.url.load(folder).map_err(|message| blame("url", message))?;
        let mut holes = self.tags().flat_map(Template::names);
        match holes.find(|hole| hole.strip_prefix(ROW).is_none_or(str::is_empty)) {
            Some(hole) => Err(blame(
                "invalidates",
                format!("`{{{hole}}}` is not a column; write it like `{{row.id}}`"),
            )),
            None => Ok(()),
        }
    }
}
