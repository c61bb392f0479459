//! Limits the bytes that this instance stores in Redis for 404s, so that a URL scan cannot fill it.
//!
//! Each instance counts for itself, because in a Cluster the commit script could not reach a shared count.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use crate::clock::Moment;

const MAX_SHARE: u64 = 16 << 20;

/// What Redis itself spends on a key.
const KEY_OVERHEAD: u64 = 700;

#[derive(Default)]
pub struct NegativeQuota {
    expiring: BinaryHeap<Reverse<(Moment, u64)>>,
    bytes: u64,
}

impl NegativeQuota {
    /// The fleet takes a tenth of `maxmemory` at most.
    pub fn share(max_memory: Option<u64>, instances: usize) -> u64 {
        max_memory.map_or(MAX_SHARE, |bytes| (bytes / 10 / instances as u64).min(MAX_SHARE))
    }

    pub fn reserve(&mut self, bytes: u64, lifetime: Duration, share: u64, now: Moment) -> bool {
        while let Some(&Reverse((expires, freed))) = self.expiring.peek()
            && expires <= now
        {
            self.bytes -= freed;
            self.expiring.pop();
        }
        let bytes = bytes + KEY_OVERHEAD;
        let fits = self.bytes + bytes <= share;
        if fits {
            self.bytes += bytes;
            self.expiring.push(Reverse((now + lifetime, bytes)));
        }
        fits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_comes_back_as_keys_expire() {
        let mut negative_quota = NegativeQuota::default();
        let at = |seconds| {
            negative_quota.reserve(
                300,
                Duration::from_secs(10),
                2000,
                Moment::default() + Duration::from_secs(seconds),
            )
        };
        assert_eq!([0, 5, 9, 10, 11].map(at), [true, true, false, true, false]);
    }
}
