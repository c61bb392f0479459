//! Changes to a configuration's TOML that keep what a person has written there.

use toml_edit::{Array, ArrayOfTables, Decor, DocumentMut, Item, RawString, Table, Value};

/// Begins the comments that `learn` writes, so that it can replace them the next time.
const MARK: &str = "# learnt: ";
const INDENT: &str = "    ";

/// A tag for a list, with its evidence.
pub type Commented = (String, String);

/// As `[[routes]]` tables, however they were written.
pub fn routes(document: &mut DocumentMut) -> ArrayOfTables {
    let routes = document.remove("routes").and_then(|routes| routes.into_array_of_tables().ok());
    routes.unwrap_or_default()
}

/// As a `[table]` of its own, however it was written.
pub fn take_table(parent: &mut Table, key: &str) -> Table {
    let comments = parent.key(key).map(|key| key.leaf_decor().prefix().cloned());
    match parent.remove(key) {
        Some(Item::Table(table)) if !table.is_dotted() => table,
        other => {
            let mut table = other.and_then(|item| item.into_table().ok()).unwrap_or_default();
            table.set_dotted(false);
            table.set_implicit(false);
            table.decor_mut().set_prefix(format!("\n{}", text(comments.flatten().as_ref())));
            table
        }
    }
}

/// A string, or the strings of a list.
pub fn strings(item: Option<&Item>) -> Vec<String> {
    let list = item.and_then(Item::as_array).into_iter().flatten().filter_map(Value::as_str);
    item.and_then(Item::as_str).into_iter().chain(list).map(Into::into).collect()
}

pub fn list<'a>(
    table: &'a mut Table,
    key: &str,
    otherwise: impl IntoIterator<Item = String>,
) -> Option<&'a mut Array> {
    table.entry(key).or_insert_with(|| Array::from_iter(otherwise).into()).as_array_mut()
}

/// Removes items and the comments that `learn` gave them. Other comments move to the next item.
pub fn retain(list: &mut Array, mut keep: impl FnMut(&str) -> bool) {
    let (mut carried, mut index) = (String::new(), 0);
    while let Some(value) = list.get_mut(index) {
        carried += &own_comments(text(value.decor().prefix()));
        if value.as_str().is_none_or(&mut keep) {
            if !carried.is_empty() {
                value.decor_mut().set_prefix(std::mem::take(&mut carried) + INDENT);
            }
            index += 1;
        } else {
            list.remove(index);
        }
    }
    carried += &own_comments(list.trailing().as_str().unwrap_or_default());
    if !carried.is_empty() {
        list.set_trailing(carried);
    }
}

/// Adds the tags that are not there yet. Once one has a comment, each item gets a line of its own.
pub fn extend(list: &mut Array, tags: impl IntoIterator<Item = Commented>) {
    for (tag, comment) in tags {
        if list.iter().all(|value| value.as_str() != Some(&tag)) {
            // A comment after the last item stays with that one.
            let mut before = own_comments(list.trailing().as_str().unwrap_or_default());
            if !comment.is_empty() {
                before = format!("{}\n{INDENT}{MARK}{comment}\n", before.trim_end());
            }
            list.set_trailing("");
            list.push_formatted(Value::from(tag).decorated(before + INDENT, ""));
        }
    }
    let has_comment = |value: &Value| {
        [value.decor().prefix(), value.decor().suffix()]
            .into_iter()
            .any(|raw| text(raw).contains('#'))
    };
    if list.iter().any(has_comment) || list.len() > 3 || text(Some(list.trailing())).contains('#') {
        for value in list.iter_mut().filter(|value| !text(value.decor().prefix()).contains('#')) {
            value.decor_mut().set_prefix(format!("\n{INDENT}"));
        }
        list.set_trailing_comma(true);
        list.set_trailing(format!("{}\n", text(Some(list.trailing())).trim_end()));
    } else {
        list.fmt();
    }
}

/// Replaces the comments that `learn` has put before a key or a table.
pub fn annotate(decor: &mut Decor, notes: &[String]) {
    let kept = text(decor.prefix()).split_inclusive('\n').filter(|line| !line.contains(MARK));
    // A claim's or a field's name comes from the journal, and must stay within its comment.
    let notes = notes.iter().map(|note| format!("{MARK}{}\n", note.replace(char::is_control, " ")));
    decor.set_prefix(kept.map(String::from).chain(notes).collect::<String>());
}

/// The part of a decoration that a person has commented, up to the end of its last line.
fn own_comments(decoration: &str) -> String {
    let own: String =
        decoration.split_inclusive('\n').filter(|line| !line.contains(MARK)).collect();
    if own.contains('#') { format!("{}\n", own.trim_end()) } else { String::new() }
}

fn text(raw: Option<&RawString>) -> &str {
    raw.and_then(RawString::as_str).unwrap_or_default()
}
