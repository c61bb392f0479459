//! Values in Redis that could hide a purge if they were damaged: a version, a checksum, and postcard.

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

const VERSION: u8 = 1;

pub fn seal(value: &impl Serialize) -> Vec<u8> {
    let content = postcard::to_stdvec(value).unwrap_or_default();
    [&[VERSION][..], &xxh3_64(&content).to_le_bytes(), &content].concat()
}

/// `None` for anything damaged or of an unknown version.
pub fn open<T: DeserializeOwned>(sealed: &[u8]) -> Option<T> {
    let (checksum, content) = sealed.strip_prefix(&[VERSION])?.split_first_chunk()?;
    if u64::from_le_bytes(*checksum) != xxh3_64(content) {
        return None;
    }
    postcard::from_bytes(content).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_with_any_bit_changed_does_not_open() {
        let sealed = seal(&(7u64, 95_000u64));
        assert_eq!(open(&sealed), Some((7u64, 95_000u64)));
        for bit in 0..sealed.len() * 8 {
            let mut damaged = sealed.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(open::<(u64, u64)>(&damaged), None);
        }
    }
}
