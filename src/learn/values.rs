//! The values that a read or an event offers for tags, in a form that is quick to compare.

use xxhash_rust::xxh3::xxh3_64;

use crate::pattern::Template;

const INDEX_BITS: u32 = 5;
pub const MAX_HOLES: usize = 1 << INDEX_BITS;

/// The holes, such as `id`, `query.page` or `row.id`, that the reads of a route or the events of a
/// source have values for. They go by their indices.
#[derive(Default)]
pub struct Holes(Vec<Template>);

#[derive(Clone, Default)]
pub struct Values {
    /// Sorted. Each is a value's digest, and below that the index of its hole.
    packed: Vec<u32>,
    /// A bit for each hole whose values are known. Any other stands for all values.
    known: u32,
}

/// For each hole of a read, a bit for each hole of an event with which it shares a value.
pub type SharedValues = [u32; MAX_HOLES];

impl Holes {
    /// Adds it if it is new. `None` if there is no room, or a tag cannot spell its name.
    pub fn index_of(&mut self, name: &str) -> Option<usize> {
        if let Some(index) = self.find(name) {
            return Some(index);
        }
        let template: Template = format!("{{{name}}}").parse().ok()?;
        if self.0.len() == MAX_HOLES || template.only_name() != Some(name) || name.contains('$') {
            return None;
        }
        self.0.push(template);
        Some(self.0.len() - 1)
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|hole| hole.only_name() == Some(name))
    }

    pub fn name(&self, index: usize) -> &str {
        self.0[index].only_name().unwrap_or_default()
    }

    pub fn template(&self, index: usize) -> &Template {
        &self.0[index]
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

impl Values {
    pub fn add(&mut self, hole: usize, texts: &[String]) {
        self.known |= 1 << hole;
        let pack = |text: &String| (xxh3_64(text.as_bytes()) as u32) << INDEX_BITS | hole as u32;
        self.packed.reserve_exact(texts.len());
        self.packed.extend(texts.iter().map(pack));
        self.packed.sort_unstable();
    }

    pub fn knows(&self, hole: usize) -> bool {
        self.known >> hole & 1 == 1
    }

    pub fn shared_with(&self, event: &Self) -> SharedValues {
        let hole_of = |packed: u32| packed as usize % MAX_HOLES;
        let mut shared = [0; MAX_HOLES];
        for &theirs in &event.packed {
            let value = theirs >> INDEX_BITS;
            let first = self.packed.partition_point(|ours| ours >> INDEX_BITS < value);
            for &ours in self.packed[first..].iter().take_while(|&ours| ours >> INDEX_BITS == value)
            {
                shared[hole_of(ours)] |= 1 << hole_of(theirs);
            }
        }
        shared
    }
}
