//! Random reads, writes and purges on three instances, under one fault after another. The record
//! must show no read, begun after a confirmed write, that is older than it and does not say degraded.
//!
//! `HERDGATE_TEST_SECONDS` makes the run longer. `HERDGATE_TEST_SEED` repeats a run's faults and
//! operations, though not how they interleave.

mod backend;
mod faults;
pub mod record;
mod traffic;

use std::time::{Duration, Instant};

use fastrand::Rng;

use self::backend::Backend;
use self::faults::Fault;
use self::traffic::Traffic;
use crate::lab::{Builder, Lab, Topology, setting};

/// Short, so that a fault of under a second outlasts a lease or a membership.
const MEMBER_TTL: Duration = Duration::from_millis(600);
const TIMINGS: &str =
    "redis = { timeout = '200ms', lease_ttl = '300ms', confirm_timeout = '150ms' }";

/// Fewer, and the run has shown nothing.
const MIN_CONFIRMED_WRITES: usize = 30;
const MIN_CHECKED_READS: usize = 300;
const OVERTIME: Duration = Duration::from_secs(60);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_read_is_older_than_a_confirmed_write_whatever_fails() {
    check_history(Lab::builder().relayed(), &Fault::ON_ONE_REDIS).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_read_is_older_than_a_confirmed_write_across_sentinel_failovers() {
    check_history(Lab::builder().topology(Topology::Sentinel), &Fault::UNDER_SENTINEL).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_read_is_older_than_a_confirmed_write_across_cluster_failovers() {
    check_history(Lab::builder().topology(Topology::Cluster), &Fault::IN_A_CLUSTER).await;
}

/// Deals `faults` in shuffled rounds, so that even the shortest run meets each.
async fn check_history(lab: Builder, faults: &[Fault]) {
    let membership = format!("redis.member_ttl = '{}ms'", MEMBER_TTL.as_millis());
    let mut lab = lab.nodes(3).config(TIMINGS).config(&membership).start_ready().await;
    let seed = setting("HERDGATE_TEST_SEED").unwrap_or_else(|| fastrand::u64(..));
    let length = Duration::from_secs(setting("HERDGATE_TEST_SECONDS").unwrap_or(4));
    println!("HERDGATE_TEST_SEED={seed}");
    let mut rng = Rng::with_seed(seed);
    let traffic = Traffic::new(&lab, Backend::behind(&lab.origin, rng.fork()));
    let clients = traffic.start(&mut rng);

    let (start, mut faults) = (Instant::now(), faults.to_vec());
    loop {
        rng.shuffle(&mut faults);
        for fault in &faults {
            let victim = rng.usize(..lab.nodes.len());
            println!("{:.3?}: {fault:?}, node {victim}", start.elapsed());
            fault.inflict(&mut lab, victim, &traffic, &mut rng).await;
        }
        // A busy machine needs more rounds to show as much.
        let has_shown_enough = || shows_enough(&traffic.findings(start));
        if start.elapsed() >= length && (has_shown_enough() || start.elapsed() >= length + OVERTIME)
        {
            break;
        }
    }
    clients.stop().await;

    let findings = traffic.findings(start);
    println!("{findings}");
    assert!(findings.old_reads.is_empty(), "old reads with HERDGATE_TEST_SEED={seed}");
    assert!(shows_enough(&findings), "too few confirmed writes or checked reads");
}

fn shows_enough(findings: &record::Findings) -> bool {
    findings.confirmed_writes >= MIN_CONFIRMED_WRITES && findings.checked_reads >= MIN_CHECKED_READS
}
