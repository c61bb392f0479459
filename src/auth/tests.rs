//! The verifier against malformed, forged and revoked tokens.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures_util::FutureExt;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey};
use proptest::prelude::*;
use rcgen::KeyPair;
use serde_json::{Value, json};

use super::Verifier;
use super::key_set::KeySet;
use super::token::UnverifiedToken;
use crate::config::{Jwt, KeySource};
use crate::policy::Reason::{self, *};
use crate::purge::{Change, Label, PurgeTable};

const SECRET: &[u8] = b"a secret of more than thirty-two bytes";

fn settings(key: DecodingKey) -> Jwt {
    let issuer = Some("https://id.test".into());
    let audience = Some("api".into());
    Jwt { keys: KeySource::Fixed(key), issuer, audience, claims: vec!["tenant".into()] }
}

fn with_secret() -> Jwt {
    settings(DecodingKey::from_secret(SECRET).unwrap())
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

/// Valid claims, with these changed. Null removes one.
fn claims(changes: Value) -> Value {
    let mut claims =
        json!({ "iss": "https://id.test", "aud": "api", "sub": "ann", "exp": now() + 600 });
    let members = claims.as_object_mut().unwrap();
    members.extend(changes.as_object().unwrap().clone());
    members.retain(|_, value| !value.is_null());
    claims
}

fn sign(header: &Value, claims: &Value, key: &EncodingKey, algorithm: Algorithm) -> String {
    let signed = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature = jsonwebtoken::crypto::sign(signed.as_bytes(), key, algorithm).unwrap();
    format!("Bearer {signed}.{signature}")
}

fn hs256(header: Value, changes: Value, secret: &[u8]) -> String {
    sign(&header, &claims(changes), &EncodingKey::from_secret(secret).unwrap(), Algorithm::HS256)
}

fn token(changes: Value) -> String {
    hs256(json!({ "alg": "HS256" }), changes, SECRET)
}

fn verdict(settings: &Jwt, credential: &str) -> Result<(), Reason> {
    let verifier = Verifier::new("test", settings, None).unwrap();
    verifier.verify(credential.as_bytes()).now_or_never().unwrap().map(drop)
}

#[test]
fn issuer_audience_and_time_are_required_and_have_no_leeway() {
    for (changes, expected) in [
        (json!({}), Ok(())),
        (json!({ "aud": ["mail", "api"], "nbf": now(), "exp": 1e30 }), Ok(())),
        (json!({ "iss": null }), Err(TokenIssuer)),
        (json!({ "iss": "https://id.test/" }), Err(TokenIssuer)),
        (json!({ "iss": ["https://id.test"] }), Err(TokenIssuer)),
        (json!({ "aud": null }), Err(TokenAudience)),
        (json!({ "aud": [] }), Err(TokenAudience)),
        (json!({ "aud": "api mail" }), Err(TokenAudience)),
        (json!({ "exp": null }), Err(TokenMalformed)),
        (json!({ "exp": "99999999999" }), Err(TokenMalformed)),
        (json!({ "exp": now() }), Err(TokenExpired)),
        (json!({ "exp": -1 }), Err(TokenExpired)),
        (json!({ "nbf": now() + 30 }), Err(TokenExpired)),
        (json!({ "nbf": "0" }), Err(TokenMalformed)),
    ] {
        assert_eq!(verdict(&with_secret(), &token(changes.clone())), expected, "{changes}");
    }
}

#[test]
fn false_for_issuer_or_audience_admits_only_tokens_without_one() {
    let settings = Jwt { issuer: None, audience: None, ..with_secret() };
    assert_eq!(verdict(&settings, &token(json!({ "iss": null, "aud": null }))), Ok(()));
    assert_eq!(verdict(&settings, &token(json!({ "aud": null }))), Err(TokenIssuer));
    assert_eq!(verdict(&settings, &token(json!({ "iss": null }))), Err(TokenAudience));
}

#[test]
fn a_token_cannot_choose_its_algorithm_or_bring_its_key() {
    let ours = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let theirs = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let signing =
        |pair: &KeyPair| EncodingKey::from_ec_pem(pair.serialize_pem().as_bytes()).unwrap();
    let public = ours.public_key_pem();
    let settings = settings(DecodingKey::from_ec_pem(public.as_bytes()).unwrap());
    let es256 = |header, pair| sign(&header, &claims(json!({})), &signing(pair), Algorithm::ES256);
    assert_eq!(verdict(&settings, &es256(json!({ "alg": "ES256" }), &ours)), Ok(()));

    let own_key = Jwk::from_encoding_key(&signing(&theirs), Algorithm::ES256).unwrap();
    let unsigned =
        |alg| es256(json!({ "alg": alg }), &ours).rsplit_once('.').unwrap().0.to_owned() + ".";
    for forged in [
        unsigned("none"),
        unsigned("None"),
        unsigned("ES256"),
        unsigned("ES256") + &URL_SAFE_NO_PAD.encode([0; 64]),
        hs256(json!({ "alg": "HS256" }), json!({}), public.as_bytes()),
        hs256(json!({ "alg": "HS256" }), json!({}), ours.public_key_raw()),
        es256(json!({ "alg": "ES256", "jwk": own_key }), &theirs),
        es256(json!({ "alg": "ES384" }), &ours),
    ] {
        assert_eq!(verdict(&settings, &forged), Err(TokenSignature), "{forged}");
    }
}

#[test]
fn only_the_compact_form_without_extensions_is_read() {
    let good = token(json!({}));
    assert_eq!(verdict(&with_secret(), &format!("\"{good}\"")), Ok(()));
    let critical =
        hs256(json!({ "alg": "HS256", "crit": ["b64"], "b64": false }), json!({}), SECRET);
    for odd in
        [critical, format!("{good}="), format!("{good}.x.y"), format!("{good} "), "a.b".into()]
    {
        assert_eq!(verdict(&with_secret(), &odd), Err(TokenMalformed), "{odd}");
    }
}

#[test]
fn a_published_key_is_used_only_as_its_entry_allows() {
    let pair = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    let key = EncodingKey::from_rsa_pem(pair.serialize_pem().as_bytes()).unwrap();
    let accepts = |changes: Value, alg: &str, kid: Option<&str>| {
        let mut jwk = json!(Jwk::from_encoding_key(&key, Algorithm::RS256).unwrap());
        jwk.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let jwks = json!({ "keys": [{ "kty": "future" }, 7, jwk] }).to_string();
        let header = json!({ "alg": alg, "kid": kid });
        let token = sign(&header, &claims(json!({})), &key, alg.parse().unwrap());
        let token = UnverifiedToken::read(token.as_bytes(), &with_secret()).unwrap();
        KeySet::from_jwks(jwks.as_bytes()).unwrap().has_signed(&token)
    };
    assert!(accepts(json!({ "kid": "a" }), "RS256", Some("a")));
    assert!(accepts(json!({ "kid": "a" }), "RS256", None));
    assert!(accepts(json!({ "alg": null }), "PS512", None));
    assert!(!accepts(json!({ "kid": "a" }), "RS256", Some("b")));
    assert!(!accepts(json!({}), "PS256", None));
    assert!(!accepts(json!({ "use": "enc" }), "RS256", None));
    assert!(!accepts(json!({ "key_ops": ["encrypt"] }), "RS256", None));

    let secret = json!({ "keys": [{ "kty": "oct", "k": URL_SAFE_NO_PAD.encode(SECRET) }] });
    assert_eq!(KeySet::from_jwks(secret.to_string().as_bytes()).unwrap().len(), 0);
}

#[test]
fn a_subjects_tokens_are_alike_only_while_their_rights_and_kind_are() {
    let digests = |credential: String| {
        let claims = UnverifiedToken::read(credential.as_bytes(), &with_secret()).unwrap().claims;
        (claims.subject, claims.kind)
    };
    let usual = digests(token(json!({ "jti": "1" })));
    assert_eq!(digests(token(json!({ "jti": "2", "exp": now() + 9, "iat": 1 }))), usual);
    assert_ne!(digests(token(json!({ "sub": "ben" }))).0, usual.0);
    assert_ne!(digests(token(json!({ "scope": "admin" }))).0, usual.0);
    assert_eq!(digests(token(json!({ "sub": null }))).0, None);
    assert_ne!(digests(token(json!({ "token_type": "refresh" }))).1, usual.1);
    assert_ne!(digests(token(json!({})).replace("Bearer", "Basic")).1, usual.1);
}

#[test]
fn a_refusal_covers_every_spelling_and_outlasts_its_tombstone() {
    let verifier = Verifier::new("test", &with_secret(), None).unwrap();
    let purges = PurgeTable::new();
    let verdict = |credential: &str| {
        let verified = verifier.verify(credential.as_bytes()).now_or_never().unwrap();
        verified.unwrap().claims(&purges).map(drop)
    };
    let purge = |labels: Vec<Label>| {
        let changes: Vec<_> = labels.into_iter().map(Change::Purge).collect();
        purges.change(|tombstones| tombstones.apply_locally(&changes));
    };
    let token = token(json!({}));
    purge(vec![Label::ALL]);
    assert_eq!(verdict(&token), Ok(()));

    purge(vec![Label::credential(token.as_bytes())]);
    assert_eq!(verdict(&token), Err(CredentialRefused));
    assert_eq!(verdict(&token.replace("Bearer", "bearer ")), Err(CredentialRefused));
    purge((0..PurgeTable::CAPACITY).map(|number| Label::tag(&number.to_string())).collect());
    assert_eq!(verdict(&token), Err(CredentialRefused));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_change_to_a_token_leaves_it_valid(place: prop::sample::Index, new in "[ -~]{0,2}") {
        let good = token(json!({ "exp": 4e9 }));
        let mut changed = good.clone();
        let scheme = "Bearer ".len();
        let at = scheme + place.index(good.len() - scheme);
        changed.replace_range(at..=at, &new);
        prop_assume!(!changed.ends_with(&good[scheme..]));
        prop_assert!(verdict(&with_secret(), &changed).is_err());
    }
}
