//! A fleet on virtual time: the real `protocol` and purge table, the real sync script on a fake
//! Redis, and faults drawn from a seed.
//!
//! `HERDGATE_SIM_SEEDS` sets how many seeds are run, and `HERDGATE_SIM_FIRST` the first of them.
//! `HERDGATE_SIM_SEED` runs one and prints its
//! history, and `HERDGATE_SIM_WITHOUT` names a rule to switch off for it.

mod checker;
mod clients;
mod fake_redis;
mod faults;
mod instance;
mod network;
mod real_redis;
mod scenario;
mod servers;
mod world;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use self::checker::{Findings, Violation};
use self::fake_redis::FakeRedis;
use self::world::{MS, World};
use crate::protocol::SafetyRule;

const SEEDS: u64 = 2000;

/// For each rule, a seed that fails without it. A change to the protocol or the simulator moves
/// them, and the test then names new ones.
const WITNESSES: [(SafetyRule, u64, Violation); 10] = [
    (SafetyRule::LeaseFromSending, 68, Violation::OldRead),
    (SafetyRule::WaitForMembers, 2, Violation::OldRead),
    (SafetyRule::CheckAfterWaiting, 1871, Violation::OldRead),
    (SafetyRule::NewListWaits, 21, Violation::OldRead),
    (SafetyRule::Fence, 892, Violation::OldRead),
    (SafetyRule::RestartKeepsFence, 1833, Violation::OldRead),
    (SafetyRule::SentinelQuorum, 1372, Violation::OldRead),
    (SafetyRule::UnprovenEntries, 2080, Violation::OldRead),
    (SafetyRule::AppendAgain, 108, Violation::LostPurge),
    (SafetyRule::RecordRules, 2, Violation::OldRead),
];

fn setting(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

fn seeds() -> u64 {
    setting("HERDGATE_SIM_SEEDS").unwrap_or(SEEDS)
}

fn run(seed: u64, redis: &FakeRedis) -> Findings {
    let mut world = World::new(seed, redis, false);
    world.run();
    world.checker.findings
}

fn history(seed: u64) -> String {
    let redis = FakeRedis::new();
    let mut world = World::new(seed, &redis, true);
    world.run();
    format!("{}\n{:?}", world.history.unwrap().join("\n"), world.checker.findings.violation)
}

/// On every core. It stops early once a seed's findings are `enough`.
fn run_all(
    seeds: Range<u64>,
    without: Option<SafetyRule>,
    enough: impl Fn(&Findings) -> bool + Sync,
) -> Vec<(u64, Findings)> {
    let next = AtomicU64::new(seeds.start);
    let work = || {
        SafetyRule::switch_off(without);
        let (redis, mut results) = (FakeRedis::new(), Vec::new());
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < seeds.end
        {
            let findings = run(seed, &redis);
            if enough(&findings) {
                next.store(seeds.end, Ordering::Relaxed);
            }
            results.push((seed, findings));
        }
        results
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut results: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    results.sort_by_key(|(seed, _)| *seed);
    results
}

#[test]
fn no_seed_gives_an_old_read_loses_a_purge_or_fails_to_recover() {
    if let Some(seed) = setting("HERDGATE_SIM_SEED") {
        SafetyRule::switch_off(std::env::var("HERDGATE_SIM_WITHOUT").ok().map(|name| {
            let mut rules = WITNESSES.into_iter().map(|(rule, ..)| rule);
            rules.find(|rule| format!("{rule:?}") == name).expect("there is no such rule")
        }));
        println!("{}", history(seed));
        return assert_eq!(run(seed, &FakeRedis::new()).violation, None);
    }
    let seeds = seeds();
    let first = setting("HERDGATE_SIM_FIRST").unwrap_or(0);
    let results = run_all(first..first + seeds, None, |findings| findings.violation.is_some());
    if let Some((seed, _)) = results.iter().find(|(_, findings)| findings.violation.is_some()) {
        panic!("{}\nRepeat it with HERDGATE_SIM_SEED={seed}", history(*seed));
    }
    let each =
        |count: fn(&Findings) -> u64| results.iter().map(move |(_, findings)| count(findings));
    let writes: u64 = each(|findings| findings.confirmed_writes).sum();
    let refused: u64 = each(|findings| findings.refused_entries).sum();
    let full: u64 = each(|findings| findings.has_filled_a_table.into()).sum();
    let gaps: u64 = each(|findings| findings.filled_gaps).sum();
    let slowest = each(|findings| findings.recovery).max().unwrap_or(0) / MS;
    println!(
        "{seeds} seeds: {writes} confirmed writes, {refused} old entries refused, \
         a full table in {full} seeds, {gaps} gaps filled, the slowest recovery in {slowest} ms"
    );
    assert!(writes > 5 * seeds && refused > 20 * seeds, "the run has shown too little");
    assert!(full > seeds / 2 && gaps > seeds / 100, "too few tables and logs have overflowed");
}

#[test]
fn each_rule_is_needed() {
    let (redis, mut moved) = (FakeRedis::new(), Vec::new());
    for (rule, seed, violation) in WITNESSES {
        SafetyRule::switch_off(Some(rule));
        let shows_it = |findings: &Findings| findings.violation == Some(violation);
        if !shows_it(&run(seed, &redis)) {
            let results = run_all(0..seeds(), Some(rule), shows_it);
            let other = results.iter().find(|(_, findings)| shows_it(findings));
            moved.push(format!("{rule:?}: {:?}", other.map(|(seed, _)| seed)));
        }
    }
    SafetyRule::switch_off(None);
    assert!(moved.is_empty(), "these rules now have other seeds, or none: {moved:#?}");
}

#[test]
fn an_eviction_just_before_a_failover_keeps_the_fence_where_info_is_refused() {
    assert_eq!(run(197_036, &FakeRedis::new()).violation, None);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..10 {
        assert_eq!(history(seed), history(seed));
    }
    assert_ne!(history(0), history(1));
}
