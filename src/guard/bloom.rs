//! A Bloom filter. Its bits, and how a label picks them, are part of the stored format.

use std::sync::atomic::{AtomicU8, Ordering};

use xxhash_rust::xxh3::xxh3_128;

use crate::purge::Label;

pub struct Bloom {
    bytes: Box<[AtomicU8]>,
    hashes: u32,
}

impl Bloom {
    pub fn new(bytes: impl IntoIterator<Item = u8>, hashes: u32) -> Self {
        Self { bytes: bytes.into_iter().map(AtomicU8::new).collect(), hashes }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.bytes.iter().map(|byte| byte.load(Ordering::Relaxed)).collect()
    }

    pub fn insert(&self, id: Label) {
        for (byte, bit) in self.bits(id) {
            byte.fetch_or(bit, Ordering::Relaxed);
        }
    }

    /// `other` has the same size and number of hashes.
    pub fn insert_all(&self, other: &Self) {
        for (own, other) in self.bytes.iter().zip(&other.bytes) {
            own.fetch_or(other.load(Ordering::Relaxed), Ordering::Relaxed);
        }
    }

    pub fn may_contain(&self, id: Label) -> bool {
        self.bits(id).all(|(byte, bit)| byte.load(Ordering::Relaxed) & bit != 0)
    }

    /// The byte and mask of each of an id's bits, by double hashing.
    fn bits(&self, id: Label) -> impl Iterator<Item = (&AtomicU8, u8)> {
        let hash = xxh3_128(&id.to_bytes());
        let start = hash as u64;
        let step = (hash >> 64) as u64;
        let bit_count = self.bytes.len() as u128 * 8;
        (0..u64::from(self.hashes)).filter_map(move |round| {
            let hash = start.wrapping_add(round.wrapping_mul(step));
            // Scales the hash to `0..bit_count` without a division.
            let bit = (u128::from(hash) * bit_count) >> 64;
            let byte = self.bytes.get((bit / 8) as usize);
            byte.map(|byte| (byte, 1 << (bit % 8)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(number: u32) -> Label {
        Label::id("albums", &number.to_string())
    }

    #[test]
    fn it_holds_every_id_and_few_others() {
        // Sized for 10,000 at 0.01.
        let bloom = Bloom::new([0; 11_982], 7);
        for number in 0..10_000 {
            bloom.insert(id(number));
        }
        assert!((0..10_000).all(|number| bloom.may_contain(id(number))));
        let mistaken = (10_000..110_000).filter(|number| bloom.may_contain(id(*number))).count();
        assert!((800..1200).contains(&mistaken), "{mistaken}");
    }

    #[test]
    fn version_1_picks_the_same_bits() {
        let bloom = Bloom::new([0; 8], 3);
        for number in 1..=3 {
            bloom.insert(id(number));
        }
        assert_eq!(bloom.to_bytes(), [0, 0, 68, 32, 89, 32, 32, 0]);
    }
}
