//! From one route's evidence to the writes that must purge it. There are two principles:
//!
//! 1. No change is left without a cause.
//! 2. A suspect stays a cause until enough unchanged reads have cleared it.

use std::collections::{BTreeMap, BTreeSet};

use super::evidence::{Alibi, EqualPairs, RouteEvidence, Suspect};
use super::recorded::MAX_PARAMETERS;
use crate::pattern::{Pattern, Segment};

/// A route with fewer repeated reads gets no rules, so any write purges it.
pub const LEAST_READS: u64 = 20;
/// A kind of write that was seen fewer times gets no rules, so it purges everything.
pub const LEAST_WRITES: u32 = 5;

/// A suspect is cleared by this many unchanged reads, after this many different writes.
const CLEARING_READS: u32 = 8;
const CLEARING_WRITES: u32 = 3;

/// A suspect that fits a change at least this well, compared with the best, is a cause too.
const RIVAL: f64 = 0.5;

/// A write of some kind purges the route's entries that share these parameters with it.
pub struct LearntRule {
    pub shared: EqualPairs,
    /// Changes that it accounts for. With none, it stands only because it is not cleared.
    pub changed: u32,
    pub unchanged: u32,
}

/// The suspects that account for a route's changes.
pub struct Causes {
    /// With the number of changes that each accounts for.
    all: BTreeMap<Suspect, u32>,
    /// For each of the route's changes, its likeliest cause.
    pub of_change: Vec<Option<Suspect>>,
}

impl Causes {
    /// A greedy cover: takes the suspect that best fits the changes that are still unexplained, until
    /// none is left. The fit is the share of the reads after a suspect that showed such a change.
    pub fn of(evidence: &RouteEvidence) -> Self {
        let mut causes =
            Self { all: BTreeMap::new(), of_change: vec![None; evidence.changes.len()] };
        let mut unexplained = BTreeMap::<Suspect, BTreeSet<usize>>::new();
        for (index, (suspects, _)) in evidence.changes.iter().enumerate() {
            for &suspect in suspects {
                unexplained.entry(suspect).or_default().insert(index);
            }
        }
        let count = |changes: &BTreeSet<usize>| {
            changes.iter().map(|&index| evidence.changes[index].1.count).sum::<u32>()
        };
        let fit = |suspect: &Suspect, changes: &BTreeSet<usize>| {
            let changed = f64::from(count(changes));
            let unchanged = evidence.alibis.get(suspect).map_or(0, |alibi| alibi.unchanged);
            changed / (changed + f64::from(unchanged) + 1.0)
        };
        loop {
            let fits =
                unexplained.iter().map(|(suspect, changes)| (fit(suspect, changes), *suspect));
            let Some((best_fit, best)) = fits.max_by(|a, b| a.0.total_cmp(&b.0)) else {
                return causes;
            };
            let explained = unexplained.remove(&best).unwrap_or_default();
            causes.all.insert(best, count(&explained));
            unexplained.retain(|suspect, changes| {
                // A rival that came before all of the same changes cannot be told from the best suspect.
                if explained.is_subset(changes) && fit(suspect, &explained) >= best_fit * RIVAL {
                    causes.all.insert(*suspect, count(&explained));
                }
                changes.retain(|index| !explained.contains(index));
                !changes.is_empty()
            });
            for index in explained {
                causes.of_change[index] = Some(best);
            }
        }
    }
}

/// What one route's evidence says about one kind of write.
#[derive(Default)]
pub struct KindEvidence {
    causes: BTreeMap<EqualPairs, u32>,
    /// Only for the suspects that are not causes.
    alibis: BTreeMap<EqualPairs, Alibi>,
    /// All that came before a change.
    suspects: BTreeSet<EqualPairs>,
    unchanged: BTreeMap<EqualPairs, u32>,
}

impl KindEvidence {
    /// One for each kind of write.
    pub fn all(evidence: &RouteEvidence, kinds: usize) -> Vec<Self> {
        let mut cases: Vec<_> = std::iter::repeat_with(Self::default).take(kinds).collect();
        for (Suspect { kind, shared }, changed) in Causes::of(evidence).all {
            cases[kind as usize].causes.insert(shared, changed);
        }
        for (suspect, alibi) in &evidence.alibis {
            let case = &mut cases[suspect.kind as usize];
            case.unchanged.insert(suspect.shared, alibi.unchanged);
            if !case.causes.contains_key(&suspect.shared) {
                case.alibis.insert(suspect.shared, *alibi);
            }
        }
        for suspect in evidence.changes.iter().flat_map(|(suspects, _)| suspects) {
            cases[suspect.kind as usize].suspects.insert(suspect.shared);
        }
        cases
    }

    /// `related` holds the pairs of parameters that name the same thing. Others may be equal by chance.
    pub fn rules(&self, related: EqualPairs) -> Vec<LearntRule> {
        let seen = self.alibis.keys().copied().filter(|&shared| related.includes(shared));
        let possible =
            seen.chain(self.suspects.iter().copied()).chain([related, EqualPairs::default()]);
        // A write that changes nothing when it shares much with a read, changes nothing when it shares less.
        let not_cleared =
            possible.filter(|&shared| !self.are_cleared(|other| other.includes(shared)));
        let kept: BTreeSet<_> = not_cleared
            .chain(self.causes.keys().copied())
            .map(|shared| self.widest(shared, related))
            .collect();
        // A rule is redundant beside a wider one.
        let is_needed = |&&shared: &&EqualPairs| {
            kept.iter().all(|&other| other == shared || !shared.includes(other))
        };
        let sum = |counts: &BTreeMap<EqualPairs, u32>, shared| {
            counts.iter().filter(|(other, _)| other.includes(shared)).map(|(_, count)| count).sum()
        };
        let rule = |&shared| LearntRule {
            shared,
            changed: sum(&self.causes, shared),
            unchanged: sum(&self.unchanged, shared),
        };
        kept.iter().filter(is_needed).map(rule).collect()
    }

    /// A parameter narrows a rule only if writes with another value of it are cleared.
    fn widest(&self, mut shared: EqualPairs, related: EqualPairs) -> EqualPairs {
        let by_chance = shared.without(related);
        for (read, write) in by_chance.pairs().chain(shared.without(by_chance).pairs()) {
            let narrow = shared;
            let wide = shared.without(EqualPairs::pair(read, write));
            if !self.are_cleared(|other| other.includes(wide) && !other.includes(narrow)) {
                shared = wide;
            }
        }
        shared
    }

    /// True if the selected suspects together have enough alibis.
    fn are_cleared(&self, is_selected: impl Fn(EqualPairs) -> bool) -> bool {
        let alibis = || {
            self.alibis.iter().filter(|(shared, _)| is_selected(**shared)).map(|(_, alibi)| alibi)
        };
        let unchanged: u64 = alibis().map(|alibi| u64::from(alibi.unchanged)).sum();
        unchanged >= u64::from(CLEARING_READS)
            && alibis().any(|alibi| alibi.writes >= CLEARING_WRITES)
    }
}

/// The pairs of parameters that follow the same words, as in `/users/{id}` and `/admin/users/{user}`, or
/// that have the same name, if that says more than `id`.
pub fn related(read: &Pattern, write: &Pattern) -> EqualPairs {
    let mut shared = EqualPairs::default();
    for (in_read, (place, name)) in places(read).enumerate() {
        for (in_write, (other_place, other_name)) in places(write).enumerate() {
            if place == other_place || (name == other_name && name != "id") {
                shared = shared.with(EqualPairs::pair(in_read, in_write));
            }
        }
    }
    shared
}

/// For each parameter: the last word before it and how far back that is, and its name.
fn places<'a>(pattern: &'a Pattern) -> impl Iterator<Item = ((&'a str, usize), &'a str)> {
    let mut place = ("", 0);
    let parameter = move |segment: &'a Segment| match segment {
        Segment::Literal(word) => {
            place = (word.as_str(), 0);
            None
        }
        Segment::Parameter(name, _) | Segment::Rest(name) => {
            place.1 += 1;
            Some((place, name.as_str()))
        }
    };
    pattern.segments().iter().filter_map(parameter).take(MAX_PARAMETERS)
}
