//! The tables of MySQL and MariaDB. By default the binlog has neither names nor signs for columns.

use std::collections::{HashMap, HashSet};

use super::{MySqlConnection, SYSTEM_SCHEMAS};
use crate::database::catalog::{Cascade, Catalog, Column, Spelling, Table, TableName};
use crate::database::driver::Result;

pub(super) async fn read(connection: &mut MySqlConnection, database: &str) -> Result<Catalog> {
    let system = SYSTEM_SCHEMAS.map(|schema| format!("'{schema}'")).join(", ");
    let mut tables = HashMap::<_, Table>::new();

    let query = format!(
        "SELECT TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, CHARACTER_SET_NAME
        FROM information_schema.COLUMNS WHERE TABLE_SCHEMA NOT IN ({system}) ORDER BY ORDINAL_POSITION"
    );
    for [schema, table, name, kind, full_type, charset] in connection.rows(&query).await? {
        let table = tables.entry(TableName::new(schema, table)).or_insert_with_key(|name| Table {
            name: name.clone(),
            logs_old_row: true,
            ..Table::default()
        });
        table.columns.push(Column {
            name,
            spelling: spelling(&kind, &full_type, &charset),
            labels: if kind == "enum" { labels(&full_type) } else { Vec::new() },
            unsigned_bits: integer_bits(&kind).filter(|_| full_type.contains("unsigned")),
            is_key: false,
        });
    }

    let query = "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE TABLE_TYPE = 'SYSTEM VERSIONED'";
    let versioned = connection.rows(query).await?.into_iter();
    let versioned: HashSet<_> =
        versioned.map(|[schema, name]| TableName::new(schema, name)).collect();

    // Not joined, since MariaDB would open every table for each key.
    let query = "SELECT CONSTRAINT_SCHEMA, TABLE_NAME, CONSTRAINT_NAME, DELETE_RULE, UPDATE_RULE
        FROM information_schema.REFERENTIAL_CONSTRAINTS";
    let mut actions = HashMap::new();
    for [schema, table, key, on_delete, on_update] in connection.rows(query).await? {
        let changes_child = |rule: &str| !matches!(rule, "RESTRICT" | "NO ACTION");
        actions.insert(
            (TableName::new(schema, table), key),
            (changes_child(&on_delete), changes_child(&on_update)),
        );
    }
    let query = "SELECT TABLE_SCHEMA, TABLE_NAME, CONSTRAINT_NAME,
            REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME
        FROM information_schema.KEY_COLUMN_USAGE WHERE REFERENCED_TABLE_NAME IS NOT NULL";
    for [schema, table, key, parent_schema, parent, column] in connection.rows(query).await? {
        let child = TableName::new(schema, table);
        let (on_delete, on_update) =
            actions.get(&(child.clone(), key)).copied().unwrap_or((true, true));
        if on_delete || on_update {
            // The user may not see the parent, and its cascades count all the same.
            let parent = tables
                .entry(TableName::new(parent_schema, parent))
                .or_insert_with_key(|name| Table { name: name.clone(), ..Table::default() });
            // MariaDB logs a DELETE on a versioned table as an update of a hidden column.
            let on_any_update = on_delete && versioned.contains(&parent.name);
            parent.cascades.push(Cascade { child, column, on_delete, on_update, on_any_update });
        }
    }
    Ok(Catalog::new(database, tables.into_values()))
}

fn spelling(kind: &str, full_type: &str, charset: &str) -> Spelling {
    let is_text = kind.ends_with("char") || kind.ends_with("text");
    if full_type.starts_with("tinyint(1)") {
        Spelling::Boolean
    } else if integer_bits(kind).is_some() || matches!(kind, "decimal" | "date" | "enum") {
        Spelling::Text
    } else if !is_text || ["ucs2", "utf16", "utf32"].iter().any(|wide| charset.starts_with(wide)) {
        Spelling::None
    } else if charset.starts_with("utf8") {
        Spelling::Text
    } else {
        Spelling::AsciiOnly
    }
}

fn integer_bits(kind: &str) -> Option<u32> {
    match kind {
        "tinyint" => Some(8),
        "smallint" => Some(16),
        "mediumint" => Some(24),
        "int" => Some(32),
        "bigint" => Some(64),
        _ => None,
    }
}

/// From `enum('new','done')`. Empty if a label has an escape or a character that the catalog cannot show.
fn labels(full_type: &str) -> Vec<String> {
    let list = full_type
        .strip_prefix("enum('")
        .and_then(|rest| rest.strip_suffix("')"))
        .unwrap_or_default();
    let labels: Vec<_> = list.split("','").map(String::from).collect();
    if labels.iter().any(|label| label.contains(['\'', '\\', '?'])) { Vec::new() } else { labels }
}
