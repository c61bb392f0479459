//! From the binlog's rows to changes.

use mysql_async::Value;
use mysql_async::binlog::events::{RowsEventData, TableMapEvent};
use mysql_async::binlog::row::BinlogRow;
use mysql_async::binlog::value::BinlogValue;
use mysql_async::consts::ColumnType;

use super::SYSTEM_SCHEMAS;
use crate::database::catalog::{Column, Table, TableName};
use crate::database::collector::Collector;
use crate::database::row::{Action, Cell, Row, RowChange};

pub fn add(event: &RowsEventData, map: &TableMapEvent, collector: &mut Collector) {
    let name = TableName::new(map.database_name(), map.table_name());
    if SYSTEM_SCHEMAS.contains(&name.schema.as_str()) {
        return;
    }
    let rules = collector.table(&name);
    // The columns that each image has.
    let old_columns = event.columns_before_image().map(|bits| Vec::from_iter(bits.iter_ones()));
    let new_columns = event.columns_after_image().map(|bits| Vec::from_iter(bits.iter_ones()));
    let action = match (&old_columns, &new_columns) {
        (None, _) => Action::Insert,
        (_, None) => Action::Delete,
        _ => Action::Update,
    };
    // Columns go by their places, so the catalog has to have just as many.
    let fits = event.num_columns() == rules.table.columns.len() as u64;
    let mut images = event.rows(map);
    while fits && collector.needs_values(&rules) {
        match images.next() {
            None => return,
            Some(Ok((old, new))) => {
                let old = row(old, old_columns.as_deref(), &rules.table);
                let new = row(new, new_columns.as_deref(), &rules.table);
                collector.add_row(&rules, &RowChange { action, old, new });
            }
            Some(Err(_)) => break,
        }
    }
    collector.add_row(&rules, &RowChange::unknown(action));
}

fn row(image: Option<BinlogRow>, places: Option<&[usize]>, table: &Table) -> Row<'static> {
    let (Some(image), Some(places)) = (image, places) else { return Row::default() };
    let mut cells = vec![Cell::Unknown; table.columns.len()];
    for (index, (&place, logged)) in places.iter().zip(image.columns_ref()).enumerate() {
        if let Some(value) = image.as_ref(index)
            && let Some(column) = table.columns.get(place)
            && let Some(value) = cell(value, logged.column_type(), column)
        {
            cells[place] = value;
        }
    }
    Row(cells)
}

fn cell(value: &BinlogValue, kind: ColumnType, column: &Column) -> Option<Cell<'static>> {
    let text = match Value::try_from(value.clone()).ok()? {
        Value::NULL => return Some(Cell::Null),
        Value::Bytes(bytes) => return Some(Cell::Value(bytes.into())),
        Value::Int(number) if kind == ColumnType::MYSQL_TYPE_ENUM => {
            column.labels.get(usize::try_from(number).ok()?.checked_sub(1)?)?.clone()
        }
        Value::Int(number) => match column.unsigned_bits {
            Some(bits) => (number.cast_unsigned() & (u64::MAX >> (64 - bits))).to_string(),
            // mysql_common does not extend the sign of three bytes.
            None if kind == ColumnType::MYSQL_TYPE_INT24 => (number << 40 >> 40).to_string(),
            None => number.to_string(),
        },
        other => other.as_sql(true).trim_matches('\'').to_owned(),
    };
    Some(Cell::Value(text.into_bytes().into()))
}
