//! A `[databases.NAME]` table.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Insert,
    Update,
    Delete,
}

/// A key of `invalidates`, like `issues`, `issues subject, notes` or `INSERT issues`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct RowSelector {
    pub table: String,
    /// `None` takes any.
    pub action: Option<Action>,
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
        let (verb, rest) = first_word(&typed);
        let action = match verb.to_ascii_uppercase().as_str() {
            _ if rest.is_empty() => None,
            "INSERT" => Some(Action::Insert),
            "UPDATE" => Some(Action::Update),
            "DELETE" => Some(Action::Delete),
            _ => None,
        };
        let (table, list) = first_word(if action.is_some() { rest } else { &typed });
        let columns = list.split(',').map(str::trim).filter(|column| !column.is_empty());
        let columns: BTreeSet<_> = columns.map(String::from).collect();
        if table.is_empty()
            || table.contains(',')
            || (matches!(action, Some(Action::Insert | Action::Delete)) && !columns.is_empty())
            || columns.iter().any(|column| column.contains(char::is_whitespace))
        {
            return Err(hint());
        }
        if columns.is_empty() {
            return Ok(Self { table: table.into(), action, columns: None });
        }
        Ok(Self { table: table.into(), action: Some(Action::Update), columns: Some(columns) })
    }
}

fn first_word(text: &str) -> (&str, &str) {
    text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""))
}

impl fmt::Display for RowSelector {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.action {
            Some(Action::Insert) => "INSERT ",
            Some(Action::Delete) => "DELETE ",
            Some(Action::Update) if self.columns.is_none() => "UPDATE ",
            _ => "",
        };
        write!(out, "{verb}{}", self.table)?;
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
