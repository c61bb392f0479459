//! Finds suspects that together account for every change of a route.
//!
//! It is a greedy cover. Each round supposes that any event changes the reply at one low rate, and
//! takes the suspect whose own rate would make the unexplained changes likeliest. So a change with
//! few events before it counts for much, and one after a long time for little.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::case::{Case, Suspect};
use super::evidence::Repeat;

/// Gains are natural logarithms of likelihood. Some link always fits by chance, so one has to gain this much more.
const PRICE_OF_LINK: f64 = 3.0;

/// The gain of a write that comes with rows counts this much, so that a rule on the table wins.
const WITH_ROWS: f64 = 0.5;

/// Suspects whose gain is this close to the best cannot be told from it, and are causes too.
const RIVAL_MARGIN: f64 = 2.3;
const MAX_RIVALS: usize = 8;
/// One with more is all but cleared, and its rule would cost many hits.
const MAX_ALIBIS_OF_RIVAL: f64 = 200.0;

/// See `rare_mentions`.
const RARE: u32 = 20;
const SUSPICIOUS: f64 = 0.25;
const MAX_RARE_MENTIONS: usize = 16;

/// A cause with this many changes for each alibi is not doubted.
const SURE: f64 = 4.0;

/// Each round takes as many of the unexplained changes as the allowance has room for.
const MAX_ROUNDS: usize = 8;

pub struct Cause {
    pub suspect: Suspect,
    /// The changes that it accounts for.
    pub changes: u32,
    /// Another suspect fits those changes a little better.
    pub is_rival: bool,
}

pub struct Causes {
    /// The likeliest first.
    pub all: Vec<Cause>,
    /// False if the allowance has run out with changes left.
    pub are_complete: bool,
}

type Change<'a> = (&'a Repeat, Range<usize>);

struct Candidate {
    suspect: Suspect,
    alibis: f64,
    /// The index of each unexplained change that it came before, and how many times it did.
    before: Vec<(u32, u32)>,
}

/// Indices of candidates.
struct Choice {
    best: usize,
    rivals: Vec<usize>,
    /// The changes that were open until then.
    changes: u32,
}

impl Causes {
    pub fn of(case: &Case) -> Self {
        let mut causes = Self { all: Vec::new(), are_complete: false };
        let mut left = case.changes.clone();
        for _ in 0..MAX_ROUNDS {
            let later = left.split_off(case.fitting(&left));
            causes.all.extend(cover(case, &left));
            left = later
                .into_iter()
                .filter(|change| causes.event_behind(change, case).is_none())
                .collect();
            if left.is_empty() {
                causes.are_complete = true;
                break;
            }
        }
        causes
    }

    /// The event that most likely caused a change.
    pub fn event_behind(&self, (repeat, between): &Change, case: &Case) -> Option<usize> {
        self.all.iter().find_map(|Cause { suspect, .. }| {
            let fits = |&event: &usize| {
                case.meet(repeat, event).is_some_and(|(_, common)| suspect.condition.holds(common))
            };
            case.kinds
                .events_of(suspect.kind, between)
                .iter()
                .rev()
                .map(|&event| event as usize)
                .find(fits)
        })
    }
}

fn cover(case: &Case, changes: &[Change]) -> Vec<Cause> {
    let candidates = candidates(case, changes);
    let mut chosen = choose(&candidates, vec![true; changes.len()], changes, case);

    // An early choice may have fitted only because the true causes were not known yet. So each
    // doubtful one is chosen anew, for the changes that no other accounts for.
    let mut doubtful: Vec<_> = chosen
        .iter()
        .filter(|choice| choice.is_doubtful(&candidates))
        .map(|choice| choice.best)
        .collect();
    doubtful.sort_by(|&one, &other| {
        candidates[one].share_changed().total_cmp(&candidates[other].share_changed())
    });
    for doubted in doubtful {
        chosen.retain(|choice| choice.best != doubted);
        let mut is_open = vec![true; changes.len()];
        for choice in &chosen {
            candidates[choice.best].close(&mut is_open);
        }
        chosen.extend(choose(&candidates, is_open, changes, case));
    }

    let mut causes = Vec::new();
    for Choice { best, rivals, changes } in chosen {
        causes.push(Cause { suspect: candidates[best].suspect, changes, is_rival: false });
        causes.extend(rivals.into_iter().map(|index| Cause {
            suspect: candidates[index].suspect,
            changes,
            is_rival: true,
        }));
    }
    causes.extend(rare_mentions(&candidates, case));
    causes
}

/// A rare kind may only ever have come beside other causes. If replies that mention its ids have
/// often changed after it, it is taken for a cause: that costs few hits.
fn rare_mentions(candidates: &[Candidate], case: &Case) -> Vec<Cause> {
    let is_suspicious = |candidate: &&Candidate| {
        let Suspect { kind, condition } = candidate.suspect;
        let is_rare = case.kinds.counts[kind] < RARE && !case.kinds.has_rows[kind];
        let pairing = case.pairing(kind);
        is_rare
            && pairing.is_mention(condition)
            && condition.depth == pairing.deepest().depth
            && candidate.share_changed() >= SUSPICIOUS
    };
    let mut suspicious: Vec<_> = candidates.iter().filter(is_suspicious).collect();
    suspicious.sort_by(|one, other| other.share_changed().total_cmp(&one.share_changed()));
    let cause = |candidate: &Candidate| Cause {
        suspect: candidate.suspect,
        changes: candidate.before.len() as u32,
        is_rival: true,
    };
    suspicious.into_iter().take(MAX_RARE_MENTIONS).map(cause).collect()
}

/// Takes the best candidate until no change is open.
fn choose(
    candidates: &[Candidate],
    mut is_open: Vec<bool>,
    changes: &[Change],
    case: &Case,
) -> Vec<Choice> {
    let mut left: Vec<_> =
        candidates.iter().map(|candidate| candidate.within(&is_open)).enumerate().collect();
    let mut chosen = Vec::new();
    loop {
        left.retain(|(_, candidate)| !candidate.before.is_empty());
        let open = changes.iter().zip(&is_open).filter(|(_, is_open)| **is_open);
        let lengths: Vec<_> = open.map(|((_, between), _)| between.len() as f64).collect();
        let rate = background_rate(&lengths, case.all_alibis as f64);
        let anyway: Vec<_> =
            changes.iter().map(|(_, between)| -(-rate * between.len() as f64).exp_m1()).collect();

        let mut ranked: Vec<_> = left
            .iter()
            .map(|(index, candidate)| (candidate.gain(case, &anyway), *index, candidate))
            .collect();
        ranked.sort_by(|(one, ..), (other, ..)| other.total_cmp(one));
        let Some(&(best_gain, index, best)) = ranked.first() else { return chosen };
        best.close(&mut is_open);

        let mut choice =
            Choice { best: index, rivals: Vec::new(), changes: best.before.len() as u32 };
        let mut kinds = vec![best.suspect.kind];
        for &(gain, index, rival) in &ranked {
            let is_close = gain + rival.price() >= best_gain + best.price() - RIVAL_MARGIN;
            if !is_close || rival.alibis > MAX_ALIBIS_OF_RIVAL {
                continue;
            }
            let kind = rival.suspect.kind;
            let shared =
                rival.before.iter().filter(|(change, _)| !is_open[*change as usize]).count();
            let is_new = !kinds.contains(&kind) && !case.kinds.has_rows[kind];
            if is_new && shared == best.before.len() && choice.rivals.len() < MAX_RIVALS {
                kinds.push(kind);
                choice.rivals.push(index);
            }
        }
        chosen.push(choice);
        for (_, candidate) in &mut left {
            candidate.before.retain(|(change, _)| is_open[*change as usize]);
        }
    }
}

fn candidates(case: &Case, changes: &[Change]) -> Vec<Candidate> {
    let mut found = HashMap::<Suspect, Vec<(u32, u32)>>::new();
    for (change, (repeat, between)) in (0..).zip(changes) {
        let mut met = BTreeMap::<_, u32>::new();
        for event in between.clone().filter_map(|event| case.meet(repeat, event)) {
            *met.entry(event).or_default() += 1;
        }
        for ((kind, common), times) in met {
            for condition in case.pairing(kind).conditions_met(common) {
                let before = found.entry(Suspect { kind, condition }).or_default();
                match before.last_mut() {
                    Some((last, sum)) if *last == change => *sum += times,
                    _ => before.push((change, times)),
                }
            }
        }
    }
    let candidate = |(suspect, before): (Suspect, _)| {
        let alibis =
            case.alibis(suspect.kind, |common| suspect.condition.holds(common)).count.into();
        Candidate { suspect, alibis, before }
    };
    let mut candidates: Vec<_> = found.into_iter().map(candidate).collect();
    // Of equal ones, the widest wins.
    candidates.sort_unstable_by_key(|candidate| candidate.suspect);
    candidates
}

/// The likeliest rate of change for each event, given how many events came before each change, and
/// how many before none.
fn background_rate(lengths: &[f64], alibis: f64) -> f64 {
    let mut low: f64 = 1e-12;
    let mut high = 2.0;
    for _ in 0..12 {
        let rate = (low * high).sqrt();
        let slope: f64 = lengths.iter().map(|length| length / (rate * length).exp_m1()).sum();
        if slope > alibis + 1.0 {
            low = rate;
        } else {
            high = rate;
        }
    }
    low
}

impl Choice {
    fn is_doubtful(&self, candidates: &[Candidate]) -> bool {
        f64::from(self.changes) < SURE * candidates[self.best].alibis
    }
}

impl Candidate {
    fn share_changed(&self) -> f64 {
        self.before.len() as f64 / (self.before.len() as f64 + self.alibis)
    }

    fn close(&self, is_open: &mut [bool]) {
        for &(change, _) in &self.before {
            is_open[change as usize] = false;
        }
    }

    fn within(&self, is_open: &[bool]) -> Self {
        let before = self.before.iter().copied().filter(|(change, _)| is_open[*change as usize]);
        Self { before: before.collect(), ..*self }
    }

    /// `anyway` is each change's chance at the background rate.
    fn gain(&self, case: &Case, anyway: &[f64]) -> f64 {
        let gain_at = |rate: f64| {
            let of_change = |&(change, times): &(u32, u32)| {
                let anyway = anyway[change as usize];
                ((1.0 - (1.0 - anyway) * (-rate * f64::from(times)).exp()) / anyway).ln()
            };
            self.before.iter().map(of_change).sum::<f64>() - rate * (self.alibis + 1.0)
        };
        let highest = (self.before.len() as f64 / (self.alibis + 1.0)).min(4.0);
        let mut gain = [1.0, 0.3, 0.1]
            .map(|share| gain_at(highest * share))
            .into_iter()
            .fold(f64::MIN, f64::max);
        if gain > 0.0 && case.kinds.has_rows[self.suspect.kind] {
            gain *= WITH_ROWS;
        }
        gain - self.price()
    }

    fn price(&self) -> f64 {
        if self.suspect.condition.link.is_some() { PRICE_OF_LINK } else { 0.0 }
    }
}
