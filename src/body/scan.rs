//! Runs simple JSONPaths while the text is parsed, so that only what they select becomes a `Value`.
//!
//! Building all of it takes most of the time. A property test holds this against the JSONPath crate.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::json::{self, Budget};
use super::values::Texts;
use crate::memory::Memory;
use crate::pattern::{JsonQuery, PathStep};

/// A set of indexes into `Scan::places`: how far each path has come on the way to a value.
type Reached = u64;

pub struct Scan<'a> {
    /// Each path's steps, and then its end.
    places: Vec<PathPlace<'a>>,
    starts: Reached,
    ends: Reached,
    /// For each path.
    found: Vec<Texts>,
    budget: Budget<'a>,
}

enum PathPlace<'a> {
    Before(&'a PathStep),
    EndOf(usize),
}

/// A seed for one value in the text.
struct ScanValue<'s, 'a> {
    scan: &'s mut Scan<'a>,
    reached: Reached,
}

/// Borrowed from the text, unless it has escapes.
#[derive(serde::Deserialize)]
struct MemberName<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Scan<'a> {
    /// `None` if a path is not simple, or they have too many steps.
    pub fn new(queries: &'a [JsonQuery], memory: &'a Arc<Memory>) -> Option<Self> {
        let found = queries.iter().map(|_| Texts::new()).collect();
        let budget = Budget::new(memory);
        let mut scan = Self { places: Vec::new(), starts: 0, ends: 0, found, budget };
        let next_bit = |places: &[_]| Reached::checked_shl(1, u32::try_from(places.len()).ok()?);
        for (index, query) in queries.iter().enumerate() {
            scan.starts |= next_bit(&scan.places)?;
            scan.places.extend(query.steps.as_deref()?.iter().map(PathPlace::Before));
            scan.ends |= next_bit(&scan.places)?;
            scan.places.push(PathPlace::EndOf(index));
        }
        Some(scan)
    }

    /// What each path selects. `None` if the text is not JSON.
    pub fn run(mut self, text: &[u8]) -> Option<Vec<Texts>> {
        json::read(text, ScanValue { reached: self.starts, scan: &mut self })?;
        Some(self.found)
    }

    /// Goes into a member, or without a name into an item of a list.
    fn enter(&mut self, outer: Reached, name: Option<&str>) -> ScanValue<'_, 'a> {
        let mut reached = 0;
        for index in indexes(outer) {
            let PathPlace::Before(step) = self.places[index] else { continue };
            if step.at_any_depth {
                reached |= 1 << index;
            }
            if step.name.is_none() || step.name.as_deref() == name {
                reached |= 1 << (index + 1);
            }
        }
        ScanValue { scan: self, reached }
    }
}

fn indexes(mut set: Reached) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = set.trailing_zeros() as usize;
        set &= set.checked_sub(1)?;
        Some(lowest)
    })
}

impl<'de> DeserializeSeed<'de> for ScanValue<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        if self.reached & self.scan.ends == 0 {
            return input.deserialize_any(self);
        }
        let Self { scan, reached } = self;
        let value = scan.budget.deserialize(input)?;
        for index in indexes(reached) {
            if let PathPlace::EndOf(path) = scan.places[index] {
                scan.found[path].add(&value);
            }
        }
        // Other paths may go on within it.
        (&value).deserialize_any(ScanValue { scan, reached }).map_err(de::Error::custom)
    }
}

impl<'de> Visitor<'de> for ScanValue<'_, '_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<(), A::Error> {
        while input.next_element_seed(self.scan.enter(self.reached, None))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut input: A) -> Result<(), A::Error> {
        while let Some(MemberName(name)) = input.next_key()? {
            input.next_value_seed(self.scan.enter(self.reached, Some(&name)))?;
        }
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        Ok(())
    }
}
