//! The names of keys and channels in Redis. They are part of the stored format.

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
        let entries = format!("{}:v1:{{{}}}", self.namespace.0, variant_key.keyed.key);
        let variant = variant_key.variant;
        let suffix = if variant_key.keyed.credentials.are_unkeyed() { ":credentials" } else { "" };
        let lock = format!("{entries}:lease:{variant}");
        let waiters = format!("{entries}:waiters:{variant}");
        let marker = format!("{entries}:pass:{variant}{suffix}");
        let full = format!("{entries}:full:{variant}");
        [entries, lock, waiters, marker, full]
    }
}
