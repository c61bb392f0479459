//! What a database says about its tables.

use std::collections::HashMap;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    pub schema: String,
    pub name: String,
}

#[derive(Debug, Default)]
pub struct Catalog {
    /// Its tables go by their names alone.
    pub default_schema: String,
    pub tables: Vec<Table>,
}

#[derive(Clone, Debug, Default)]
pub struct Table {
    pub name: TableName,
    /// The tables whose queries show its rows, the nearest first. Their rules hold for it too.
    pub ancestors: Vec<TableName>,
    /// It is no partition, so it may hold data that matters where its parent's does not.
    pub only_inherits: bool,
    pub columns: Vec<Column>,
    /// The log has all of a row's old values. Otherwise it has only the key's.
    pub logs_old_row: bool,
    /// The statement that would make it so.
    pub mend_for_old_row: Option<String>,
    /// Its changes never reach the log.
    pub is_unlogged: bool,
    /// Foreign keys by which a change here changes other tables, without the log's saying so.
    pub cascades: Vec<Cascade>,
}

#[derive(Clone, Debug, Default)]
pub struct Column {
    pub name: String,
    pub spelling: Spelling,
    /// The log says so if it changes, even without the old row.
    pub is_key: bool,
    /// MySQL logs an ENUM as the number of one of these.
    pub labels: Vec<String>,
    /// MySQL logs an unsigned integer of this width as if it were signed.
    pub unsigned_bits: Option<u32>,
}

/// How a column's value goes into a tag.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Spelling {
    /// URLs and JSON spell it in too many ways, as they do a time, so it counts as unknown.
    #[default]
    None,
    Text,
    /// Text in an encoding that is not UTF-8.
    AsciiOnly,
    /// Both as `true` and as `1`.
    Boolean,
}

#[derive(Clone, Debug)]
pub struct Cascade {
    pub child: TableName,
    /// The column that the child refers to.
    pub column: String,
    pub on_delete: bool,
    pub on_update: bool,
    /// Also on an update that leaves `column` alone.
    pub on_any_update: bool,
}

/// The names by which the configuration may call tables.
pub struct Names {
    default_schema: String,
    /// How many schemas have a table of each name.
    counts: HashMap<String, usize>,
}

impl Catalog {
    pub fn new(default_schema: &str, tables: impl Iterator<Item = Table>) -> Self {
        let mut tables: Vec<_> = tables.collect();
        tables.sort_by(|a, b| a.name.cmp(&b.name));
        Self { default_schema: default_schema.into(), tables }
    }
}

impl TableName {
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { schema: schema.into(), name: name.into() }
    }

    fn qualified(&self) -> String {
        format!("{}.{}", self.schema, self.name)
    }
}

impl Names {
    pub fn of(catalog: &Catalog) -> Self {
        let mut counts = HashMap::new();
        for table in &catalog.tables {
            *counts.entry(table.name.name.clone()).or_default() += 1;
        }
        Self { default_schema: catalog.default_schema.clone(), counts }
    }

    /// Without its schema, if that is the default one or the name is clear without it.
    pub fn shortest(&self, table: &TableName, is_in_catalog: bool) -> String {
        let is_unique = is_in_catalog && self.counts.get(&table.name) == Some(&1);
        if is_unique || table.schema == self.default_schema {
            table.name.clone()
        } else {
            table.qualified()
        }
    }

    pub fn all(&self, table: &Table) -> Vec<String> {
        let own_and_inherited = [&table.name].into_iter().chain(&table.ancestors);
        let is_in_catalog = table.is_in_catalog();
        own_and_inherited
            .flat_map(|name| [name.qualified(), self.shortest(name, is_in_catalog)])
            .collect()
    }

    /// A partition goes by the name of its whole.
    pub fn shown(&self, table: &Table) -> String {
        self.shortest(table.ancestors.last().unwrap_or(&table.name), table.is_in_catalog())
    }
}

impl Table {
    /// The log may name a table that the catalog lacks. Such a one has no columns.
    pub fn is_in_catalog(&self) -> bool {
        !self.columns.is_empty()
    }
    /// Letter case counts only where two columns differ in nothing else.
    pub fn column(&self, name: &str) -> Option<usize> {
        let exact = self.columns.iter().position(|column| column.name == name);
        exact.or_else(|| {
            self.columns.iter().position(|column| column.name.eq_ignore_ascii_case(name))
        })
    }
}
