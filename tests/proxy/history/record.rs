//! What the clients saw, and the check on it.

use std::collections::HashMap;
use std::fmt;
use std::time::Instant;

const OLD_READS_SHOWN: usize = 10;

#[derive(Default)]
pub struct Record {
    pub reads: Vec<Read>,
    pub writes: Vec<ConfirmedWrite>,
}

pub struct Read {
    pub node: usize,
    pub key: usize,
    pub version: u64,
    /// Before the request was sent.
    pub begun: Instant,
    pub degraded: bool,
    pub cache_status: String,
}

/// A write through the proxy, or a change to the database and then a purge.
pub struct ConfirmedWrite {
    pub node: usize,
    pub key: usize,
    pub version: u64,
    /// After the reply had arrived.
    pub confirmed: Instant,
}

#[derive(Default)]
pub struct Findings {
    pub confirmed_writes: usize,
    /// Those that were not degraded and followed a confirmed write to their key.
    pub checked_reads: usize,
    pub degraded_reads: usize,
    pub old_reads: Vec<String>,
}

impl Record {
    /// Times in the findings count from `start`.
    pub fn check(&mut self, start: Instant) -> Findings {
        self.reads.sort_by_key(|read| read.begun);
        self.writes.sort_by_key(|write| write.confirmed);
        let mut findings = Findings { confirmed_writes: self.writes.len(), ..Findings::default() };
        let mut writes = self.writes.iter().peekable();
        let mut newest = HashMap::new();
        for read in &self.reads {
            while let Some(write) = writes.next_if(|write| write.confirmed < read.begun) {
                let known = newest.entry(write.key).or_insert(write);
                if write.version > known.version {
                    *known = write;
                }
            }
            if read.degraded {
                findings.degraded_reads += 1;
            } else if let Some(write) = newest.get(&read.key) {
                findings.checked_reads += 1;
                if read.version < write.version {
                    findings.old_reads.push(describe(read, write, start));
                }
            }
        }
        findings
    }
}

fn describe(read: &Read, write: &ConfirmedWrite, start: Instant) -> String {
    let Read { node, key, version, cache_status, .. } = read;
    format!(
        "{:.3?}: node {node} gave v{version} of key {key} ({cache_status}); \
         node {} had confirmed v{} at {:.3?}",
        read.begun - start,
        write.node,
        write.version,
        write.confirmed - start,
    )
}

impl fmt::Display for Findings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { confirmed_writes, checked_reads, degraded_reads, old_reads } = self;
        writeln!(
            out,
            "{confirmed_writes} confirmed writes; reads: {checked_reads} checked, \
             {degraded_reads} degraded, {} old",
            old_reads.len()
        )?;
        old_reads.iter().take(OLD_READS_SHOWN).try_for_each(|read| writeln!(out, "{read}"))
    }
}
