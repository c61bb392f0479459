//! An `[auth.NAME]` table.

use http::header::AUTHORIZATION;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::rules::HeaderRules;
use crate::config::values::{
    Certificates, ConfigDuration, Field, PublicKey, Secret, TextOrFalse, Url,
};
use crate::pattern::Template;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a named table, like [auth.users]")]
pub struct Auth {
    /// herdgate verifies the token.
    pub jwt: Option<Jwt>,
    /// The origin is asked, and the members of its JSON reply are the claims.
    pub check: Option<Check>,
    /// Where a request carries the credential.
    pub from: Field,
}

impl Default for Auth {
    fn default() -> Self {
        Self { jwt: None, check: None, from: Field::Header(AUTHORIZATION) }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table, like { jwks_url = \"https://id.example/keys\", issuer = \"https://id.example\", audience = \"api\" }"
)]
pub struct Jwt {
    /// Where the issuer publishes its keys.
    pub jwks_url: Option<Url>,
    /// Replaces the system's roots for `jwks_url`.
    pub ca: Option<Certificates>,
    /// For HS256, HS384 and HS512.
    pub secret: Option<Secret>,
    /// RSA, EC or Ed25519.
    pub public_key: Option<PublicKey>,
    /// What `iss` must be. With false, a token must have none.
    pub issuer: Option<TextOrFalse>,
    /// What `aud` must be or list. With false, a token must have none.
    pub audience: Option<TextOrFalse>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table, like { path = \"/whoami\" }")]
pub struct Check {
    /// Answers 200 and a JSON object only for a valid credential.
    pub path: Url,
    /// How long the answer is trusted.
    pub ttl: Option<ConfigDuration>,
    /// Labels for purging the answer, like `user:{claim.id}`.
    #[serde(default)]
    pub tags: Vec<Template>,
    /// By default, that of the first route that uses it.
    pub upstream: Option<String>,
    /// Changes on the way to the origin.
    #[serde(default)]
    pub request_headers: HeaderRules,
}
