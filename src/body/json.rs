//! Parses JSON within the memory account. A `Value` takes many times the size of its text.

use std::fmt;
use std::sync::Arc;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::memory::{Charge, Memory, SMALL_BODY};

/// The account is charged in blocks that are large enough to be refused. The first is free.
const BLOCK: usize = 2 * SMALL_BODY;
const MAX_BLOCKS: usize = 256;

/// A node of the B-tree that holds an object's members, and what each further member adds.
const OBJECT_BYTES: usize = 640;
const MEMBER_BYTES: usize = 128;
const ITEM_BYTES: usize = 2 * size_of::<Value>();

/// `None` for anything but JSON of up to 128 levels that the seed takes.
pub fn read<'a, S: DeserializeSeed<'a>>(text: &'a [u8], seed: S) -> Option<S::Value> {
    let text = str::from_utf8(text).ok()?;
    let mut input = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
    let value = seed.deserialize(&mut input).ok()?;
    input.end().ok()?;
    Some(value)
}

/// A seed for a `Value` that fits in memory and repeats no name. Dropping it gives the memory back.
pub struct Budget<'a> {
    memory: &'a Arc<Memory>,
    left: usize,
    blocks: Vec<Charge>,
}

impl<'a> Budget<'a> {
    pub fn new(memory: &'a Arc<Memory>) -> Self {
        Self { memory, left: BLOCK, blocks: Vec::new() }
    }

    fn spend<E: de::Error>(&mut self, bytes: usize) -> Result<(), E> {
        while self.left < bytes {
            let block =
                self.memory.try_reserve(BLOCK, 0).filter(|_| self.blocks.len() < MAX_BLOCKS);
            self.blocks.push(block.ok_or_else(|| E::custom("no room"))?);
            self.left += BLOCK;
        }
        self.left -= bytes;
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Budget<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Value, D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Budget<'_> {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Value, E> {
        self.spend(value.len())?;
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = input.next_element_seed(&mut *self)? {
            self.spend(ITEM_BYTES)?;
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut input: A) -> Result<Value, A::Error> {
        let mut members = Map::new();
        while let Some(name) = input.next_key::<String>()? {
            self.spend(name.len() + if members.is_empty() { OBJECT_BYTES } else { MEMBER_BYTES })?;
            // Parsers differ on which of the two counts.
            if members.insert(name, input.next_value_seed(&mut *self)?).is_some() {
                return Err(de::Error::custom("a name is repeated"));
            }
        }
        Ok(members.into())
    }
}
