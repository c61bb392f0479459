//! The keys of the configuration file, and their defaults.

mod auth;
mod database;
mod filter;
mod param;
mod redis;
mod route;
mod upstream;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

pub use self::redis::*;
pub use auth::*;
pub use database::*;
pub use filter::*;
pub use param::*;
pub use route::*;
pub use upstream::*;

use super::ConfigError;
use super::values::{
    AccessLog, Address, ConfigDuration, LogFormat, Network, OriginUrl, Size, Tls, Token, WebOrigin,
};

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[schemars(title = "herdgate configuration")]
pub struct File {
    /// The public listener.
    pub server: Server,
    /// The admin API and the dashboard.
    pub admin: Admin,
    /// L1.
    pub memory: Memory,
    /// Traces.
    pub telemetry: Telemetry,
    /// Records traffic for `learn` and `replay`, while it caches.
    pub journal: Option<Journal>,
    /// L2 and the fleet. Without it, one instance runs alone.
    pub redis: Option<Redis>,
    /// Origins, by name.
    pub upstreams: BTreeMap<String, Upstream>,
    /// Databases whose changes purge, by name.
    pub databases: BTreeMap<String, Database>,
    /// Ways to tell who is asking, by name.
    pub auth: BTreeMap<String, Auth>,
    /// Route keys for every route that does not set them itself.
    pub defaults: Route,
    /// A matching host wins, and then the most specific path.
    pub routes: Vec<Route>,
    /// Bloom filters of the ids that exist, by name.
    pub filters: BTreeMap<String, Filter>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a [server] table")]
pub struct Server {
    /// Where clients connect.
    pub listen: Address,
    /// By default, the cores available.
    pub threads: Option<NonZeroUsize>,
    /// Whose `X-Forwarded-*` headers are kept.
    pub trusted_proxies: Vec<Network>,
    /// Web origins whose scripts may read the replies that herdgate makes itself.
    pub cors_origins: Vec<WebOrigin>,
    /// Who may send PURGE. With none, PURGE goes to the origin.
    pub purge_from: Vec<Network>,
    /// For requests and routes that name none.
    pub default_upstream: Option<String>,
    /// A line on standard output for each request.
    pub access_log: AccessLog,
    /// Of the diagnostics on standard error.
    pub log_format: LogFormat,
    /// Serve HTTPS on `listen`.
    pub tls: Option<Tls>,
    /// Larger uploads get 413.
    pub max_request_body: Size,
    /// For a request head, a stalled transfer and an idle connection.
    pub client_timeout: ConfigDuration,
    /// How long to go on accepting after SIGTERM, while not ready.
    pub shutdown_delay: ConfigDuration,
    /// How long to wait after that for requests under way.
    pub shutdown_grace: ConfigDuration,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            listen: Address::loopback(8080),
            threads: None,
            trusted_proxies: Vec::new(),
            cors_origins: Vec::new(),
            purge_from: Vec::new(),
            log_format: LogFormat::Text,
            default_upstream: None,
            access_log: AccessLog::Off,
            tls: None,
            max_request_body: Size::mebibytes(100),
            // Also the idle timeout. Most load balancers close after 60 s, and should close first.
            client_timeout: ConfigDuration::seconds(75),
            shutdown_delay: ConfigDuration::seconds(0),
            shutdown_grace: ConfigDuration::seconds(30),
        }
    }
}

impl Server {
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        at_least("server.client_timeout", self.client_timeout, 1)
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an [admin] table")]
pub struct Admin {
    /// An address that is not loopback needs a token.
    pub listen: Address,
    /// Sent as `Authorization: Bearer TOKEN`.
    pub token: Option<Token>,
}

impl Default for Admin {
    fn default() -> Self {
        Self { listen: Address::loopback(9090), token: None }
    }
}

impl Admin {
    pub(super) fn check(&self, server: &Server) -> Result<(), ConfigError> {
        if self.token.is_none() && !self.listen.0.ip().is_loopback() {
            let message = "an address that others can reach needs a token; add token = \"${HERDGATE_ADMIN_TOKEN}\"";
            return Err(ConfigError::new("admin.listen", message));
        }
        if self.listen == server.listen && self.listen.0.port() != 0 {
            return Err(ConfigError::new(
                "admin.listen",
                "the proxy listens there; pick another port",
            ));
        }
        Ok(())
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a [memory] table")]
pub struct Memory {
    /// The most that L1 holds.
    pub max_size: Size,
}

impl Default for Memory {
    fn default() -> Self {
        Self { max_size: Size::mebibytes(256) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a [telemetry] table")]
pub struct Telemetry {
    /// A receiver of OTLP over HTTP, usually on port 4318.
    pub otlp_endpoint: Option<OriginUrl>,
}

impl Telemetry {
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        if self.otlp_endpoint.as_ref().is_some_and(|url| url.socket.is_some()) {
            let message = "cannot be a socket; write it like \"http://127.0.0.1:4318\"";
            return Err(ConfigError::new("telemetry.otlp_endpoint", message));
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [journal] table")]
pub struct Journal {
    /// The older half of the lines is beside it, with `.1` after the name.
    pub path: PathBuf,
    /// For both files together. The oldest lines go.
    #[serde(default = "Journal::usual_size")]
    pub max_size: Size,
}

impl Journal {
    fn usual_size() -> Size {
        Size::mebibytes(1024)
    }

    pub(super) fn prepare(&mut self, folder: &Path) -> Result<(), ConfigError> {
        if self.path.file_name().is_none() {
            return Err(ConfigError::new("journal.path", "name a file, like \"traffic.jsonl\""));
        }
        if self.max_size.0 < 4 << 10 {
            return Err(ConfigError::new("journal.max_size", "too small; give at least \"4KiB\""));
        }
        self.path = folder.join(&self.path);
        Ok(())
    }
}

pub(super) fn at_least(
    field: &str,
    span: ConfigDuration,
    milliseconds: u64,
) -> Result<(), ConfigError> {
    if span.0 < Duration::from_millis(milliseconds) {
        return Err(ConfigError::new(
            field,
            format!("too short; give at least \"{milliseconds}ms\""),
        ));
    }
    Ok(())
}
