//! What a journal is told of the rows that have changed.

use std::collections::{BTreeMap, BTreeSet};

use super::row::{Action, RowChange};
use super::rules::TableRules;
use crate::clock::Moment;

/// More rows in one batch are recorded as a change that names no row.
const MAX_RECORDS: usize = 2000;

/// A longer value is no id.
const MAX_ID_BYTES: usize = 64;

pub trait RowSink: Send + Sync {
    /// The rows are visible by now, and the log gave the first of them at `since`. `None` stands for
    /// changes that name no row.
    fn record(&self, database: &str, rows: Option<Vec<RowRecord>>, since: Moment);
}

#[derive(PartialEq)]
pub struct RowRecord {
    pub table: String,
    pub action: Action,
    /// For an update, without the ignored ones.
    pub changed: BTreeSet<String>,
    /// The old and the new values of each column that has short, known ones.
    pub values: BTreeMap<String, BTreeSet<String>>,
}

/// The records of a transaction or a batch.
#[derive(Default)]
pub struct RowRecords {
    rows: Vec<RowRecord>,
    has_unnamed: bool,
    since: Option<Moment>,
}

impl RowRecord {
    pub fn of(rules: &TableRules, change: &RowChange, changed: &BTreeSet<usize>) -> Self {
        let columns = &rules.table.columns;
        let values_of = |index: usize| {
            let mut values = BTreeSet::new();
            for row in change.images() {
                values.extend(
                    row.cell(index)
                        .spellings(columns[index].spelling)?
                        .into_iter()
                        .map(String::from),
                );
            }
            let are_short = values.iter().all(|value| value.len() <= MAX_ID_BYTES);
            are_short.then(|| (columns[index].name.clone(), values))
        };
        Self {
            table: rules.shown.clone(),
            action: change.action,
            changed: changed.iter().map(|&index| columns[index].name.clone()).collect(),
            values: (0..columns.len()).filter_map(values_of).collect(),
        }
    }
}

impl RowRecords {
    pub fn add(&mut self, row: RowRecord) {
        self.since.get_or_insert_with(Moment::now);
        if self.rows.len() == MAX_RECORDS {
            self.add_unnamed();
        } else if !self.has_unnamed && self.rows.last() != Some(&row) {
            self.rows.push(row);
        }
    }

    pub fn add_unnamed(&mut self) {
        self.since.get_or_insert_with(Moment::now);
        self.has_unnamed = true;
        self.rows.clear();
    }

    pub fn append(&mut self, later: Self) {
        self.since = self.since.or(later.since);
        if later.has_unnamed {
            self.add_unnamed();
        }
        for row in later.rows {
            self.add(row);
        }
    }

    pub fn send(self, database: &str, sink: &dyn RowSink) {
        if let Some(since) = self.since {
            sink.record(database, (!self.has_unnamed).then_some(self.rows), since);
        }
    }
}
