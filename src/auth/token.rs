//! One JWT in its compact form (RFC 7519), and the checks that need no key.

use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::config::Jwt;
use crate::policy::Reason;
use crate::route::credentials::time_of;
use crate::route::{Claims, Members};

/// Where issuers say whether it is an access, refresh or identity token.
const KIND_CLAIMS: &[&str] = &["typ", "type", "token_type", "token_use"];

/// A token whose signature has yet to be verified.
pub struct UnverifiedToken<'a> {
    pub header: TokenHeader,
    pub signed: &'a [u8],
    pub signature: Vec<u8>,
    pub claims: Claims,
    pub not_before: SystemTime,
    pub expires: SystemTime,
}

/// Members that name or hold a key, such as `jku` and `jwk`, are never read.
#[derive(Deserialize)]
pub struct TokenHeader {
    pub alg: String,
    pub kid: Option<String>,
    typ: Option<String>,
    crit: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum AudienceClaim {
    One(String),
    Many(Vec<String>),
}

impl<'a> UnverifiedToken<'a> {
    /// `credential` may begin with a scheme, such as `Bearer`.
    pub fn read(credential: &'a [u8], settings: &Jwt) -> Result<Self, Reason> {
        // Python puts quotes around a cookie with a space in it.
        let unquoted = credential.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
        let credential = unquoted.unwrap_or(credential);
        let start = memchr::memrchr(b' ', credential).map_or(0, |space| space + 1);
        let (scheme, compact) = credential.split_at(start);
        let pieces: Vec<_> = compact.splitn(4, |&byte| byte == b'.').collect();
        let [header, payload, signature] = pieces[..] else { return Err(Reason::TokenMalformed) };
        let signed = &compact[..header.len() + 1 + payload.len()];

        let header: TokenHeader = parse(&decode(header)?)?;
        // `crit` lists extensions that a reader must understand, and we support none.
        if header.crit.is_some() {
            return Err(Reason::TokenMalformed);
        }
        let payload = decode(payload)?;
        let members: Members = parse(&payload)?;
        check_parties(&members, settings)?;
        // RFC 7800: such a token is valid only with proof of a key, which the origin checks on each
        // request.
        if members.contains_key("cnf") {
            return Err(Reason::TokenBound);
        }

        let mut claims = Claims::pick(&members, &settings.claims);
        claims.kind = kind(scheme, &header, &members);
        claims.subject = subject(&members);
        Ok(Self {
            header,
            signed,
            signature: decode(signature)?,
            claims,
            not_before: time_of(member(&members, "nbf")?.unwrap_or(0.0)),
            expires: time_of(member(&members, "exp")?.ok_or(Reason::TokenMalformed)?),
        })
    }
}

fn check_parties(members: &Members, settings: &Jwt) -> Result<(), Reason> {
    if member(members, "iss") != Ok(settings.issuer.clone()) {
        return Err(Reason::TokenIssuer);
    }
    let is_for_us = match (member(members, "aud"), &settings.audience) {
        (Ok(Some(AudienceClaim::One(audience))), Some(ours)) => audience == *ours,
        (Ok(Some(AudienceClaim::Many(audiences))), Some(ours)) => audiences.contains(ours),
        (Ok(None), None) => true,
        _ => false,
    };
    if is_for_us { Ok(()) } else { Err(Reason::TokenAudience) }
}

fn kind(scheme: &[u8], header: &TokenHeader, members: &Members) -> [u8; 16] {
    let stated = KIND_CLAIMS.iter().map(|name| members.get(*name).map_or("", |value| value.get()));
    let texts = [header.alg.as_str(), header.typ.as_deref().unwrap_or_default()];
    digest(texts.into_iter().chain(stated).map(str::as_bytes).chain([scheme]))
}

/// A digest of `sub` and all other lasting claims: one subject may hold tokens with different rights.
fn subject(members: &Members) -> Option<[u8; 16]> {
    let sub = members.get("sub")?;
    if matches!(sub.get(), "null" | r#""""#) {
        return None;
    }
    let lasting = members.iter().filter(|(name, _)| !Claims::is_volatile(name));
    Some(digest(lasting.flat_map(|(name, value)| [name.as_bytes(), value.get().as_bytes()])))
}

fn digest<'a>(fields: impl Iterator<Item = &'a [u8]>) -> [u8; 16] {
    let mut hasher = blake3::Hasher::new();
    for field in fields {
        hasher.update(&(field.len() as u64).to_le_bytes()).update(field);
    }
    let mut digest = [0; 16];
    hasher.finalize_xof().fill(&mut digest);
    digest
}

fn member<T: DeserializeOwned>(members: &Members, name: &str) -> Result<Option<T>, Reason> {
    members.get(name).map(|value| parse(value.get().as_bytes())).transpose()
}

fn decode(piece: &[u8]) -> Result<Vec<u8>, Reason> {
    URL_SAFE_NO_PAD.decode(piece).map_err(|_| Reason::TokenMalformed)
}

fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Reason> {
    serde_json::from_slice(json).map_err(|_| Reason::TokenMalformed)
}
