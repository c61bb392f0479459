//! The names by which a purge finds entries. They are part of the stored format.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Purger;
use crate::config::file::Scope;
use crate::config::{Globals, NameId, PurgeRules, Route};
use crate::pattern::Shape;
use crate::route::{Request, credentials};

/// Prefixes deeper than this share one label.
const MAX_DEPTH: usize = 16;

/// Room for this many labels is enough for most entries.
pub(super) const USUAL_PER_ENTRY: usize = 24;

const FILTER_BITS: u64 = 0xffff << 48;

/// The high halves of labels whose low half is a `PurgeRules`: one for log records, one for entries.
const RECORD_RULES: u32 = u32::from_be_bytes(*b"rule");
const ENTRY_RULES: u32 = u32::from_be_bytes(*b"made");

/// The high halves of labels that name a `Purger`. The low half has a serial number and a `NameId`.
const BY_OTHER: u32 = u32::from_be_bytes(*b"by ?");
const BY_WRITE: u32 = u32::from_be_bytes(*b"by w");
const BY_TABLE: u32 = u32::from_be_bytes(*b"by t");

/// A digest, so no URL reaches Redis. A collision only purges too much.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Label(u64);

/// Which host names a path's label stands for.
#[derive(Clone, Copy)]
pub enum Hosts<'a> {
    /// Every entry has these labels.
    Every,
    /// A host name, without its port.
    One(&'a str),
    /// Entries whose key leaves the host out, so that they serve any host.
    Unkeyed,
    /// Entries whose lifetime is ours, on any host.
    OurLifetime,
}

impl Label {
    /// Every entry has it, without listing it.
    pub const ALL: Self = Self(0);

    /// On entries whose lifetime is ours. A write with no rule purges it. Version 0.2 has no entry
    /// with it, but reads it as rules that it does not know, and so purges all that it holds.
    pub const WIDE: Self = Self((RECORD_RULES as u64) << 32 | u32::from_be_bytes(*b"wide") as u64);

    /// Purges nothing. It is in the record of each write that purges widely.
    pub(super) const WIDE_WRITE: Self = Self(u64::from_be_bytes(*b"widewrit"));

    /// On entries that the operator has warmed, which go to private and public clients alike.
    pub const WARMED: Self = Self(u64::from_be_bytes(*b"warmed  "));

    /// On entries that were stored under the current rules for sharing. Version 0.2 does not set it.
    pub const SHARING_RULES: Self = Self(u64::from_be_bytes(*b"sharing3"));

    /// On entries with a query name outside their route's `known_query`. Every write and row purges it.
    pub const ANY_CHANGE: Self = Self(u64::from_be_bytes(*b"changed "));

    /// Purges nothing. It is in each record that has a `tripped` label.
    pub(super) const ANY_TRIPPED: Self = Self(u64::from_be_bytes(*b"tripped "));

    /// On the entries of a route with `verify`.
    pub(super) fn route(route: &Route) -> Self {
        Self::of("route", Hosts::Every, &route.name)
    }

    /// Purges nothing. It records that the route has had a wrong hit under these rules.
    pub(super) fn tripped(route: &Route, rules: PurgeRules) -> Self {
        Self::of(
            "tripped",
            Hosts::Every,
            &format!("{} {} {:?}", route.name, rules.0, route.volatile),
        )
    }

    fn of(kind: &str, hosts: Hosts, text: &str) -> Self {
        Self::of_pieces(kind, hosts, &[text])
    }

    fn of_pieces(kind: &str, hosts: Hosts, text: &[&str]) -> Self {
        let host = match hosts {
            Hosts::Every => "",
            Hosts::One(name) => name,
            Hosts::Unkeyed => "*",
            Hosts::OurLifetime => "/",
        };
        let mut bytes = SmallVec::<[u8; 256]>::new();
        for piece in [kind, " ", host, " "].iter().chain(text) {
            bytes.extend_from_slice(piece.as_bytes());
        }
        Self(xxh3_64(&bytes))
    }

    /// The path or tag itself and, with `any_case`, its case-insensitive form.
    pub fn spellings(text: &str, any_case: bool) -> impl Iterator<Item = Cow<'_, str>> {
        // No path or tag starts with a space, so this form never matches a case-sensitive route.
        let folded = any_case.then(|| format!(" {}", text.to_ascii_lowercase()).into());
        std::iter::once(text.into()).chain(folded)
    }

    pub fn tag(tag: &str) -> Self {
        Self::of("tag", Hosts::Every, tag)
    }

    /// On entries with a tag of this shape. A write that cannot fill in the shape purges it.
    pub(super) fn any_tag(shape: &Shape) -> Self {
        Self::of("any-tag", Hosts::Every, &shape.to_string())
    }

    /// On entries whose own tag of this shape was not filled in. Any tag of the shape purges it.
    pub(super) fn unfilled_tag(shape: &Shape) -> Self {
        Self::of("unfilled-tag", Hosts::Every, &shape.to_string())
    }

    /// On entries that depend on this credential. BLAKE3 comes first because XXH3 can be reversed.
    pub fn credential(value: &[u8]) -> Self {
        Self::of("credential", Hosts::Every, &blake3::hash(credentials::essence(value)).to_hex())
    }

    /// One for each credential that an entry for this read depends on.
    pub fn of_keyed_credentials(route: &Route, request: &Request) -> Vec<Self> {
        if route.scope != Scope::User {
            let values = credentials::values_in_query(&request.target, &route.identity.parameters);
            return values.map(|value| Self::credential(&value)).collect();
        }
        let shared = route.shared_credential();
        let shared = shared.and_then(|from| credentials::only(from, &request.headers).ok());
        let values = credentials::identifying(&route.globals, request);
        let keyed = values.iter().filter(|value| Some(&value[..]) != shared);
        keyed.map(|value| Self::credential(value)).collect()
    }

    /// A normal path, with any query.
    pub fn path(hosts: Hosts, path: &str) -> Self {
        Self::of("path", hosts, path)
    }

    /// A normal path with one query, in the form that keys use.
    pub fn url(hosts: Hosts, path: &str, query: &str) -> Self {
        Self::of_pieces("url", hosts, &[path, "?", query])
    }

    /// All that lies below a normal path which ends in a slash.
    pub fn below(hosts: Hosts, folder: &str) -> Self {
        Self::of("below", hosts, folders(folder).last().unwrap_or(folder))
    }

    /// The entries of one key, and so of one user.
    pub fn key(key: &crate::route::Key) -> Self {
        Self::of("key", Hosts::Every, &key.to_string())
    }

    /// Purges nothing. It records a DELETE, after which versions start again.
    pub fn deleted(path: &str) -> Self {
        Self::of("deleted", Hosts::Every, path)
    }

    /// Marks an id as existing, and purges the 404s that were stored for it.
    /// The top 16 bits identify the filter, so that each filter can pick its ids out of the log.
    pub fn id(filter: &str, id: &str) -> Self {
        let seed = xxh3_64(filter.as_bytes());
        Self(seed & FILTER_BITS | xxh3_64_with_seed(id.as_bytes(), seed) & !FILTER_BITS)
    }

    /// The id that a route's `exists` reads from a path.
    pub fn id_in(route: &Route, path: &str) -> Option<Self> {
        let exists = route.exists.as_ref()?;
        let id = match exists.key.only_name() {
            Some(name) => route.parameter(path, name)?,
            None => Cow::Owned(exists.key.fill(|name| route.parameter(path, name))?),
        };
        Some(Self::id(&exists.filter, &id))
    }

    pub fn may_be_id_in(self, filter: &str) -> bool {
        (self.0 ^ xxh3_64(filter.as_bytes())) & FILTER_BITS == 0
    }

    /// Records that new ids exist, without saying which.
    pub fn unknown_ids(filter: &str) -> Self {
        Self::of("unknown-ids", Hosts::Every, filter)
    }

    /// In a record, says by which rules its other labels were worked out.
    pub fn record_rules(rules: PurgeRules) -> Self {
        Self(u64::from(RECORD_RULES) << 32 | u64::from(rules.0))
    }

    /// On an entry, says by which rules it was labelled.
    pub fn entry_rules(rules: PurgeRules) -> Self {
        Self(u64::from(ENTRY_RULES) << 32 | u64::from(rules.0))
    }

    pub fn as_record_rules(self) -> Option<PurgeRules> {
        let is_rules = self.0 >> 32 == u64::from(RECORD_RULES) && self != Self::WIDE;
        is_rules.then_some(PurgeRules(self.0 as u32))
    }

    /// The labels that make a purge wide: `WIDE`, and the tags that every route has.
    pub fn all_wide(globals: &Globals) -> Vec<Self> {
        let spellings = globals.universal_tags.iter().flat_map(|tag| Self::spellings(tag, true));
        spellings.map(|tag| Self::tag(&tag)).chain([Self::WIDE]).collect()
    }

    /// Purges nothing. Only the low bits of `serial` are kept.
    pub(super) fn purger(purger: Purger, serial: u32) -> Self {
        let (kind, NameId(name)) = match purger {
            Purger::Other => (BY_OTHER, NameId(0)),
            Purger::Write(route) => (BY_WRITE, route),
            Purger::Table(table) => (BY_TABLE, table),
        };
        Self(u64::from(kind) << 32 | u64::from(serial << NameId::BITS | name))
    }

    pub fn as_purger(self) -> Option<Purger> {
        match (self.0 >> 32) as u32 {
            BY_OTHER => Some(Purger::Other),
            BY_WRITE => Some(Purger::Write(NameId::from_low_bits(self.0))),
            BY_TABLE => Some(Purger::Table(NameId::from_low_bits(self.0))),
            _ => None,
        }
    }

    pub fn to_bytes(self) -> [u8; 8] {
        self.0.to_le_bytes()
    }

    /// The labels that an entry has by its URL.
    pub fn of_entry(known_as: &[Hosts], path: &str, query: &str) -> Vec<Self> {
        let mut labels = Vec::with_capacity(USUAL_PER_ENTRY);
        for &hosts in [Hosts::Every].iter().chain(known_as) {
            labels.push(Self::path(hosts, path));
            labels.push(Self::url(hosts, path, query));
            labels.extend(folders(path).map(|folder| Self::of("below", hosts, folder)));
        }
        labels
    }
}

/// `/a/b` lies in `/` and `/a/`.
fn folders(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').take(MAX_DEPTH).map(|(slash, _)| &path[..=slash])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_keep_their_stored_values() {
        let labels = [
            Label::tag("a"),
            Label::url(Hosts::One("h"), "/a", "b"),
            Label::below(Hosts::Unkeyed, "/a/"),
        ];
        let expected =
            ["tag  a", "url h /a?b", "below * /a/"].map(|text| Label(xxh3_64(text.as_bytes())));
        assert_eq!(labels, expected);
        assert_eq!(Label::record_rules(PurgeRules(7)).0, 0x7275_6c65_0000_0007);
        assert_eq!(Label::entry_rules(PurgeRules(7)).0, 0x6d61_6465_0000_0007);
        let seed = xxh3_64(b"f");
        assert_eq!(
            Label::id("f", "7").0,
            seed >> 48 << 48 | xxh3_64_with_seed(b"7", seed) << 16 >> 16
        );
    }
}
