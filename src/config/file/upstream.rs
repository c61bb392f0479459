//! An `[upstreams.NAME]` table.

use std::path::Path;
use std::time::Duration;

use http::uri::Scheme;
use schemars::JsonSchema;
use serde::Deserialize;

use super::at_least;
use crate::config::ConfigError;
use crate::config::values::{Certificates, ConfigDuration, OneOrMore, OriginUrl, Rate, Url};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a named table, like [upstreams.api]")]
pub struct Upstream {
    /// A list is balanced.
    pub url: OneOrMore<OriginUrl>,
    /// Send the client's `Host`, and key on it.
    pub preserve_host: bool,
    /// Replaces the system's roots for `https://`.
    pub ca: Option<Certificates>,
    /// With the TLS handshake. Also for a health check.
    pub connect_timeout: ConfigDuration,
    /// To the response head, and for a whole fill.
    pub timeout: ConfigDuration,
    /// Of a pooled connection. Keep it below the origin's own.
    pub idle_timeout: ConfigDuration,
    /// Requests at the origin from this instance.
    pub max_concurrent: u32,
    /// Requests at the origin from the whole fleet.
    pub fleet_max_concurrent: Option<u32>,
    /// Calls from the whole fleet in any such period, writes included.
    pub quota: Option<Rate>,
    /// How long a request waits for its turn under any of these limits.
    pub queue_timeout: ConfigDuration,
    /// Stops sending to a member that keeps failing.
    pub breaker: Breaker,
    /// Asked of each member every second.
    pub health_path: Option<Url>,
}

impl Default for Upstream {
    fn default() -> Self {
        Self {
            url: OneOrMore(Vec::new()),
            preserve_host: true,
            ca: None,
            connect_timeout: ConfigDuration::seconds(3),
            timeout: ConfigDuration::seconds(60),
            // gunicorn closes after two seconds, and does not say so.
            idle_timeout: ConfigDuration(Duration::from_millis(1500)),
            max_concurrent: 256,
            fleet_max_concurrent: None,
            quota: None,
            queue_timeout: ConfigDuration::seconds(15),
            breaker: Breaker::default(),
            health_path: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table, like { failures = 5, cooldown = \"5s\" }"
)]
pub struct Breaker {
    /// So many in a row open it.
    pub failures: u32,
    /// Between probes.
    pub cooldown: ConfigDuration,
}

impl Default for Breaker {
    fn default() -> Self {
        Self { failures: 5, cooldown: ConfigDuration::seconds(5) }
    }
}

impl Upstream {
    /// Only the stand-in that `CacheLayer` uses can lack a URL.
    pub fn is_application(&self) -> bool {
        self.url.0.is_empty()
    }

    pub fn uses_tls(&self) -> bool {
        self.url.0.iter().any(|url| url.scheme == Scheme::HTTPS)
    }

    pub(in crate::config) fn prepare(
        &mut self,
        name: &str,
        folder: &Path,
    ) -> Result<(), ConfigError> {
        let field = |key| format!("upstreams.{name}.{key}");
        let conflicts = [
            (self.url.0.is_empty(), "url", "is missing; add url = \"http://127.0.0.1:3000\""),
            (
                self.url.0.iter().any(|url| url.base != self.url.0[0].base),
                "url",
                "these serve the same responses; give each the same base path",
            ),
            (
                self.ca.is_some() && !self.uses_tls(),
                "ca",
                "is for TLS; write https:// in the URL, or remove this key",
            ),
            (self.max_concurrent == 0, "max_concurrent", "must be at least 1"),
            (
                self.fleet_max_concurrent == Some(0),
                "fleet_max_concurrent",
                "must be at least 1; remove it for no limit",
            ),
            (
                self.breaker.failures == 0,
                "breaker.failures",
                "must be at least 1; a large number keeps the breaker closed",
            ),
            (
                self.health_path.as_ref().is_some_and(|path| path.0.host().is_some()),
                "health_path",
                "is asked of each URL; write just a path, like \"/healthz\"",
            ),
        ];
        if let Some((_, key, message)) = conflicts.into_iter().find(|(found, ..)| *found) {
            return Err(ConfigError::new(field(key), message));
        }
        if let Some(ca) = &mut self.ca {
            ca.load(folder).map_err(|message| ConfigError::new(field("ca"), message))?;
        }
        at_least(&field("breaker.cooldown"), self.breaker.cooldown, 1)?;
        at_least(&field("connect_timeout"), self.connect_timeout, 1)?;
        at_least(&field("timeout"), self.timeout, 1)
    }
}
