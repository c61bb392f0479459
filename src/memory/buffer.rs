//! A body that is charged as it grows.

use std::ops::Deref;
use std::sync::Arc;

use bytes::Bytes;

use super::{Charge, Memory};

/// Its whole allocation is on the account, whether or not it is filled.
pub struct ChargedBuffer {
    data: Vec<u8>,
    /// The bytes before this offset have been consumed.
    start: usize,
    charge: Charge,
}

impl ChargedBuffer {
    pub fn new(memory: &Arc<Memory>) -> Self {
        Self { data: Vec::new(), start: 0, charge: memory.charge(0) }
    }

    pub fn allocated(&self) -> usize {
        self.charge.bytes
    }

    /// The allocation to move to before `more` bytes are added. `None` if they fit as it is.
    pub fn size_for(&self, more: usize) -> Option<usize> {
        if self.data.len() + more <= self.allocated() {
            return None;
        }
        // At least double, so that copying stays linear.
        Some(self.len() + more.max(self.len()))
    }

    /// Moves to an allocation of the size that has been reserved.
    pub fn move_to(&mut self, room: Charge) {
        let mut data = Vec::with_capacity(room.bytes);
        data.extend_from_slice(self);
        *self = Self { data, start: 0, charge: room };
    }

    /// Appends `data`. Grows if it has to, even past the account's limit.
    pub fn push(&mut self, data: &[u8]) {
        if let Some(size) = self.size_for(data.len()) {
            self.move_to(self.charge.memory.charge(size));
        }
        self.data.extend_from_slice(data);
    }

    /// Appends `data`, unless it would have to grow while the account is full.
    pub fn try_push(&mut self, data: &[u8]) -> bool {
        if let Some(size) = self.size_for(data.len()) {
            let room = self.charge.memory.try_reserve(size, self.allocated());
            let Some(room) = room else { return false };
            self.move_to(room);
        }
        self.data.extend_from_slice(data);
        true
    }

    /// Makes room for `more` bytes. `false` if the account is full.
    pub async fn reserve(&mut self, more: usize) -> bool {
        let Some(size) = self.size_for(more) else { return true };
        let room = self.charge.memory.reserve(size, self.allocated()).await;
        let Some(room) = room else { return false };
        self.move_to(room);
        true
    }

    pub fn advance(&mut self, count: usize) {
        self.start += count;
    }

    pub fn shrink_to_fit(&mut self) {
        if self.len() < self.allocated() {
            self.move_to(self.charge.memory.charge(self.len()));
        }
    }

    /// Takes the contents, in an allocation of exactly their size. The buffer is left empty.
    pub fn take(&mut self) -> Bytes {
        self.shrink_to_fit();
        let Self { data, charge, .. } = std::mem::replace(self, Self::new(&self.charge.memory));
        charge.attach(data.into_boxed_slice())
    }
}

impl Deref for ChargedBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.data[self.start..]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_holds_what_was_pushed_and_is_charged_for_its_allocation(
            steps: Vec<(Vec<u8>, prop::sample::Index)>,
        ) {
            let memory = Memory::new(0);
            let mut buffer = ChargedBuffer::new(&memory);
            let mut expected = Vec::new();
            for (data, dropped) in steps {
                buffer.push(&data);
                expected.extend(data);
                let count = dropped.index(expected.len() + 1);
                buffer.advance(count);
                expected.drain(..count);
                prop_assert_eq!(memory.charged(), buffer.data.capacity() as u64);
            }
            let whole = buffer.take();
            prop_assert_eq!(memory.charged(), expected.len() as u64);
            prop_assert_eq!(whole, expected);
        }
    }
}
