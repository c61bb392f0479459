//! What `check` and the log have to say about a database and its rules.

use super::catalog::{Catalog, Names, Spelling, Table};
#[cfg(feature = "cli")]
use super::driver::{Driver, Result};
use super::rules::{Ignored, TableRules, columns_in, is_named};
use crate::config::file::{Database, RowSelector};
use crate::config::suggest;
use crate::pattern::Template;

const MAX_LINES: usize = 20;

/// With more names than this, a hint does not list them.
const MAX_LISTED: usize = 12;

/// It changes nothing in the database.
#[cfg(feature = "cli")]
pub async fn examine(keys: &Database) -> Result<Vec<String>> {
    use crate::config::values::Engine;

    async fn with<D: Driver>(keys: &Database) -> Result<Vec<String>> {
        let mut driver = D::connect(&keys.url).await?;
        let mut lines = driver.inspect().await?;
        lines.extend(on_rules(keys, &driver.catalog().await?));
        Ok(lines)
    }
    match keys.url.engine {
        Engine::Postgres => with::<super::postgres::Postgres>(keys).await,
        Engine::MySql => with::<super::mysql::MySql>(keys).await,
    }
}

/// Where the rules do not fit the database.
pub fn on_rules(keys: &Database, catalog: &Catalog) -> Vec<String> {
    let names = Names::of(catalog);
    let tables: Vec<_> = catalog.tables.iter().map(|table| (table, names.all(table))).collect();
    let shown: Vec<_> = catalog.tables.iter().map(|table| names.shown(table)).collect();
    let mut lines = Vec::new();

    for (table, shown) in catalog.tables.iter().zip(&shown) {
        let rules = TableRules::new(keys, &names, table.clone());
        if rules.is_ignored {
            if !rules.rules.is_empty() {
                lines.push(format!("`ignore` takes in `{shown}`, so its rules purge nothing"));
            }
            continue;
        }
        if table.is_unlogged {
            lines.push(format!(
                "`{shown}` is not logged, so its changes purge nothing; list it under `ignore` if no reply depends on it"
            ));
        } else if let Some(mend) = table.mend_for_old_row.as_ref().filter(|_| needs_old_row(&rules))
        {
            lines.push(format!(
                "the log lacks the old values of `{shown}`, so its changes purge more than its rules say; run: {mend}"
            ));
        }
    }
    // One with a wildcard may be for tables that come later, or that the user cannot see.
    for typed in keys.ignore.iter().filter(|typed| !typed.contains('*')) {
        let item = Ignored::new(typed);
        let names_it = |(table, own): &(&Table, Vec<String>)| {
            item.is_table(own) || !item.columns(own, table).is_empty()
        };
        if !tables.iter().any(names_it) {
            lines.push(format!(
                "`ignore` names `{typed}`, which is no table or column{}",
                hint(typed, &shown)
            ));
        }
    }
    for (selector, tags) in &keys.invalidates {
        match tables.iter().find(|(_, own)| is_named(own, &selector.table)) {
            Some((table, _)) => lines.extend(on_columns(selector, tags, table)),
            None => lines.push(format!(
                "there is no table `{}`{}",
                selector.table,
                hint(&selector.table, &shown)
            )),
        }
    }
    lines.dedup();
    if lines.len() > MAX_LINES {
        let more = lines.len() - MAX_LINES;
        lines.splice(MAX_LINES.., [format!("and {more} more warnings")]);
    }
    lines
}

fn needs_old_row(rules: &TableRules) -> bool {
    let mut in_tags =
        rules.rules.iter().flat_map(|rule| &rule.tags).flat_map(|tag| &tag.columns).flatten();
    !rules.ignored_columns.is_empty()
        || rules.rules.iter().any(|rule| rule.columns.is_some())
        || in_tags
            .any(|&column| rules.table.columns.get(column).is_some_and(|column| !column.is_key))
}

fn on_columns(selector: &RowSelector, tags: &[Template], table: &Table) -> Vec<String> {
    let known: Vec<_> = table.columns.iter().map(|column| column.name.clone()).collect();
    let in_tags = || tags.iter().flat_map(columns_in);
    let mut lines = Vec::new();
    for name in selector.columns.iter().flatten().map(String::as_str).chain(in_tags()) {
        if table.column(name).is_none() {
            lines.push(format!(
                "`{}` has no column `{name}`{}",
                selector.table,
                hint(name, &known)
            ));
        }
    }
    for column in in_tags().filter_map(|name| table.columns.get(table.column(name)?)) {
        if column.spelling == Spelling::None {
            lines.push(format!(
                "the type of `{}.{}` has no one spelling, so a tag with it stands for all its values",
                selector.table, column.name
            ));
        }
    }
    lines
}

fn hint(typed: &str, known: &[String]) -> String {
    let hint = suggest(typed, known.iter().map(String::as_str));
    if known.len() <= MAX_LISTED || hint.ends_with('?') {
        format!("; {hint}")
    } else {
        String::new()
    }
}
