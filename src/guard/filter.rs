//! Answers whether an id may exist. Whenever it cannot be sure, it says yes.
//!
//! Additions are labels in the log of purges. Like an entry, a snapshot records where the log stood
//! before its source was read, takes in the labels added since, and is void once it has missed any.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use serde_json::value::RawValue;

use super::bloom::Bloom;
use super::id_list;
use crate::clock::Moment;
use crate::config::{self, Route, Source};
use crate::entry::Entry;
use crate::pattern::PathKind;
use crate::purge::{Label, PurgeMeta};
use crate::redis::Fleet;

pub struct IdFilter {
    pub settings: Arc<config::Filter>,
    pub(super) current: ArcSwapOption<Snapshot>,
    /// The ids added so far, if the source is a file. A file may lack an id for longer than the
    /// purge table remembers its addition.
    added: Option<Arc<Bloom>>,
}

pub(super) struct Snapshot {
    bloom: Bloom,
    purge_meta: PurgeMeta,
    pub entry_id: u64,
    pub expires: Moment,
}

impl IdFilter {
    /// `earlier` is the one from before a reload.
    pub fn new(settings: Arc<config::Filter>, earlier: Option<&Self>) -> Self {
        let earlier =
            earlier.filter(|earlier| earlier.settings.fingerprint == settings.fingerprint);
        let mut added = earlier.and_then(|earlier| earlier.added.clone());
        if added.is_none() && matches!(settings.source, Source::File(_)) {
            added =
                Some(Bloom::new(std::iter::repeat_n(0, settings.bytes), settings.hashes).into());
        }
        let current = earlier.and_then(|earlier| earlier.current.load_full());
        Self { settings, current: current.into(), added }
    }

    pub fn admits(&self, id: Label, fleet: &Fleet) -> bool {
        let current = self.current.load();
        let Some(snapshot) = current.as_deref() else { return true };
        if snapshot.bloom.may_contain(id) || !self.is_complete(snapshot, fleet) {
            return true;
        }
        // Look again: `is_complete` has caught up with the log, which may have added the id.
        snapshot.bloom.may_contain(id)
    }

    /// True if it can currently deny ids.
    pub fn is_active(&self, fleet: &Fleet) -> bool {
        self.current.load().as_deref().is_some_and(|snapshot| self.is_complete(snapshot, fleet))
    }

    /// Takes in the ids added since the last call. False if the snapshot may have missed one.
    fn is_complete(&self, snapshot: &Snapshot, fleet: &Fleet) -> bool {
        fleet.holds_read_lease(Moment::now())
            && fleet.purges.follow(&snapshot.purge_meta, self.settings.purge_rules, |label| {
                self.take_in(snapshot, label)
            })
    }

    fn take_in(&self, snapshot: &Snapshot, label: Label) {
        if label.may_be_id_in(&self.settings.name) {
            snapshot.bloom.insert(label);
            if let Some(added) = &self.added {
                added.insert(label);
            }
        }
    }

    /// Swaps in the bits that an entry holds, unless they are void. Returns whether it did.
    pub(super) fn install(&self, entry: &Entry, fleet: &Fleet) -> bool {
        let snapshot = Snapshot {
            bloom: Bloom::new(entry.content.bytes.iter().copied(), self.settings.hashes),
            purge_meta: entry.purge_meta.clone(),
            entry_id: entry.id,
            expires: entry.expires(),
        };
        // A file may have been written long before it was read, so add every id known since.
        if let Some(added) = &self.added {
            fleet.purges.show_all(|label| self.take_in(&snapshot, label));
            snapshot.bloom.insert_all(added);
        }
        let usable =
            entry.content.bytes.len() == self.settings.bytes && self.is_complete(&snapshot, fleet);
        if usable {
            self.current.store(Some(snapshot.into()));
        }
        usable
    }

    pub(super) fn label(settings: &config::Filter, id: &str) -> Result<Label, String> {
        match settings.kind.canonical(id) {
            Some(canonical) if !canonical.is_empty() => Ok(Label::id(&settings.name, &canonical)),
            _ if id.is_empty() => Err("an id cannot be empty".into()),
            _ => Err(format!(
                "`params` says that an id is {}, and this is not",
                settings.kind.described()
            )),
        }
    }

    pub fn id_in_json(&self, item: &RawValue) -> Result<Label, String> {
        Self::label(&self.settings, &id_list::from_json(item)?)
    }

    /// The ids that a path names, whether or not it is one that the filter guards.
    pub fn ids_in_path<'a>(&'a self, path: &'a str) -> impl Iterator<Item = Label> {
        self.routes_with(path, PathKind::Item)
            .filter(move |route| !self.is_action(route, path))
            .filter_map(move |route| Label::id_in(route, path))
    }

    /// Whether a write to this path would create an id.
    pub fn is_collection(&self, path: &str) -> bool {
        self.routes_with(path, PathKind::Collection).next().is_some()
    }

    /// Whether the path is like `/albums/import`, with a word where an id would be.
    pub fn has_action(&self, path: &str) -> bool {
        self.routes_with(path, PathKind::Item).any(|route| self.is_action(route, path))
    }

    fn is_action(&self, route: &Route, path: &str) -> bool {
        let Some(exists) = &route.exists else { return false };
        let Some(name) = exists.key.only_name() else { return false };
        let Some(word) = route.parameter(path, name) else { return false };
        self.settings.kind.canonical(&word).is_none()
    }

    fn routes_with(&self, path: &str, place: PathKind) -> impl Iterator<Item = &Route> {
        self.settings.routes.iter().map(Arc::as_ref).filter(move |route| {
            let Some(exists) = &route.exists else { return false };
            route.pattern.kind_of(path, &exists.key) == place
        })
    }
}
