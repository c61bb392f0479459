//! Finds all the mistakes in a file. Loading stops at the first one, so each faulty key is removed
//! and the file is loaded again.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::document::{self, LineFinder, Variables};
use super::{ConfigError, Settings};

const MAX_MISTAKES: usize = 50;

/// Route keys whose removal can make other keys invalid.
const NEEDED_BY_OTHERS: &[&str] =
    &["path", "host", "ttl", "negative_ttl", "scope", "auth", "params", "compose"];

/// A faulty key or table that later attempts leave out.
struct Omission {
    /// The path to the key, such as `routes`, `2`, `ttl`.
    steps: Vec<String>,
    /// Replace the key's whole table with a valid stand-in, so that references to it still work.
    is_whole_table: bool,
}

/// Returns the mistakes in line order, and the warnings.
pub fn find(name: &str, text: &str, variables: Variables) -> (Vec<ConfigError>, Vec<ConfigError>) {
    let lines = LineFinder::of(text);
    let mut mistakes: Vec<ConfigError> = Vec::new();
    let mut omissions: Vec<Omission> = Vec::new();
    let mut warnings = Vec::new();
    while mistakes.len() < MAX_MISTAKES {
        let omit = |document: &mut DeTable| {
            for omission in &omissions {
                omission.apply(document);
            }
        };
        // A conflict is a mistake among keys that each parse well.
        let (mistake, is_conflict) = match document::read(text, variables, omit) {
            Err(error) => (lines.place(error, name), false),
            Ok(file) => match Settings::from_file(file, name, text) {
                Err(error) => (error, true),
                Ok(settings) => {
                    // After an omission, a warning could be caused by the missing key.
                    if omissions.is_empty() {
                        warnings.extend(settings.warnings);
                    }
                    break;
                }
            },
        };
        let steps: Vec<_> = document::steps(&mistake.field).map(String::from).collect();
        let table = table_of(&steps);

        let is_already_omitted =
            omissions.iter().any(|omission| omission.steps.starts_with(&steps));
        let may_be_side_effect = is_already_omitted
            || (is_conflict && omissions.iter().any(|omission| omission.may_break(table)));
        // A mistake in `[defaults]` shows up once for each route.
        let is_repeat = mistakes.iter().any(|other| other.is_like(&mistake));
        if !may_be_side_effect && !is_repeat {
            mistakes.push(mistake);
        }

        let is_table_replaced = omissions
            .iter()
            .any(|omission| omission.is_whole_table && table_of(&omission.steps) == table);
        if steps.is_empty() || is_table_replaced {
            // There is nothing more to remove.
            break;
        }
        omissions.push(Omission { steps, is_whole_table: may_be_side_effect });
    }
    mistakes.sort_by_key(|mistake| mistake.line);
    (mistakes, warnings)
}

/// `routes[2]` for `routes[2].key.headers`, and `redis` for `redis.url`.
fn table_of(steps: &[String]) -> &[String] {
    let is_one_of_many = steps
        .first()
        .is_some_and(|first| matches!(first.as_str(), "routes" | "upstreams" | "auth" | "filters"));
    let depth = if is_one_of_many { 2 } else { 1 };
    &steps[..steps.len().min(depth)]
}

impl Omission {
    /// True if this omission could be the cause of a conflict in `table`.
    fn may_break(&self, table: &[String]) -> bool {
        let reaches_table = table_of(&self.steps) == table || self.steps[0] == "defaults";
        reaches_table && self.has_dependants()
    }

    /// True if other keys could be refused only because this one is gone.
    fn has_dependants(&self) -> bool {
        let key = self.steps.get(table_of(&self.steps).len());
        !matches!(self.steps[0].as_str(), "routes" | "defaults" | "server")
            || key.is_none_or(|key| NEEDED_BY_OTHERS.contains(&key.as_str()))
    }

    fn apply(&self, document: &mut DeTable) {
        let table = table_of(&self.steps);
        if !self.is_whole_table
            && let Some(key) = self.steps.get(table.len())
        {
            if let Some(DeValue::Table(keys)) = value_at(document, table) {
                keys.remove(key.as_str());
            }
        } else if let [kind, name] = table
            && let Some(stand_in) = stand_in(kind, name)
            && let Some(value) = value_at(document, table)
        {
            *value = stand_in;
        } else if let Some(kind) = table.first() {
            document.remove(kind.as_str());
        }
    }
}

fn value_at<'a, 'b>(
    document: &'a mut DeTable<'b>,
    steps: &[String],
) -> Option<&'a mut DeValue<'b>> {
    let outer = document.get_mut(steps.first()?.as_str())?.get_mut();
    match (outer, steps.get(1)) {
        (outer, None) => Some(outer),
        (DeValue::Table(table), Some(name)) => table.get_mut(name.as_str()).map(Spanned::get_mut),
        (DeValue::Array(list), Some(index)) => {
            list.get_mut(index.parse::<usize>().ok()?).map(Spanned::get_mut)
        }
        _ => None,
    }
}

/// The smallest valid table of this kind.
fn stand_in(kind: &str, name: &str) -> Option<DeValue<'static>> {
    let text = |text: String| DeValue::String(text.into());
    let table = |key: &'static str, value| {
        let entry = (Spanned::new(0..0, key.into()), Spanned::new(0..0, value));
        DeValue::Table(DeTable::from_iter([entry]))
    };
    match kind {
        "routes" => Some(table("path", text(format!("/stand-in/{name}")))),
        "upstreams" => Some(table("url", text("http://localhost".into()))),
        "auth" => Some(table("check", table("path", text("/".into())))),
        _ => None,
    }
}
