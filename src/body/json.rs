//! Parses JSON within the memory account, and leaves out what no query can select.
//!
//! A whole `Value` takes many times its text's size, and most of the time goes into allocating it.

use std::borrow::Cow;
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

/// With `names`, only members with those names keep their scalars.
/// `None` for anything but JSON of up to 128 levels that fits in memory and repeats no name that is kept.
pub fn parse(
    text: &[u8],
    names: Option<&[&str]>,
    memory: &Arc<Memory>,
) -> Option<(Value, Vec<Charge>)> {
    let text = str::from_utf8(text).ok()?;
    let mut input = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
    let mut budget = Budget { memory, left: BLOCK, blocks: Vec::new() };
    let document = Wanted { names, budget: &mut budget }.deserialize(&mut input).ok()?;
    input.end().ok()?;
    Some((document.unwrap_or_default(), budget.blocks))
}

struct Budget<'a> {
    memory: &'a Arc<Memory>,
    left: usize,
    blocks: Vec<Charge>,
}

impl Budget<'_> {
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

/// Reads one value. It gives `None` if nothing in that is wanted.
struct Wanted<'a, 'b> {
    /// `None` wants everything.
    names: Option<&'a [&'a str]>,
    budget: &'a mut Budget<'b>,
}

/// Borrowed from the text, unless it has escapes.
#[derive(serde::Deserialize)]
struct MemberName<'a>(#[serde(borrow)] Cow<'a, str>);

impl Wanted<'_, '_> {
    fn scalar<E>(self, value: impl Into<Value>) -> Result<Option<Value>, E> {
        Ok(self.names.is_none().then(|| value.into()))
    }
}

impl<'de> DeserializeSeed<'de> for Wanted<'_, '_> {
    type Value = Option<Value>;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Wanted<'_, '_> {
    type Value = Option<Value>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        self.scalar(())
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
        self.scalar(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self::Value, E> {
        self.scalar(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self::Value, E> {
        self.scalar(value)
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self::Value, E> {
        self.scalar(value)
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Self::Value, E> {
        if self.names.is_none() {
            self.budget.spend(value.len())?;
        }
        self.scalar(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<Self::Value, A::Error> {
        let Self { names, budget } = self;
        let mut items = Vec::new();
        let mut length = 0;
        while let Some(item) = input.next_element_seed(Wanted { names, budget })? {
            length += 1;
            if let Some(item) = item {
                // Unwanted items become null, so that an index still selects the right one.
                budget.spend((length - items.len()) * ITEM_BYTES)?;
                items.resize(length - 1, Value::Null);
                items.push(item);
            }
        }
        if items.is_empty() && names.is_some() {
            return Ok(None);
        }
        budget.spend((length - items.len()) * ITEM_BYTES)?;
        items.resize(length, Value::Null);
        Ok(Some(items.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut input: A) -> Result<Self::Value, A::Error> {
        let Self { names, budget } = self;
        let mut members = Map::new();
        while let Some(MemberName(name)) = input.next_key()? {
            let inner_names = names.filter(|names| !names.contains(&&*name));
            let Some(value) = input.next_value_seed(Wanted { names: inner_names, budget })? else {
                continue;
            };
            budget
                .spend(name.len() + if members.is_empty() { OBJECT_BYTES } else { MEMBER_BYTES })?;
            // Parsers differ on which of the two counts.
            if members.insert(name.into_owned(), value).is_some() {
                return Err(de::Error::custom("a name is repeated"));
            }
        }
        Ok((!members.is_empty() || names.is_none()).then(|| members.into()))
    }
}
