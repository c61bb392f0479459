//! Single values as people type them, in the file or in a flag. Each error shows a right spelling.

mod amounts;
mod database_url;
mod identity;
mod pem;
mod places;
mod volatile;
mod words;

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer};

pub use amounts::*;
pub use database_url::*;
pub use identity::*;
pub use pem::*;
pub use places::*;
pub use volatile::*;
pub use words::*;

use crate::pattern::{Pattern, Template};

/// Reads a value through `FromStr`. Numbers and booleans are read as text too, so that `ttl = 60`
/// gets a hint about its unit and not a type error.
struct FromStrVisitor<T> {
    expected: &'static str,
    value: PhantomData<T>,
}

impl<T: FromStr<Err = String>> de::Visitor<'_> for FromStrVisitor<T> {
    type Value = T;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.expected)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.trim().parse().map_err(E::custom)
    }

    fn visit_bool<E: de::Error>(self, switch: bool) -> Result<T, E> {
        self.visit_str(&switch.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

/// Implements `Deserialize` and `JsonSchema` through `FromStr`. Each line has the type, a JSON type
/// that it accepts besides strings, if any, and the description for errors and the schema.
macro_rules! typed {
    ($($type:ty $(| $other:literal)?: $expected:literal,)*) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": ["string" $(, $other)?], "description": $expected })
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input.deserialize_any(FromStrVisitor { expected: $expected, value: PhantomData })
            }
        }
    )*};
}

typed! {
    ConfigDuration: "a duration, like \"60s\"",
    Size: "a size, like \"8MiB\"",
    Fraction | "number": "a number from 0 to 1",
    Probability | "number": "a number from 0 to 1",
    Address: "an address, like \"127.0.0.1:8080\"",
    Network: "a network, like \"10.0.0.0/8\"",
    HostName: "a host, like \"api.example.com\"",
    OriginUrl: "a URL, like \"http://127.0.0.1:3000\"",
    WebOrigin: "a scheme and a host, like \"https://app.example.com\", or \"*\"",
    RedisUrl: "a URL, like \"redis://127.0.0.1:6379\"",
    DatabaseUrl: "a URL, like \"postgres://user:password@127.0.0.1/shop\"",
    Namespace: "a name, like \"herdgate\"",
    Field: "\"header:NAME\" or \"cookie:NAME\"",
    Identity: "\"header:NAME\", \"cookie:NAME\", \"query:NAME\" or \"address\"",
    Volatile: "a field like \"reply.generated_at\", or \"header:NAME\"",
    Pattern: "a path, like \"/albums/{id}\"",
    Template: "text, like \"album:{id}\"",
    Name: "a header name, like \"X-Version\"",
    Token: "a token in quotes",
    Text: "text in quotes",
    Glob: "a name, like \"utm_*\"",
    Prefix: "a path, like \"/v1\"",
    ReadMethod: "a method, like \"GET\"",
    Url: "a path or a URL, like \"/albums/1\"",
    Secret: "text in quotes",
    Word | "number": "text or a number",
    Expression: "a regular expression, like '[a-z]+'",
    Rate: "a rate, like \"100/s\"",
    AccessLog | "boolean": "true, false, \"text\" or \"json\"",
    LogFormat: "\"text\" or \"json\"",
    Status | "integer": "a status, like 200",
    Certificates: "a file, like \"ca.pem\"",
    PrivateKey: "a file, like \"key.pem\"",
    PublicKey: "a file, like \"issuer.pem\", or the PEM text itself",
    TextOrFalse | "boolean": "text in quotes, or false",
}

/// One string, or a list of them.
#[derive(Clone, Debug, PartialEq)]
pub struct OneOrMore<T>(pub Vec<T>);

impl<T: JsonSchema> JsonSchema for OneOrMore<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("OneOrMore{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let one = generator.subschema_for::<T>();
        json_schema!({ "anyOf": [one, { "type": "array", "items": one }] })
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMore<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Either<T> {
            type Value = Vec<T>;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("a string or a list of strings")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
                T::deserialize(text.into_deserializer()).map(|one| vec![one])
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(list))
            }
        }

        input.deserialize_any(Either(PhantomData)).map(Self)
    }
}
