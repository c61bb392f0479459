//! Changes to a configuration's TOML that keep what a person has written there.

use toml_edit::{Array, ArrayOfTables, Decor, DocumentMut, Item, RawString, Table, Value};

/// Begins the comments that `learn` writes, so that it can replace them the next time.
const MARK: &str = "# learnt: ";
const INDENT: &str = "    ";

/// A tag, and the comment to put above it. The comment may be empty.
pub type Commented = (String, String);

/// Takes the routes out of the document, as `[[routes]]` tables however they were written.
pub fn routes(document: &mut DocumentMut) -> ArrayOfTables {
    let routes = document.remove("routes").and_then(|routes| routes.into_array_of_tables().ok());
    routes.unwrap_or_default()
}

/// Takes a table out of its parent, as a `[table]` with a header however it was written.
pub fn take_table(parent: &mut Table, key: &str) -> Table {
    let comments = parent.key(key).and_then(|key| key.leaf_decor().prefix().cloned());
    match parent.remove(key) {
        Some(Item::Table(table)) if !table.is_dotted() => table,
        other => {
            let mut table = other.and_then(|item| item.into_table().ok()).unwrap_or_default();
            table.set_dotted(false);
            table.set_implicit(false);
            table.decor_mut().set_prefix(format!("\n{}", text(comments.as_ref())));
            table
        }
    }
}

/// A string, or the strings of a list.
pub fn strings(item: Option<&Item>) -> Vec<String> {
    match item.and_then(Item::as_value) {
        Some(Value::String(string)) => vec![string.value().clone()],
        Some(Value::Array(list)) => {
            list.iter().filter_map(Value::as_str).map(String::from).collect()
        }
        _ => Vec::new(),
    }
}

/// The list under `key`, which is made of `otherwise` if it is missing. `None` if it is not a list.
pub fn list<'a>(
    table: &'a mut Table,
    key: &str,
    otherwise: impl IntoIterator<Item = String>,
) -> Option<&'a mut Array> {
    table.entry(key).or_insert_with(|| Array::from_iter(otherwise).into()).as_array_mut()
}

/// Sets a key, with a comment of `learn` above it.
pub fn set(table: &mut Table, key: &str, value: Value, note: &str) {
    *table.entry(key).or_insert(Item::None) = value.into();
    if let Some(mut key) = table.key_mut(key) {
        annotate(key.leaf_decor_mut(), &[note.into()]);
    }
}

/// True if the key is there, and `set` has not put it there.
pub fn is_users(table: &Table, key: &str) -> bool {
    table.key(key).is_some_and(|key| !text(key.leaf_decor().prefix()).contains(MARK))
}

/// Removes items and the comments that `learn` gave them. Other comments move to the next item.
pub fn retain(list: &mut Array, mut keep: impl FnMut(&str) -> bool) {
    let mut carried = String::new();
    let mut index = 0;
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

/// Adds the tags that are not there yet.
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
    lay_out(list);
}

/// Puts a short list without comments on one line, and any other list on one line for each item.
fn lay_out(list: &mut Array) {
    let has_comment = |value: &Value| {
        text(value.decor().prefix()).contains('#') || text(value.decor().suffix()).contains('#')
    };
    let ends_with_comment = text(Some(list.trailing())).contains('#');
    if list.len() > 3 || list.iter().any(has_comment) || ends_with_comment {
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

/// A decoration without the comments of `learn`, ending in a newline. Empty if no comment is left.
fn own_comments(decoration: &str) -> String {
    let own: String =
        decoration.split_inclusive('\n').filter(|line| !line.contains(MARK)).collect();
    if own.contains('#') { format!("{}\n", own.trim_end()) } else { String::new() }
}

fn text(raw: Option<&RawString>) -> &str {
    raw.and_then(RawString::as_str).unwrap_or_default()
}
