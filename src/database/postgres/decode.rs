//! Reads what `test_decoding` writes, such as:
//!
//! ```text
//! table public.albums: UPDATE: old-key: id[integer]:1 new-tuple: id[integer]:2 title[text]:'It''s'
//! ```

use std::borrow::Cow;

use crate::database::catalog::{Table, TableName};
use crate::database::row::{Action, Cell, Row, RowChange};

#[derive(Debug, PartialEq)]
pub enum Line<'a> {
    Begin,
    Commit {
        id: u32,
    },
    /// From `pg_logical_emit_message`.
    Message,
    Row {
        table: TableName,
        action: Action,
        cells: &'a [u8],
    },
    /// TRUNCATE, and whatever is not known.
    Other,
}

/// A cell as the log writes it.
enum Written<'a> {
    Cell(Cell<'a>),
    /// A large value that the update has left alone.
    Unchanged,
}

struct Cursor<'a>(&'a [u8]);

pub fn line(text: &[u8]) -> Line<'_> {
    let mut cursor = Cursor(text);
    if cursor.skip("table ") {
        cursor.row_line().unwrap_or(Line::Other)
    } else if cursor.skip("BEGIN") {
        Line::Begin
    } else if cursor.skip("COMMIT ") {
        let id = str::from_utf8(cursor.0).ok().and_then(|id| id.parse().ok());
        id.map_or(Line::Other, |id| Line::Commit { id })
    } else if cursor.skip("message: ") {
        Line::Message
    } else {
        Line::Other
    }
}

/// `None` if the cells cannot be read, or do not fit the table.
pub fn change<'a>(action: Action, cells: &'a [u8], table: &Table) -> Option<RowChange<'a>> {
    let mut cursor = Cursor(cells);
    let mut change = RowChange::unknown(action);
    if cursor.skip(" (no-tuple-data)") {
        return Some(change);
    }
    let has_old = action == Action::Delete || cursor.skip(" old-key:");
    if has_old {
        // Nulls are left out of an old row.
        let absent = if table.logs_old_row { Cell::Null } else { Cell::Unknown };
        change.old = cursor.row(table, absent, &Row::default())?;
    }
    if action != Action::Delete {
        change.new = cursor.row(table, Cell::Unknown, &change.old)?;
    }
    if action == Action::Update && !has_old {
        // The old key is left out when it has not changed.
        let cells = table.columns.iter().zip(&change.new.0);
        change.old.0.extend(
            cells.map(|(column, new)| if column.is_key { new.clone() } else { Cell::Unknown }),
        );
    }
    Some(change)
}

impl<'a> Cursor<'a> {
    fn row_line(mut self) -> Option<Line<'a>> {
        let schema = self.identifier()?;
        self.skip(".").then_some(())?;
        let name = self.identifier()?;
        let actions = [
            (": INSERT:", Action::Insert),
            (": UPDATE:", Action::Update),
            (": DELETE:", Action::Delete),
        ];
        let (_, action) = actions.into_iter().find(|(word, _)| self.skip(word))?;
        let table =
            TableName::new(String::from_utf8_lossy(&schema), String::from_utf8_lossy(&name));
        Some(Line::Row { table, action, cells: self.0 })
    }

    /// Reads up to the end, or past `new-tuple:`.
    fn row(&mut self, table: &Table, absent: Cell<'a>, old: &Row<'a>) -> Option<Row<'a>> {
        let mut cells = vec![absent; table.columns.len()];
        // Cells come in the order of the columns.
        let mut columns = table.columns.iter().zip(&mut cells).enumerate();
        while !self.0.is_empty() && !self.skip(" new-tuple:") {
            self.skip(" ").then_some(())?;
            let name = self.identifier()?;
            let (index, (_, cell)) =
                columns.find(|(_, (column, _))| column.name.as_bytes() == &*name)?;
            self.skip_type()?;
            *cell = match self.value()? {
                Written::Cell(cell) => cell,
                Written::Unchanged => old.cell(index).clone(),
            };
        }
        Some(Row(cells))
    }

    /// Such as `[integer[]]:` or `[public."a]:b"]:`.
    fn skip_type(&mut self) -> Option<()> {
        while !self.skip("]:") {
            match self.0.split_first()? {
                (b'"', _) => drop(self.quoted(b'"')?),
                (_, rest) => self.0 = rest,
            }
        }
        Some(())
    }

    fn value(&mut self) -> Option<Written<'a>> {
        if self.0.starts_with(b"'") {
            return Some(Written::Cell(Cell::Value(self.quoted(b'\'')?)));
        }
        Some(match self.until(|byte| byte == b' ') {
            b"null" => Written::Cell(Cell::Null),
            b"unchanged-toast-datum" => Written::Unchanged,
            bare => Written::Cell(Cell::Value(bare.into())),
        })
    }

    fn identifier(&mut self) -> Option<Cow<'a, [u8]>> {
        if self.0.starts_with(b"\"") {
            return self.quoted(b'"');
        }
        Some(self.until(|byte| !byte.is_ascii_alphanumeric() && byte != b'_').into())
    }

    /// Within it, the quote itself is doubled.
    fn quoted(&mut self, quote: u8) -> Option<Cow<'a, [u8]>> {
        let mut text = Cow::Borrowed(&[][..]);
        loop {
            let rest = self.0.get(1..)?;
            let (piece, after) = rest.split_at(memchr::memchr(quote, rest)?);
            if text.is_empty() {
                text = piece.into();
            } else {
                text.to_mut().extend_from_slice(piece);
            }
            self.0 = &after[1..];
            if self.0.first() != Some(&quote) {
                return Some(text);
            }
            text.to_mut().push(quote);
        }
    }

    fn until(&mut self, ends: impl Fn(u8) -> bool) -> &'a [u8] {
        let (taken, rest) =
            self.0.split_at(self.0.iter().position(|&byte| ends(byte)).unwrap_or(self.0.len()));
        self.0 = rest;
        taken
    }

    fn skip(&mut self, word: &str) -> bool {
        let rest = self.0.strip_prefix(word.as_bytes());
        self.0 = rest.unwrap_or(self.0);
        rest.is_some()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::database::catalog::Column;

    fn table(names: &[&str], logs_old_row: bool) -> Table {
        let column = |(index, name): (usize, &&str)| Column {
            name: (*name).into(),
            is_key: index == 0,
            ..Column::default()
        };
        Table {
            columns: names.iter().enumerate().map(column).collect(),
            logs_old_row,
            ..Table::default()
        }
    }

    fn shown(row: &Row) -> String {
        let cell = |cell: &Cell| match cell {
            Cell::Unknown => "?".into(),
            Cell::Null => "null".into(),
            Cell::Value(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        };
        row.0.iter().map(cell).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn what_did_not_arrive_is_unknown() {
        for (logs_old_row, text, expected) in [
            (false, "UPDATE: id[integer]:1 a[text]:'x'", "1|? 1|x"),
            (
                false,
                "UPDATE: old-key: id[integer]:1 new-tuple: id[integer]:2 a[text]:null",
                "1|? 2|null",
            ),
            (false, "UPDATE: id[integer]:1 a[text]:unchanged-toast-datum", "1|? 1|?"),
            (false, "DELETE: id[integer]:1", "1|? "),
            (false, "DELETE: (no-tuple-data)", " "),
            (true, "DELETE: id[integer]:1", "1|null "),
            (
                true,
                "UPDATE: old-key: a[text]:'x' new-tuple: id[integer]:1 a[text]:unchanged-toast-datum",
                "null|x 1|x",
            ),
            (true, "INSERT: id[integer]:1 a[integer[]]:'{1,2}'", " 1|{1,2}"),
        ] {
            let text = format!("table public.t: {text}");
            let Line::Row { action, cells, .. } = line(text.as_bytes()) else { panic!("{text}") };
            let change = change(action, cells, &table(&["id", "a"], logs_old_row)).unwrap();
            assert_eq!(
                format!("{} {}", shown(&change.old), shown(&change.new)),
                expected,
                "{text}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_name_or_value_passes_for_another_part(
            [name, column, kind, value] in [r#"(['" .:\[\]é]|null| new-tuple:|: DELETE:){1,6}"#; 4],
        ) {
            let quote = |text: &str, quote: &str| format!("{quote}{}{quote}", text.replace(quote, &quote.repeat(2)));
            let [quoted_name, quoted_column, kind] = [&name, &column, &kind].map(|text| quote(text, "\""));
            let text = format!("table s.{quoted_name}: INSERT: {quoted_column}[s.{kind}]:{} z[bigint]:7", quote(&value, "'"));
            let Line::Row { table: found, action, cells } = line(text.as_bytes()) else { panic!("{text}") };
            prop_assert_eq!((found, action), (TableName::new("s", name), Action::Insert));
            let change = change(action, cells, &table(&[&column, "z"], false)).unwrap();
            prop_assert_eq!(shown(&change.new), format!("{value}|7"));
            for end in 0..cells.len() {
                super::change(action, &cells[..end], &table(&[&column, "z"], false));
            }
        }
    }
}
