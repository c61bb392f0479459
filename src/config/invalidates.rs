//! A route's `invalidates`: a list for every method, or a table with a list for each kind of write.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use http::Method;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserialize, Deserializer};

use super::error::suggest;
use crate::pattern::{BodySide, JsonQuery, Template};

const USUAL_METHODS: [&str; 4] = ["POST", "PUT", "PATCH", "DELETE"];

const ANY_METHOD: &str = "*";

/// As in `DELETE ()`.
const NO_FIELDS: &str = "()";

#[derive(Clone, Debug, Default)]
pub struct Invalidates {
    pub by_writes: BTreeMap<WriteSelector, Vec<Template>>,
    /// For all other writes: the plain list, or that of `"*"`.
    pub otherwise: Option<Vec<Template>>,
}

/// A key of the table, like `PATCH` or `PATCH title, body`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WriteSelector {
    /// In upper case, or `*`.
    method: String,
    /// A write fits if it sends some of these and no other, or none if there are none. `None` takes any.
    fields: Option<BTreeSet<String>>,
}

/// A list of tags that a write goes by.
#[derive(Clone, Copy)]
pub struct WriteRule<'a> {
    /// `None` for the plain list, and for that of `"*"`.
    pub selector: Option<&'a WriteSelector>,
    pub tags: &'a [Template],
}

impl Invalidates {
    /// The narrowest rule that fits a write, or all that tie for that. Empty if none fits.
    /// `fields` is `None` if they are not known.
    pub fn rules_for(
        &self,
        method: &Method,
        fields: Option<&BTreeSet<String>>,
    ) -> Vec<WriteRule<'_>> {
        // Origins run the same handler for HEAD as for GET.
        let method = if method == Method::HEAD { &Method::GET } else { method };
        let distance = |selector: &WriteSelector| selector.distance(method, fields);
        let Some(least) = self.by_writes.keys().filter_map(distance).min() else {
            return Vec::from_iter(
                self.otherwise.as_ref().map(|tags| WriteRule { selector: None, tags }),
            );
        };
        let nearest =
            self.by_writes.iter().filter(|(selector, _)| distance(selector) == Some(least));
        nearest.map(|(selector, tags)| WriteRule { selector: Some(selector), tags }).collect()
    }

    /// True if a rule that a write with this method could go by has a claim in a tag.
    pub fn may_need_claims(&self, method: &Method) -> bool {
        let by_fields = self.by_writes.iter().filter(|(selector, _)| selector.fields.is_some());
        let by_method = self.rules_for(method, None).into_iter().flat_map(|rule| rule.tags);
        let mut tags = by_fields.flat_map(|(_, tags)| tags).chain(by_method);
        tags.any(|tag| tag.claims().next().is_some())
    }

    #[cfg(feature = "cli")]
    pub fn lists(&self, field: &str) -> bool {
        self.by_writes
            .keys()
            .flat_map(|selector| &selector.fields)
            .any(|fields| fields.contains(field))
    }

    pub fn takes_get_as_write(&self) -> bool {
        self.by_writes.keys().any(|selector| selector.method == Method::GET.as_str())
    }

    /// True if what a write purges may depend on its body.
    pub fn reads_sent(&self) -> bool {
        self.by_writes.keys().any(|selector| selector.fields.is_some())
            || self.queries(BodySide::Sent).next().is_some()
    }

    pub fn queries(&self, side: BodySide) -> impl Iterator<Item = &JsonQuery> {
        self.all().flat_map(Template::queries).filter(move |query| query.side == side)
    }

    pub fn all(&self) -> impl Iterator<Item = &Template> {
        self.by_writes.values().chain(&self.otherwise).flatten()
    }

    pub(super) fn all_mut(&mut self) -> impl Iterator<Item = &mut Template> {
        self.by_writes.values_mut().chain(&mut self.otherwise).flatten()
    }
}

impl WriteSelector {
    /// `None` if the write does not fit. A method's name is nearer than `*`, and fewer fields are nearer.
    fn distance(&self, method: &Method, sent: Option<&BTreeSet<String>>) -> Option<(bool, usize)> {
        let is_any = self.method == ANY_METHOD;
        if !is_any && self.method != method.as_str() {
            return None;
        }
        let Some(listed) = &self.fields else { return Some((is_any, usize::MAX)) };
        // A write with no field, such as a DELETE, does something other than set those.
        let sent = sent.filter(|sent| !sent.is_empty() || listed.is_empty())?;
        sent.is_subset(listed).then_some((is_any, listed.len()))
    }

    /// `None` if a key cannot spell those fields.
    #[cfg(feature = "cli")]
    pub fn of(method: &Method, fields: &BTreeSet<String>) -> Option<Self> {
        let selector = Self { method: method.to_string(), fields: Some(fields.clone()) };
        Self::parse(&selector.to_string()).ok().filter(|parsed| *parsed == selector)
    }

    pub fn parse(typed: &str) -> Result<Self, String> {
        let Some((method, list)) = typed.trim().split_once(char::is_whitespace) else {
            return Ok(Self { method: write_method(typed)?, fields: None });
        };
        let method = write_method(method)?;
        let list = if list.trim() == NO_FIELDS { "" } else { list };
        let fields = list.split(',').map(str::trim).filter(|field| !field.is_empty());
        let is_no_field = |field: &str| {
            field.contains(char::is_whitespace)
                || field.contains(['*', '|', '/'])
                || USUAL_METHODS.contains(&field)
        };
        if let Some(bad) = fields.clone().find(|field| is_no_field(field)) {
            return Err(format!(
                "`{bad}` is not a field; write one method, and then fields between commas, like \"PATCH title, author.name\""
            ));
        }
        if let Some(name) = fields.clone().find_map(|field| field.strip_prefix("sent.")) {
            return Err(format!("a field is named without `sent.`; write `{name}`"));
        }
        Ok(Self { method, fields: Some(fields.map(String::from).collect()) })
    }
}

impl fmt::Display for WriteSelector {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.method)?;
        if self.fields.as_ref().is_some_and(BTreeSet::is_empty) {
            write!(out, " {NO_FIELDS}")?;
        }
        for (index, field) in self.fields.iter().flatten().enumerate() {
            write!(out, "{} {field}", if index == 0 { "" } else { "," })?;
        }
        Ok(())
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
        let mut by_writes = BTreeMap::new();
        while let Some((typed, tags)) = table.next_entry::<String, _>()? {
            let selector = WriteSelector::parse(&typed).map_err(de::Error::custom)?;
            if by_writes.insert(selector, tags).is_some() {
                return Err(de::Error::custom(format!("`{typed}` is there twice; join the lists")));
            }
        }
        let otherwise =
            by_writes.remove(&WriteSelector { method: ANY_METHOD.into(), fields: None });
        Ok(Invalidates { by_writes, otherwise })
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
