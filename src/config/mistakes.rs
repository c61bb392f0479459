//! Finds all of a file's mistakes. Reading stops at the first, so it is taken out and the rest read again.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::document::{self, Lines, Variables};
use super::{ConfigError, Settings};

const MAX_MISTAKES: usize = 50;

const NEEDED_BY_OTHERS: &[&str] =
    &["path", "host", "ttl", "negative_ttl", "scope", "auth", "params", "compose"];

/// Where a mistake was.
struct Omission {
    /// The steps of its field.
    steps: Vec<String>,
    /// The whole table makes way for one that cannot fail, so that others can still refer to it.
    is_whole_table: bool,
}

pub fn find(name: &str, text: &str, variables: Variables) -> (Vec<ConfigError>, Vec<ConfigError>) {
    let (lines, mut mistakes) = (Lines::of(text), Vec::<ConfigError>::new());
    let (mut omissions, mut warnings) = (Vec::<Omission>::new(), Vec::new());
    while mistakes.len() < MAX_MISTAKES {
        let omit = |document: &mut DeTable| omissions.iter().for_each(|it| it.apply(document));
        let (mistake, is_conflict) = match document::read(text, variables, omit) {
            Err(error) => (lines.place(error, name), false),
            Ok(file) => match Settings::from_file(file, name, text) {
                Err(error) => (error, true),
                Ok(settings) => {
                    warnings.extend(settings.warnings.into_iter().map(|warning| warning.finding));
                    break;
                }
            },
        };
        let steps: Vec<_> = document::steps(&mistake.field).map(String::from).collect();
        let is_near = |other: &&Omission| table_of(&other.steps) == table_of(&steps);
        let was_taken_out = omissions.iter().any(|other| other.steps.starts_with(&steps));
        let is_in_reach = |other: &&Omission| is_near(other) || other.steps[0] == "defaults";
        let may_follow = was_taken_out
            || (is_conflict && omissions.iter().filter(is_in_reach).any(Omission::has_dependants));
        let is_stuck =
            steps.is_empty() || omissions.iter().filter(is_near).any(|it| it.is_whole_table);
        // A default's mistake shows in every route.
        let is_repeat = mistakes.iter().any(|other| other.is_like(&mistake));
        if !may_follow && !is_repeat {
            mistakes.push(mistake);
        }
        if is_stuck {
            break;
        }
        omissions.push(Omission { steps, is_whole_table: may_follow });
    }
    mistakes.sort_by_key(|mistake| mistake.line);
    // What has been taken out may be the cause of these too.
    warnings.retain(|_| omissions.is_empty());
    (mistakes, warnings)
}

/// `routes[2]` for `routes[2].key.headers`, and `redis` for `redis.url`.
fn table_of(steps: &[String]) -> &[String] {
    let is_one_of_many = steps
        .first()
        .is_some_and(|first| matches!(first.as_str(), "routes" | "upstreams" | "auth" | "filters"));
    &steps[..steps.len().min(1 + usize::from(is_one_of_many))]
}

impl Omission {
    /// Whether other keys may be refused only because this one is gone.
    fn has_dependants(&self) -> bool {
        let key = self.steps.get(table_of(&self.steps).len());
        !matches!(self.steps[0].as_str(), "routes" | "defaults" | "server")
            || key.is_none_or(|key| NEEDED_BY_OTHERS.contains(&key.as_str()))
    }

    fn apply(&self, document: &mut DeTable) {
        let table = table_of(&self.steps);
        match (self.steps.get(table.len()), table) {
            (Some(key), _) if !self.is_whole_table => {
                if let Some(DeValue::Table(table)) = value_at(document, table) {
                    table.remove(key.as_str());
                }
            }
            (_, [kind, name]) => match (stand_in(kind, name), value_at(document, table)) {
                (Some(stand_in), Some(value)) => *value = stand_in,
                _ => drop(document.remove(kind.as_str())),
            },
            (_, steps) => steps.iter().for_each(|step| drop(document.remove(step.as_str()))),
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
