//! A digest of the route settings that decide what may be shared and how it is tagged. It is part of
//! every key, so entries stored under other settings are never found.
//!
//! Lifetimes are left out: changing them should not empty the cache. A setting at its default adds
//! nothing, so that a new setting does not change existing keys.

use std::collections::BTreeSet;

use super::file::{ParamType, Scope, Upstream};
use super::values::Field;
use super::{Check, Route, SharedBy};
use crate::pattern::Shape;

struct Fingerprint(blake3::Hasher);

impl Fingerprint {
    fn add(&mut self, setting: &str, values: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        for value in values {
            self.0
                .update(format!("{setting}={}:", value.as_ref().len()).as_bytes())
                .update(value.as_ref());
        }
    }

    fn finish(self) -> [u8; 16] {
        let mut digest = [0; 16];
        self.0.finalize_xof().fill(&mut digest);
        digest
    }
}

pub fn of(route: &Route, upstream: &Upstream) -> [u8; 16] {
    let rules = &route.rules;
    let key = &route.key;
    let mut print = Fingerprint(blake3::Hasher::new());
    let url = upstream.url.0.first();
    print.add("upstream", [&route.upstream]);
    print.add("base", url.map(|url| &url.base).filter(|base| !base.is_empty()));
    if !upstream.preserve_host {
        // The client's host is then not in the key, so only this tells two origins apart.
        print.add("own-host", upstream.url.0.iter().map(|url| url.authority.as_str()).min());
    }
    print.add("host", route.hosts.iter().map(|host| &host.0));
    print.add("key-version", key.version.iter().map(|version| &version.0));
    print.add("strip-prefix", &route.strip_prefix);
    let switches = [
        ("ttl", rules.ttl.is_some()),
        ("negative-ttl", rules.negative_ttl.is_some()),
        ("guess-lifetime", rules.guess_lifetime),
        ("public", route.scope == Scope::Public),
        ("user", route.scope == Scope::User),
        ("ignore-freshness", rules.ignore_freshness),
        ("ignore-no-store", rules.ignore_no_store),
        ("ignore-private", rules.ignore_private),
        ("negotiation", route.distrusts_vary()),
        ("strip-credentials", rules.strip_credentials),
        ("identity-address", route.identity.address),
        ("ignore-case", key.ignore_case),
        ("folded-tags", route.folds_tags_from_body()),
        ("only-query", key.only_query.is_some()),
        ("known-query", route.known_query.is_some()),
    ];
    print.add("switch", switches.into_iter().filter(|(_, on)| *on).map(|(name, _)| name));
    print.add("identity-query", &route.identity.parameters);
    for identity in &route.identity.fields {
        match identity {
            Field::Header(name) => print.add("identity-header", [name]),
            Field::Cookie(name) => print.add("identity-cookie", [name]),
        }
    }
    print.add("ignore-query", key.ignore_query.iter().map(|glob| glob.0.pattern()));
    print.add("only-query", key.only_query.iter().flatten().map(|glob| glob.0.pattern()));
    print.add("known-query", route.known_query.iter().flatten());
    print.add("key-header", key.headers.iter().map(|name| &name.0));
    print.add("ignore-header", key.ignore_headers.iter().map(|name| &name.0));
    print.add("request-header", route.request_headers.names());
    print.add("request-value", route.request_headers.set.values().map(|value| &value.0));
    print.add("tag", route.tags.iter().map(|tag| format!("{tag} {}", route.pattern)));
    let typed = route.params.iter().filter(|(_, param)| param.kind != ParamType::String);
    print.add("typed", typed.map(|(name, param)| format!("{name} {}", param.kind.described())));
    print.add(
        "exists",
        route.exists.iter().map(|exists| format!("{} {}", exists.filter, exists.key)),
    );
    print.add("version", &route.version_header);
    if let Some(auth) = &route.auth {
        let sharing = match auth.shared_by {
            SharedBy::Claims => "claims",
            SharedBy::Subject => "subject",
            SharedBy::Credential => "credential",
        };
        print.add("auth", [&auth.name, &auth.authority, sharing]);
        print.add("claim", &auth.claims);
    }
    // An entry has labels only for the open `invalidates` that existed when it was stored.
    print.add("open-invalidates", route.globals.open_invalidates_digest);
    print.finish()
}

pub fn of_shapes(shapes: &BTreeSet<Shape>) -> Option<[u8; 16]> {
    if shapes.is_empty() {
        return None;
    }
    let mut print = Fingerprint(blake3::Hasher::new());
    print.add("shape", shapes.iter().map(Shape::to_string));
    Some(print.finish())
}

pub fn with_check(plain: [u8; 16], check: &Check) -> [u8; 16] {
    let mut print = Fingerprint(blake3::Hasher::new());
    print.add("check", [plain]);
    print.add("claim", &check.claims);
    print.finish()
}
