//! An API that answers by tenant, and the tokens that it accepts.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use jsonwebtoken::{EncodingKey, Header};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::lab::{Call, Gate, Lab, Reply, Request, get, ok, request, status, until};

pub const SECRET: &str = "a secret of more than thirty-two bytes";

/// The names in `auth_tables`.
pub const BOTH: [&str; 2] = ["users", "sessions"];

/// `users` verifies tokens, and `sessions` asks the shop.
pub fn auth_tables() -> String {
    format!(
        "auth.users.jwt = {{ secret = '{SECRET}', issuer = 'https://id.test', audience = 'api' }}
         auth.sessions.check = {{ path = '/whoami', ttl = '10m', tags = ['user:{{claim.sub}}'] }}"
    )
}

pub fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

pub async fn until_past(time: f64) {
    until("a token to expire", async || now() > time).await;
}

/// Valid claims of ann's, with these changed. Null removes one.
pub fn claims(changes: Value) -> Value {
    let mut claims = json!({
        "iss": "https://id.test", "aud": "api", "sub": "ann", "tenant": "north",
        "exp": now() as u64 + 600, "jti": fastrand::u64(..).to_string(),
    });
    let members = claims.as_object_mut().unwrap();
    members.extend(changes.as_object().unwrap().clone());
    members.retain(|_, value| !value.is_null());
    claims
}

pub fn sign(claims: &Value, secret: &str) -> String {
    let key = EncodingKey::from_secret(secret.as_bytes()).unwrap();
    jsonwebtoken::encode(&Header::default(), claims, &key).unwrap()
}

pub fn read_as(credential: &str, target: &str) -> Request {
    get(target).header("Authorization", &format!("Bearer {credential}"))
}

pub fn post_as(credential: &str, target: &str) -> Request {
    request("POST", target).header("Authorization", &format!("Bearer {credential}"))
}

/// `/whoami` gives the caller's claims, and `/logout` ends the credential. A read of `/me` gives the
/// subject, and any other read `"TENANT VERSION"`. A write adds one to the tenant's version.
#[derive(Clone, Default)]
pub struct Shop(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    valid: HashMap<String, Value>,
    versions: HashMap<String, u64>,
}

impl Shop {
    /// A lab with `auth_tables` and these routes, in front of a new shop.
    pub async fn open(nodes: usize, routes: &str) -> (Lab, Self) {
        let builder = Lab::builder().nodes(nodes).config(&auth_tables()).config(routes);
        let (lab, shop) = (builder.start_ready().await, Self::default());
        shop.hold(&lab, "/*").open();
        (lab, shop)
    }

    /// The shop's answer is made when the call arrives, and sent when the gate opens.
    pub fn hold(&self, lab: &Lab, path: &str) -> Gate {
        let shop = self.clone();
        lab.origin.hold(path, move |call: &Call| shop.answer(call))
    }

    pub fn token(&self, changes: Value) -> String {
        let claims = claims(changes);
        self.accept(sign(&claims, SECRET), claims)
    }

    pub fn session(&self, changes: Value) -> String {
        self.accept(format!("opaque-{:x}", fastrand::u128(..)), claims(changes))
    }

    /// `auth` is one of `BOTH`.
    pub fn credential(&self, auth: &str, changes: Value) -> String {
        if auth == "users" { self.token(changes) } else { self.session(changes) }
    }

    pub fn accept(&self, credential: String, claims: Value) -> String {
        self.0.lock().valid.insert(credential.clone(), claims);
        credential
    }

    /// Behind the proxy's back.
    pub fn revoke(&self, credential: &str) {
        self.0.lock().valid.remove(credential);
    }

    pub fn answer(&self, call: &Call) -> Reply {
        let in_cookie = || {
            let line = call.header("Cookie")?;
            line.split("; ").find_map(|cookie| cookie.strip_prefix("session=")).map(Into::into)
        };
        let shown = call.header("Authorization").map(|line| line.replace("Bearer ", ""));
        let (shown, mut state) = (shown.or_else(in_cookie).unwrap_or_default(), self.0.lock());
        let is_current = |claims: &&Value| claims["exp"].as_f64() > Some(now());
        let Some(claims) = state.valid.get(&shown).filter(is_current).cloned() else {
            return status(401).header("WWW-Authenticate", "Bearer").body("sign in");
        };
        let tenant = claims["tenant"].to_string().replace('"', "");
        let reply = match (call.method.as_str(), call.path()) {
            (_, "/whoami") => ok(claims.to_string()).cache_control("no-store"),
            (_, "/logout") => {
                state.valid.remove(&shown);
                ok("bye")
            }
            ("GET", "/me") => ok(claims["sub"].to_string()),
            (method, _) => {
                let version = state.versions.entry(tenant.clone()).or_default();
                *version += u64::from(method != "GET");
                ok(format!("\"{tenant} {version}\""))
            }
        };
        reply.header("Vary", "Authorization, Cookie")
    }
}

pub fn calls_to(lab: &Lab, path: &str) -> usize {
    lab.origin.calls().iter().filter(|call| call.path() == path).count()
}
