//! The three ways to find the primaries: one address, Sentinels or a Cluster.

use std::time::Duration;

use redis::RedisResult;
use tracing::info;

use super::address;
use super::cluster::{self, Cluster};
use super::connection::RedisConnection;
use super::sentinel::SentinelClient;
use super::server::RedisServer;
use crate::config::file;
use crate::protocol::{Follower, LogKeys, Timing};
use crate::redis::log::LogDriver;

pub enum Topology {
    Standalone(RedisServer),
    Sentinel(SentinelClient),
    Cluster(Cluster),
}

/// The servers that take writes just now.
pub struct Primaries {
    /// The one that holds the log.
    pub log: RedisServer,
    /// Every primary of a Cluster. Empty for the other topologies.
    shards: Vec<RedisServer>,
    /// For each primary, a key that it serves.
    pub probe_keys: Vec<String>,
}

impl Topology {
    pub fn new(settings: &file::Redis) -> Option<Self> {
        Some(match (&settings.url, &settings.master_name) {
            (Some(url), _) => {
                Self::Standalone(RedisServer::new(&url.info, settings).signed_in(settings))
            }
            (None, Some(name)) => Self::Sentinel(SentinelClient::new(name, settings)?),
            (None, None) => Self::Cluster(Cluster::new(settings)?),
        })
    }

    pub async fn find(
        &mut self,
        settings: &file::Redis,
        log: &LogDriver,
    ) -> RedisResult<Primaries> {
        let probe_key = |number: u32| format!("{}:v1:probe:{number}", settings.namespace.0);
        let only = |log| Primaries { log, shards: Vec::new(), probe_keys: vec![probe_key(0)] };
        Ok(match self {
            Self::Standalone(server) => only(server.clone()),
            Self::Sentinel(sentinels) => only(sentinels.primary(log).await?),
            Self::Cluster(cluster) => {
                let [log_key, ..] = LogKeys::new(settings).keys;
                let (log, primaries) = cluster.primaries(&log_key, probe_key).await?;
                let (shards, probe_keys) = primaries.into_iter().unzip();
                Primaries { log, shards, probe_keys }
            }
        })
    }

    /// Watches for a failover, since a replaced primary goes on taking writes. A Cluster needs no
    /// watching: its old primary soon answers `MOVED`.
    pub async fn until_replaced(&self, log: &LogDriver, timing: Timing, settings: &file::Redis) {
        match self {
            Self::Standalone(server) => {
                address::until_moved(server, log, timing, settings).await;
                info!("the Redis address leads to a new primary");
            }
            Self::Sentinel(sentinels) => {
                tokio::select! {
                    () = sentinels.watch(log, timing.heartbeat()) => {}
                    () = log.until(Follower::is_primary_replaced) => {}
                }
                info!("the Sentinels name a new primary");
            }
            Self::Cluster(_) => std::future::pending().await,
        }
    }
}

impl Primaries {
    pub async fn connect(&self, time_limit: Duration) -> RedisResult<RedisConnection> {
        match self.shards.as_slice() {
            [] => self.log.connect().await,
            shards => cluster::connect(shards, time_limit).await.map(RedisConnection::Cluster),
        }
    }
}
