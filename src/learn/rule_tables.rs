//! Puts learnt rules into an `invalidates`, beside the user's own and in place of those of an earlier run.

use std::collections::BTreeMap;

use toml_edit::{Item, Table};

use super::document::{self, Commented, strings};
use super::fixed_tags::{ALL, UNLEARNT, is_fixed};
use crate::config::WriteSelector;
use crate::config::file::RowSelector;

pub struct KeyedRule {
    /// Like `PATCH title, body` or `INSERT issues`.
    pub key: String,
    pub seen: u32,
    /// What the user's rules purged for it.
    pub own: Vec<String>,
    pub learnt: Vec<Commented>,
    /// Some read has changed after it.
    pub has_changes: bool,
}

/// The tags of a list that `learn` has not put there.
pub fn own_tags(mut list: Vec<String>) -> Vec<String> {
    let is_from_earlier_run = list.iter().any(|tag| tag == UNLEARNT);
    // The user's tags come first.
    if is_from_earlier_run {
        list.truncate(list.iter().take_while(|tag| *tag != UNLEARNT).count());
    }
    list.retain(|tag| !is_fixed(tag));
    list
}

/// For a route, or for `[defaults]`. Any write without a rule then purges everything.
pub fn set_for_writes(table: &mut Table, inherited: Option<&Item>, rules: Vec<KeyedRule>) {
    let everything = [(ALL.to_owned(), String::new())];
    if rules.is_empty() && table.get("invalidates").is_none_or(Item::is_array) {
        if let Some(list) = document::list(table, "invalidates", []) {
            document::extend(list, everything);
        }
        return;
    }
    let own_list = table.get("invalidates").filter(|item| item.is_array()).cloned();
    let inherited = inherited.filter(|_| !table.contains_key("invalidates"));
    let mut keys = document::take_table(table, "invalidates");
    if let Some(list) = own_list {
        keys.insert("*", list);
    }
    match inherited.and_then(Item::as_table_like) {
        Some(of_defaults) => {
            for (key, list) in of_defaults.iter() {
                document::list(&mut keys, key, strings(Some(list)));
            }
        }
        None => drop(document::list(&mut keys, "*", strings(inherited))),
    }
    set_rules(&mut keys, rules, |key| {
        WriteSelector::parse(key).ok().map(|parsed| parsed.to_string())
    });
    if let Some(list) = document::list(&mut keys, "*", []) {
        document::extend(list, everything);
    }
    // `*` goes last.
    keys.sort_values_by(|one, _, other, _| (one == "*").cmp(&(other == "*")));
    table.insert("invalidates", keys.into());
}

/// For a database, with the rules of each table.
pub fn set_for_rows(database: &mut Table, tables: BTreeMap<String, Vec<KeyedRule>>) {
    if tables.is_empty() && !database.contains_key("invalidates") {
        return;
    }
    let changes_nothing =
        |rules: &[KeyedRule]| rules.iter().all(|rule| rule.own.is_empty() && !rule.has_changes);
    let idle: Vec<_> = tables
        .iter()
        .filter(|(_, rules)| changes_nothing(rules))
        .map(|(name, _)| name.as_str())
        .collect();
    let mut notes = Vec::new();
    if !idle.is_empty() {
        notes.push(format!("no read changed after these tables. If no reply depends on one, add it to `ignore`: {}", idle.join(", ")));
    }
    let mut keys = document::take_table(database, "invalidates");
    document::annotate(keys.decor_mut(), &notes);
    let normal =
        |key: &str| RowSelector::try_from(key.to_owned()).ok().map(|parsed| parsed.to_string());
    set_rules(&mut keys, tables.into_values().flatten().collect(), normal);
    database.insert("invalidates", keys.into());
}

/// `normal` gives a key in the spelling that the rules have.
fn set_rules(keys: &mut Table, rules: Vec<KeyedRule>, normal: impl Fn(&str) -> Option<String>) {
    let mut spellings = BTreeMap::new();
    for (key, list) in keys.iter_mut() {
        let tags = strings(Some(list));
        spellings.extend(normal(key.get()).map(|normal| (normal, key.get().to_owned())));
        // Unless it is learnt again, a rule of an earlier run has lost its evidence.
        if tags.iter().any(|tag| tag == UNLEARNT)
            && let Some(list) = list.as_array_mut()
        {
            let own = own_tags(tags);
            document::retain(list, |tag| own.iter().any(|own| own == tag));
            document::extend(list, [UNLEARNT, ALL].map(|tag| (tag.into(), String::new())));
        }
    }
    for KeyedRule { key, seen, own, learnt, .. } in rules {
        let key = spellings.get(&key).unwrap_or(&key);
        let Some(list) = document::list(keys, key, []) else { continue };
        document::retain(list, |tag| own.iter().any(|own| own == tag));
        let plain = own.into_iter().chain([UNLEARNT.into()]).map(|tag| (tag, String::new()));
        document::extend(list, plain.chain(learnt));
        if let Some(mut key) = keys.key_mut(key) {
            document::annotate(key.leaf_decor_mut(), &[format!("seen {seen} times.")]);
        }
    }
}
