//! The names of keys and channels in Redis. They are part of the stored format.
//!
//! The format is version 1. A value that is damaged or of an unknown version is a miss. Requests
//! are not stored: `KEY`, `VARIANT`, `CALLER` and `NAME` are BLAKE3 digests.
//!
//! | Key | Type | Holds |
//! |---|---|---|
//! | `NAMESPACE:v1:{KEY}` | hash | `entry:VARIANT` (see `src/entry/encoding.rs`), `stamp:VARIANT` (its id and Redis's time of writing), `checked:VARIANT` (how far in the log it is known to be valid: see `src/redis/fleet/checked.rs`), `latest`, `vary`. At most 32 variants. |
//! | `NAMESPACE:v1:{KEY}:lease:VARIANT` | string | The fetch lock's token |
//! | `NAMESPACE:v1:{KEY}:waiters:VARIANT` | hash | Whom to wake, and the last failure |
//! | `NAMESPACE:v1:{KEY}:pass:VARIANT` | string | The hit-for-miss marker, with its reason, and whether stored entries stay |
//! | `NAMESPACE:v1:{KEY}:full:VARIANT` | string | Nothing; it says that Redis had no room for the entry |
//! | `NAMESPACE:v1:{KEY}:throttle:CALLER` | string | Nothing; it lives for as long as a `Retry-After` |
//! | `NAMESPACE:v1:{upstream:NAME}:slots`, `:calls`, `:line` | sorted set, hashes | The fleet's slots, its calls within the quota's period, and the instances that wait |
//! | `NAMESPACE:v1:{database:NAME}:follower`, `:asks`, `:answers` | string, hashes | Who follows a database, and the barriers on their way to it and back |
//! | `{NAMESPACE:invalidations}:v1:log` | stream | Purges (see `src/protocol/record.rs`). A record that cannot be read purges everything. |
//! | `{NAMESPACE:invalidations}:v1:summary` | string | One instance's tombstones (see `src/purge/tombstones/summary.rs`) |
//! | `{NAMESPACE:invalidations}:v1:state` | hash | The epoch, and the end of the log |
//! | `{NAMESPACE:invalidations}:v1:members`, `:positions` | sorted set, hash | The instances; how far each has read, and its version |
//! | `{NAMESPACE:invalidations}:v1:replicas` | hash | The primary's replicas, and whether each must acknowledge |
//! | `NAMESPACE:v1:ended` | sorted set | Digests of the JWTs that have ended, by their `exp` |
//! | `NAMESPACE:v1:reports` | hash | Each member's address, traffic and recent routes, as JSON, for the dashboard |
//! | `NAMESPACE:v1:writes` | sorted set | The writes under way, only where a route has `verify` |
//!
//! All but the `invalidations` keys expire. An entry's age is measured by Redis's clock and by each
//! instance's monotonic clock, so the instances' wall clocks need not agree.

use super::VariantKey;
use crate::config::file;
use crate::config::values::Namespace;
use crate::protocol::LogKeys;
use crate::store::ThrottleKey;

pub struct KeyNames {
    namespace: Namespace,
    pub instance: String,
    /// Where this instance is woken.
    pub own_channel: String,
    pub log: LogKeys,
}

impl KeyNames {
    pub fn new(settings: &file::Redis, instance: String) -> Self {
        let log = LogKeys::new(settings);
        let own_channel = format!("{}{instance}", log.channels);
        Self { namespace: settings.namespace.clone(), own_channel, instance, log }
    }

    /// What the fleet calls itself in `CDN-Loop`.
    pub fn fleet(&self) -> String {
        if self.namespace == Namespace::default() {
            return self.namespace.0.clone();
        }
        format!("herdgate.{}", self.namespace.0.replace(':', "."))
    }

    pub fn summary(&self) -> String {
        format!("{{{}}}:v1:summary", self.log.inbox())
    }

    pub fn writes(&self) -> String {
        format!("{}:v1:writes", self.namespace.0)
    }

    pub fn ended_tokens(&self) -> String {
        format!("{}:v1:ended", self.namespace.0)
    }

    pub fn reports(&self) -> String {
        format!("{}:v1:reports", self.namespace.0)
    }

    /// An upstream's slots, its calls and the instances that wait. The name is hashed, since it may
    /// hold any character.
    pub fn limits(&self, upstream: &str) -> [String; 3] {
        let digest = &blake3::hash(upstream.as_bytes()).to_hex()[..16];
        ["slots", "calls", "line"]
            .map(|part| format!("{}:v1:{{upstream:{digest}}}:{part}", self.namespace.0))
    }

    /// The lock of a database's follower, the asks that it has yet to take, and its answers.
    #[cfg(feature = "database")]
    pub fn barriers(&self, identity: &str) -> [String; 3] {
        let digest = &blake3::hash(identity.as_bytes()).to_hex()[..16];
        ["follower", "asks", "answers"]
            .map(|part| format!("{}:v1:{{database:{digest}}}:{part}", self.namespace.0))
    }

    /// In the Cluster slot of the key's entries.
    pub fn throttle(&self, ThrottleKey { key, caller }: ThrottleKey) -> String {
        format!("{}:v1:{{{key}}}:throttle:{caller:x}", self.namespace.0)
    }

    /// The entries, the fetch lock, its waiters, the hit-for-miss marker, and the note that Redis had
    /// no room. The braces keep them in one Cluster slot.
    pub fn of(&self, variant_key: &VariantKey) -> [String; 5] {
        let key = variant_key.keyed.key.to_string();
        let entries = [&self.namespace.0, ":v1:{", &key, "}"].concat();
        let variant = variant_key.variant.to_string();
        let suffix = if variant_key.keyed.credentials.are_unkeyed() { ":credentials" } else { "" };
        let lock = [&entries, ":lease:", &variant].concat();
        let waiters = [&entries, ":waiters:", &variant].concat();
        let marker = [&entries, ":pass:", &variant, suffix].concat();
        let full = [&entries, ":full:", &variant].concat();
        [entries, lock, waiters, marker, full]
    }
}
