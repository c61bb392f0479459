//! The `[redis]` table.

use std::path::Path;
use std::time::Duration;

use redis::ConnectionAddr;
use schemars::JsonSchema;
use serde::Deserialize;

use super::at_least;
use crate::config::ConfigError;
use crate::config::values::{Certificates, ConfigDuration, Namespace, RedisUrl, Secret};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a [redis] table")]
pub struct Redis {
    /// One server.
    pub url: Option<RedisUrl>,
    /// With `master_name`, in place of `url`.
    pub sentinels: Vec<RedisUrl>,
    /// The primary that the Sentinels watch.
    pub master_name: Option<String>,
    /// Some nodes of a Cluster, in place of `url`.
    pub cluster: Vec<RedisUrl>,
    /// An ACL user.
    pub username: Option<Secret>,
    /// For the servers that hold data.
    pub password: Option<Secret>,
    /// Replaces the system's roots for `rediss://`.
    pub ca: Option<Certificates>,
    /// Starts every key. Instances with the same one form a fleet.
    pub namespace: Namespace,
    /// For each call.
    pub timeout: ConfigDuration,
    /// How long a dead holder keeps a key from the others.
    pub lease_ttl: ConfigDuration,
    /// How long a purge or a write waits for the other instances.
    pub confirm_timeout: ConfigDuration,
    /// How long a silent instance stays on the list, and a silent replica is waited for.
    pub member_ttl: ConfigDuration,
}

impl Default for Redis {
    fn default() -> Self {
        Self {
            url: None,
            sentinels: Vec::new(),
            master_name: None,
            cluster: Vec::new(),
            username: None,
            password: None,
            ca: None,
            namespace: Namespace::default(),
            timeout: ConfigDuration(Duration::from_millis(250)),
            lease_ttl: ConfigDuration::seconds(3),
            confirm_timeout: ConfigDuration::seconds(2),
            member_ttl: ConfigDuration::seconds(15),
        }
    }
}

impl Redis {
    /// A handshake takes several round trips.
    pub fn connect_timeout(&self) -> Duration {
        (self.timeout.0 * 8).max(Duration::from_secs(1))
    }

    pub fn uses_tls(&self) -> bool {
        self.urls().any(is_tls)
    }

    fn urls(&self) -> impl Iterator<Item = &RedisUrl> {
        self.url.iter().chain(&self.sentinels).chain(&self.cluster)
    }

    pub fn database(&self) -> i64 {
        let url = self.url.as_ref().or(self.sentinels.first());
        url.map_or(0, |url| url.info.redis_settings().db())
    }

    pub(in crate::config) fn prepare(&mut self, folder: &Path) -> Result<(), ConfigError> {
        self.check_topology()?;
        if let Some(ca) = &mut self.ca {
            ca.load(folder).map_err(|message| ConfigError::new("redis.ca", message))?;
        }
        at_least("redis.timeout", self.timeout, 1)?;
        at_least("redis.member_ttl", self.member_ttl, 300)?;
        at_least("redis.lease_ttl", self.lease_ttl, 100)
    }

    fn check_topology(&self) -> Result<(), ConfigError> {
        let has_sentinels = !self.sentinels.is_empty();
        let has_cluster = !self.cluster.is_empty();
        let topologies = [self.url.is_some(), has_sentinels, has_cluster]
            .into_iter()
            .filter(|given| *given)
            .count();
        let conflicts = [
            (
                topologies == 0,
                "redis",
                "add url = \"redis://127.0.0.1:6379\", or remove [redis] to run alone",
            ),
            (topologies > 1, "redis", "give only one of `url`, `sentinels` and `cluster`"),
            (
                has_sentinels && self.master_name.is_none(),
                "redis.sentinels",
                "say which primary they watch; add master_name = \"mymaster\"",
            ),
            (
                !has_sentinels && self.master_name.is_some(),
                "redis.master_name",
                "goes with `sentinels`; list them, or remove this key",
            ),
            (
                self.cluster.iter().any(|url| {
                    matches!(url.info.addr(), ConnectionAddr::Unix(_))
                        || url.info.redis_settings().db() != 0
                }),
                "redis.cluster",
                "a Cluster has neither unix sockets nor database numbers; write \"redis://HOST:PORT\"",
            ),
            (
                self.uses_tls() && !self.urls().all(is_tls),
                "redis",
                "some URLs use TLS and some do not; write rediss:// in all or none",
            ),
            (
                self.ca.is_some() && !self.uses_tls(),
                "redis.ca",
                "is for TLS; write rediss:// in the URL, or remove this key",
            ),
            (
                self.username.is_some() && self.password.is_none(),
                "redis.username",
                "needs a password; add password = \"${REDIS_PASSWORD}\"",
            ),
        ];
        match conflicts.into_iter().find(|(found, ..)| *found) {
            Some((_, field, message)) => Err(ConfigError::new(field, message)),
            None => Ok(()),
        }
    }
}

fn is_tls(url: &RedisUrl) -> bool {
    matches!(url.info.addr(), ConnectionAddr::TcpTls { .. })
}
