//! A route's `invalidates`: a list for every method, or a table with a list for each.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use http::Method;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserialize, Deserializer};

use super::error::suggest;
use crate::pattern::Template;

const USUAL_METHODS: [&str; 4] = ["POST", "PUT", "PATCH", "DELETE"];

#[derive(Clone, Debug, Default)]
pub struct Invalidates {
    /// Keyed by the method's name in upper case.
    pub by_method: BTreeMap<String, Vec<Template>>,
    /// For the methods that are not named: the plain list, or that of `"*"`.
    pub otherwise: Option<Vec<Template>>,
}

impl Invalidates {
    /// The tags that a write with this method purges. `None` if the route has no list for it.
    pub fn of(&self, method: &Method) -> Option<&[Template]> {
        // Origins run the same handler for HEAD as for GET.
        let method = if method == Method::HEAD { &Method::GET } else { method };
        self.by_method.get(method.as_str()).or(self.otherwise.as_ref()).map(Vec::as_slice)
    }

    pub fn takes_get_as_write(&self) -> bool {
        self.by_method.contains_key(Method::GET.as_str())
    }

    pub fn all(&self) -> impl Iterator<Item = &Template> {
        self.by_method.values().chain(&self.otherwise).flatten()
    }
}

/// Accepts unusual methods, but not a likely typo of a usual one, which would silently never match.
fn write_method(typed: &str) -> Result<String, String> {
    let name = typed.trim().to_uppercase();
    let is_typo = |usual: &&str| strsim::damerau_levenshtein(&name, usual) == 1;
    match name.parse::<Method>() {
        Ok(Method::GET) => Ok(name),
        Ok(method) if method.is_safe() => Err(format!("{name} is not a write; remove it")),
        Ok(_) if !USUAL_METHODS.iter().any(is_typo) && !name.contains('|') => Ok(name),
        _ => Err(format!("`{typed}` is not a method; {}", suggest(typed, USUAL_METHODS))),
    }
}

impl<'de> Deserialize<'de> for Invalidates {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(ListOrTable)
    }
}

struct ListOrTable;

impl<'de> de::Visitor<'de> for ListOrTable {
    type Value = Invalidates;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(
            "a list of tags, or a table like { PATCH = [\"album:{id}\"], \"*\" = [\"albums\"] }",
        )
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Invalidates, A::Error> {
        let otherwise = Vec::deserialize(de::value::SeqAccessDeserializer::new(list))?;
        Ok(Invalidates { otherwise: Some(otherwise), ..Default::default() })
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut table: A) -> Result<Invalidates, A::Error> {
        let mut by_method = BTreeMap::new();
        while let Some((typed, tags)) = table.next_entry::<String, _>()? {
            let method = write_method(&typed).map_err(de::Error::custom)?;
            if by_method.insert(method, tags).is_some() {
                return Err(de::Error::custom(format!("`{typed}` is there twice; join the lists")));
            }
        }
        let otherwise = by_method.remove("*");
        Ok(Invalidates { by_method, otherwise })
    }
}

impl JsonSchema for Invalidates {
    fn schema_name() -> Cow<'static, str> {
        "Invalidates".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let list = generator.subschema_for::<Vec<Template>>();
        json_schema!({ "anyOf": [list, { "type": "object", "additionalProperties": list }] })
    }
}
