//! PostgreSQL's tables, from `pg_catalog`. Any user may read that.

use std::collections::HashMap;

use super::connection::PostgresConnection;
use crate::database::catalog::{Catalog, Column, Spelling, Table, TableName};
use crate::database::driver::Result;

/// Tables, partitioned and foreign tables, and materialized views. Objects from 16384 on are the users'.
const OWN_TABLES: &str =
    "c.oid >= 16384 AND c.relpersistence <> 't' AND c.relkind IN ('r', 'p', 'f', 'm')";

/// Changes with any DDL that could change a query's result. The log shows DDL as an empty
/// transaction, but so it does ANALYZE and temporary tables, which leave this alone.
pub async fn version(connection: &mut PostgresConnection) -> Result<String> {
    let query = "WITH own AS (SELECT oid, xmin FROM pg_class
            WHERE oid >= 16384 AND relpersistence <> 't' AND relkind IN ('r', 'p', 'f', 'm', 'v'))
        SELECT count(*) || ' ' || sum(hashtext(xmin::text)) FROM (
            SELECT xmin FROM own
            UNION ALL SELECT a.xmin FROM pg_attribute a JOIN own ON own.oid = attrelid WHERE attrelid >= 16384 AND attnum > 0
            UNION ALL SELECT r.xmin FROM pg_rewrite r JOIN own ON own.oid = ev_class
            UNION ALL SELECT i.xmin FROM pg_inherits i JOIN own ON own.oid = inhrelid
            UNION ALL SELECT i.xmin FROM pg_index i JOIN own ON own.oid = indrelid WHERE indisprimary OR indisreplident
            UNION ALL SELECT xmin FROM pg_proc WHERE oid >= 16384
            UNION ALL SELECT xmin FROM pg_namespace WHERE nspname !~ '^pg_'
            UNION ALL SELECT xmin FROM pg_enum
            UNION ALL SELECT xmin FROM pg_policy
            UNION ALL SELECT xmin FROM pg_auth_members
        ) AS versions";
    let [version] = connection.row(query).await?;
    Ok(version)
}

pub async fn read(connection: &mut PostgresConnection) -> Result<Catalog> {
    let mut tables = read_tables(connection).await?;
    read_columns(connection, &mut tables).await?;

    let mut parents = HashMap::<_, Vec<_>>::new();
    let query = "SELECT inhrelid, inhparent, relispartition FROM pg_inherits JOIN pg_class ON oid = inhrelid";
    for [child, parent, is_partition] in connection.rows(query).await? {
        if let Some(table) = tables.get_mut(&child) {
            table.only_inherits = is_partition != "t";
        }
        parents.entry(child).or_default().push(parent);
    }
    let names: HashMap<_, _> =
        tables.iter().map(|(oid, table)| (oid.clone(), table.name.clone())).collect();
    for (oid, table) in &mut tables {
        let mut next = vec![oid];
        while let Some(child) = next.pop() {
            for parent in parents.get(child).into_iter().flatten() {
                table.ancestors.extend(names.get(parent).cloned());
                next.push(parent);
            }
        }
    }
    Ok(Catalog::new("public", tables.into_values()))
}

/// By their oids.
async fn read_tables(connection: &mut PostgresConnection) -> Result<HashMap<String, Table>> {
    let query = format!(
        "SELECT c.oid, nspname, relname, c.oid::regclass, relkind, relreplident, relpersistence
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE {OWN_TABLES}"
    );
    let mut tables = HashMap::new();
    for [oid, schema, name, quoted, kind, identity, persistence] in connection.rows(&query).await? {
        let logs_old_row = identity == "f";
        let can_mend = kind == "r" && !logs_old_row;
        let table = Table {
            name: TableName::new(schema, name),
            logs_old_row,
            mend_for_old_row: can_mend
                .then(|| format!("ALTER TABLE {quoted} REPLICA IDENTITY FULL;")),
            is_unlogged: persistence == "u" || kind == "f",
            ..Table::default()
        };
        tables.insert(oid, table);
    }
    Ok(tables)
}

async fn read_columns(
    connection: &mut PostgresConnection,
    tables: &mut HashMap<String, Table>,
) -> Result<()> {
    // Categories: strings, enums and booleans. A virtual column is logged as null.
    let query = format!(
        "SELECT c.oid, attname,
            CASE WHEN attgenerated = 'v' THEN 'none'
                WHEN typcategory = 'B' THEN 'boolean'
                WHEN typcategory IN ('S', 'E') OR coalesce(nullif(typbasetype, 0), t.oid)::regtype
                    = ANY ('{{int2, int4, int8, numeric, uuid, date}}'::regtype[]) THEN 'text' END,
            attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
        FROM pg_class c JOIN pg_attribute ON attrelid = c.oid JOIN pg_type t ON t.oid = atttypid
        LEFT JOIN pg_index ON indrelid = c.oid AND indimmediate AND indisvalid
            AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
        WHERE {OWN_TABLES} AND attnum > 0 AND NOT attisdropped ORDER BY c.oid, attnum"
    );
    let [encoding] = connection.row("SHOW server_encoding").await?;
    for [oid, name, spelling, is_key] in connection.rows(&query).await? {
        let spelling = match spelling.as_str() {
            "boolean" => Spelling::Boolean,
            "text" if encoding == "UTF8" => Spelling::Text,
            "text" => Spelling::AsciiOnly,
            _ => Spelling::None,
        };
        if let Some(table) = tables.get_mut(&oid) {
            table.columns.push(Column {
                name,
                spelling,
                is_key: is_key == "t",
                ..Column::default()
            });
        }
    }
    Ok(())
}
