//! The promises. They are checked after every step, for every read that could arrive at that moment.

use std::collections::BTreeMap;

use super::clients::{CacheKey, ClientEvent, Entry, KEYS, PROBE};
use super::world::{Event, MS, SECOND, Time, World};
use crate::purge::{Summary, Validity};

const RECOVERY_LIMIT: Time = 3 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Violation {
    /// An instance would answer with what a confirmed write has replaced, and not say `degraded`.
    OldRead,
    /// It still would when all is well again.
    LostPurge,
    /// An instance does not confirm within 3 s of the last fault.
    NoRecovery,
}

#[derive(Default)]
pub struct Checker {
    /// The version of each key.
    pub origin: [u64; KEYS],
    /// Every entry that was ever stored.
    pub l2: BTreeMap<CacheKey, Vec<Entry>>,
    /// Every summary that was ever stored.
    pub summaries: Vec<Summary>,
    confirmed: [u64; KEYS],
    /// When the last fault ended, and who has yet to confirm a write since.
    recovering: Option<(Time, Vec<usize>)>,
    pub findings: Findings,
    has_recovered: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Findings {
    pub violation: Option<Violation>,
    pub confirmed_writes: u64,
    /// Times that an instance with a lease held an old entry, and rightly refused it.
    pub refused_entries: u64,
    /// Times that a summary brought entries back above the floor.
    pub filled_gaps: u64,
    /// Whether an instance's table has been full.
    pub has_filled_a_table: bool,
    pub recovery: Time,
}

impl Checker {
    pub fn has_ended(&self) -> bool {
        self.has_recovered || self.findings.violation.is_some()
    }
}

impl World<'_> {
    pub fn confirm(&mut self, index: usize, key: usize, version: u64) {
        self.note(format_args!("node {index} confirms v{version} of key {key}"));
        let checker = &mut self.checker;
        checker.confirmed[key] = checker.confirmed[key].max(version);
        checker.findings.confirmed_writes += 1;
        if let (PROBE, Some((since, waiting))) = (key, &mut checker.recovering) {
            waiting.retain(|other| *other != index);
            checker.findings.recovery = self.now - *since;
        }
        // A paused instance counts, since it could wake at this very moment.
        for other in self.living() {
            self.check(other);
        }
    }

    pub fn check(&mut self, index: usize) {
        let table = &self.instances[index].table;
        self.checker.findings.has_filled_a_table |= table.count() == table.capacity;
        if self.scenario.promises_fresh_reads() {
            self.look_for_old_entries(index, Violation::OldRead);
        }
    }

    fn look_for_old_entries(&mut self, index: usize, violation: Violation) {
        if !self.instances[index].holds_lease(self.now) {
            return;
        }
        for key in 0..PROBE {
            let (instance, confirmed) = (&self.instances[index], self.checker.confirmed[key]);
            let (cache_key, is_old) =
                (instance.cache_key(key), |entry: &&Entry| entry.version < confirmed);
            let in_l1 = instance.cache.l1.get(&cache_key).filter(is_old).cloned();
            let in_l2 = self.checker.l2.get(&cache_key).and_then(|all| all.iter().rfind(is_old));
            let old = [("L1", in_l1), ("L2", in_l2.map(|entry| instance.adopt(entry)))];
            for (tier, entry) in old.into_iter().filter_map(|(tier, entry)| Some((tier, entry?))) {
                if self.instances[index].validity(&entry.purge_meta) != Validity::Valid {
                    self.checker.findings.refused_entries += 1;
                    continue;
                }
                self.note(format_args!(
                    "node {index} would serve v{} of key {key} from {tier}, after v{confirmed}",
                    entry.version
                ));
                self.checker.findings.violation.get_or_insert(violation);
            }
        }
    }

    /// Each instance is given one write, which it must confirm in time.
    pub fn begin_recovery(&mut self) {
        self.note(format_args!("the last fault has ended"));
        self.checker.recovering = Some((self.now, self.living()));
        for index in self.living() {
            self.after(MS, Event::Client(index, ClientEvent::Write(PROBE)));
        }
    }

    pub fn check_recovery(&mut self) {
        let Some((since, waiting)) = &self.checker.recovering else { return };
        let is_busy = |index: &usize| {
            let instance = &self.instances[*index];
            !instance.cache.writes.is_empty() || !instance.holds_lease(self.now)
        };
        if waiting.is_empty() && !self.living().iter().any(is_busy) {
            self.checker.has_recovered = true;
            for index in self.living() {
                self.look_for_old_entries(index, Violation::LostPurge);
            }
        } else if self.now >= since + RECOVERY_LIMIT {
            self.checker.findings.violation = Some(Violation::NoRecovery);
        }
    }
}
