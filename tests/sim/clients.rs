//! Reads and writes, and the cache that they go through. An entry's body is its key's version.

use std::collections::BTreeMap;

use super::instance::Instance;
use super::world::{Event, MS, SECOND, Time, World};
use crate::config::PurgeRules;
use crate::protocol::SafetyRule;
use crate::purge::{Change, Hosts, Label, PurgeMeta, Sequence, Validity};

pub const KEYS: usize = 4;

/// Purged by a tag whose name depends on the configuration. The others are purged by their paths.
const TAGGED: usize = 0;

/// Written only to see whether the fleet confirms again, so that it hides no lost purge.
pub const PROBE: usize = KEYS - 1;

const CONFIRM_TIMEOUT: Time = 2 * SECOND;

/// As in the product, a route's tags are part of its keys.
pub type CacheKey = (usize, u32);

#[derive(Clone)]
pub struct Entry {
    pub version: u64,
    pub purge_meta: PurgeMeta,
}

#[derive(Default)]
pub struct Cache {
    pub l1: BTreeMap<CacheKey, Entry>,
    pub writes: Vec<Write>,
}

impl Cache {
    pub fn oldest_check(&self) -> Sequence {
        self.l1.values().map(|entry| entry.purge_meta.checked()).min().unwrap_or_default()
    }
}

/// One that is not confirmed yet.
pub struct Write {
    pub key: usize,
    pub version: u64,
    ticket: u64,
    changes: Vec<Change>,
    /// Until the client has been answered.
    waits_until: Option<Time>,
}

pub enum ClientEvent {
    /// Of some keys, and again a little later.
    Reads,
    Fetched(CacheKey, Entry),
    Write(usize),
    /// The origin has answered a write.
    Written {
        key: usize,
        version: u64,
    },
}

impl Instance {
    pub fn cache_key(&self, key: usize) -> CacheKey {
        (key, if key == TAGGED { self.routes.purge_rules.0 } else { 0 })
    }

    pub fn validity(&self, purge_meta: &PurgeMeta) -> Validity {
        self.table.validity(purge_meta, self.table.now(), self.routes.purge_rules)
    }

    /// An entry from L2, in this instance's terms.
    pub fn adopt(&self, entry: &Entry) -> Entry {
        let PurgeMeta { labels, checkpoint, .. } = &entry.purge_meta;
        Entry {
            version: entry.version,
            purge_meta: self.table.adopt(labels.clone(), checkpoint.position),
        }
    }
}

fn label(key: usize, rules: PurgeRules) -> Label {
    match key {
        TAGGED => Label::tag(&format!("list-{}", rules.0)),
        _ => Label::path(Hosts::Every, &format!("/{key}")),
    }
}

impl World<'_> {
    pub fn on_client(&mut self, index: usize, event: ClientEvent) {
        match event {
            ClientEvent::Reads => {
                let pause = self.rng.u64(20 * MS..400 * MS);
                self.after(pause, Event::Client(index, ClientEvent::Reads));
                if self.rng.bool() {
                    self.sweep(index);
                }
                for key in 0..PROBE {
                    if self.rng.u8(..3) > 0 {
                        self.read(index, key);
                    }
                }
            }
            ClientEvent::Fetched(key, entry) => {
                self.note(format_args!("node {index} stores v{} of {key:?}", entry.version));
                self.checker.l2.entry(key).or_default().push(entry.clone());
                self.instances[index].cache.l1.insert(key, entry);
                self.check(index);
            }
            ClientEvent::Write(key) => {
                self.checker.origin[key] += 1;
                let (version, time) = (self.checker.origin[key], self.rng.u64(..5 * MS));
                self.after(time, Event::Client(index, ClientEvent::Written { key, version }));
            }
            ClientEvent::Written { key, version } => {
                self.note(format_args!("node {index} has written v{version} of key {key}"));
                let instance = &mut self.instances[index];
                let rules = instance.routes.purge_rules;
                let mut changes = vec![Change::Purge(label(key, rules))];
                // Labels that no entry has. They fill the table and the log.
                for _ in 0..self.rng.u8(..3) {
                    let other = self.rng.u8(..12).to_string();
                    changes.push(Change::Purge(Label::tag(&other)));
                }
                if SafetyRule::RecordRules.is_on() {
                    changes.push(Change::Purge(Label::record_rules(rules)));
                }
                let (ticket, waits_until) =
                    (instance.follower.purge(&changes), Some(self.now + CONFIRM_TIMEOUT));
                instance.cache.writes.push(Write { key, version, ticket, changes, waits_until });
                self.advance(index);
            }
        }
    }

    /// Removes nothing, so that the checker still sees what a sweep may have wrongly advanced.
    fn sweep(&self, index: usize) {
        let Instance { table, cache, routes, .. } = &self.instances[index];
        for entry in cache.l1.values() {
            table.validity_of_idle(&entry.purge_meta, routes.purge_rules);
        }
    }

    /// Only fills the cache. The checker looks at what any read would get.
    fn read(&mut self, index: usize, key: usize) {
        let instance = &mut self.instances[index];
        let (cache_key, rules) = (instance.cache_key(key), instance.routes.purge_rules);
        let is_valid = |instance: &Instance, entry: &Entry| {
            instance.validity(&entry.purge_meta) == Validity::Valid
        };
        if instance.cache.l1.get(&cache_key).is_some_and(|entry| is_valid(instance, entry)) {
            return;
        }
        // L2 may give any entry that was ever stored: snapshots and replicas bring old ones back.
        let stored = self.checker.l2.get(&cache_key).and_then(|all| self.rng.choice(all));
        if let Some(entry) = stored.map(|entry| instance.adopt(entry))
            && is_valid(instance, &entry)
        {
            // The note of how far it has been checked.
            let now = instance.table.checkpoint();
            if now.position.has_reached(entry.purge_meta.checkpoint.position) {
                let purge_meta = PurgeMeta::new(entry.purge_meta.labels.clone(), now);
                let noted = Entry { version: entry.version, purge_meta };
                self.checker.l2.entry(cache_key).or_default().push(noted);
            }
            instance.cache.l1.insert(cache_key, entry);
            return self.check(index);
        }
        let labels = [label(key, rules), Label::entry_rules(rules)];
        let purge_meta = PurgeMeta::new(labels.into(), instance.table.checkpoint());
        let entry = Entry { version: self.checker.origin[key], purge_meta };
        let slowest = if self.rng.u8(..8) == 0 { SECOND } else { 20 * MS };
        let time = self.rng.u64(..slowest);
        self.after(time, Event::Client(index, ClientEvent::Fetched(cache_key, entry)));
    }

    /// A purge that is confirmed after its client has been answered is held to the promise too.
    pub fn answer_writes(&mut self, index: usize) {
        let (now, instance) = (self.now, &mut self.instances[index]);
        let is_degraded = instance.follower.health(instance.clock(now)).is_degraded();
        let Instance { follower, cache, .. } = instance;
        for write in &mut cache.writes {
            if write.waits_until.take_if(|until| is_degraded || *until <= now).is_some() {
                follower.finish_purge(write.ticket, &write.changes);
            }
        }
        let confirmed: Vec<_> =
            cache.writes.extract_if(.., |write| follower.is_confirmed(write.ticket)).collect();
        for write in confirmed {
            self.confirm(index, write.key, write.version);
        }
    }
}
