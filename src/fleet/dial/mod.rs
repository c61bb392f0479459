//! Finds the servers that take writes, and opens connections to them.

mod cluster;
mod panel;
mod sentinel;
mod server;

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, Slot, SlotAddr};
use redis::{Cmd, ErrorKind, RedisResult, Value};
use tokio::sync::watch;
use tracing::info;

pub use server::Server;

use crate::clock::Moment;
use crate::config::file;
use cluster::Cluster;
use sentinel::Sentinels;

#[derive(Clone)]
pub enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Connection {
    /// `key` picks the server in a Cluster.
    pub async fn send(&self, command: Cmd, key: &str) -> RedisResult<Value> {
        let reply = match self.clone() {
            Self::Single(mut connection) => connection.send_packed_command(&command).await,
            Self::Cluster(mut connection) => {
                let route = Route::with_slot(Slot::for_key(key), SlotAddr::Master);
                let routing = RoutingInfo::SingleNode(SingleNodeRoutingInfo::SpecificNode(route));
                // Boxed, or its size would be that of every future that calls Redis.
                Box::pin(connection.route_command(command, routing)).await
            }
        };
        reply?.extract_error()
    }
}

pub enum Topology {
    Standalone(Server),
    Sentinel(Sentinels),
    Cluster(Cluster),
}

/// The servers that take writes just now.
pub struct Primaries {
    /// Any will do for a subscription, since a Cluster passes messages on to all its nodes.
    pub any: Server,
    /// The whole Cluster. Empty otherwise.
    shards: Vec<Server>,
    /// One that each primary serves.
    pub probe_keys: Vec<String>,
    /// When the Sentinels last stood by it. Absent without them.
    vouched: Option<watch::Sender<Moment>>,
}

impl Topology {
    pub fn new(settings: &file::Redis) -> Option<Self> {
        Some(match (&settings.url, &settings.master_name) {
            (Some(url), _) => {
                Self::Standalone(Server::new(&url.info, settings).signed_in(settings))
            }
            (None, Some(name)) => Self::Sentinel(Sentinels::new(name, settings)?),
            (None, None) => Self::Cluster(Cluster::new(settings)?),
        })
    }

    pub async fn find(&mut self, settings: &file::Redis) -> RedisResult<Primaries> {
        let probe_key = |number: u32| format!("{}:v1:probe:{number}", settings.namespace.0);
        let vouched = matches!(self, Self::Sentinel(_)).then(|| watch::Sender::new(Moment::now()));
        let any = match self {
            Self::Standalone(server) => server.clone(),
            Self::Sentinel(sentinels) => sentinels.primary().await?,
            Self::Cluster(cluster) => {
                let (shards, probe_keys): (Vec<_>, _) =
                    cluster.primaries(probe_key).await?.into_iter().unzip();
                let any =
                    shards.first().ok_or((ErrorKind::Io, "the Cluster serves no slots"))?.clone();
                return Ok(Primaries { any, shards, probe_keys, vouched });
            }
        };
        Ok(Primaries { any, shards: Vec::new(), probe_keys: vec![probe_key(0)], vouched })
    }

    /// A replaced primary goes on taking writes for seconds, so only the Sentinels can tell.
    /// In a Cluster it redirects its callers itself.
    pub async fn until_replaced(&self, primaries: &Primaries, heartbeat: Duration) {
        let (Self::Sentinel(sentinels), Some(vouched)) = (self, &primaries.vouched) else {
            return std::future::pending().await;
        };
        let vouch = |at| vouched.send_modify(|latest| *latest = (*latest).max(at));
        sentinels.until_replaced(heartbeat, vouch).await;
        info!("the Sentinels name a new primary");
    }
}

impl Primaries {
    /// Waits only after a stall. Meanwhile the fleet may have moved on, and the old primary would
    /// tell this instance that it is in step, and confirm its purges.
    pub async fn until_vouched(&self, heartbeat: Duration) {
        if let Some(vouched) = &self.vouched {
            vouched.subscribe().wait_for(|at| Moment::now() < *at + heartbeat * 2).await.ok();
        }
    }

    pub async fn connect(&self, patience: Duration) -> RedisResult<Connection> {
        match self.shards.as_slice() {
            [] => self.any.connect().await,
            shards => cluster::connect(shards, patience).await.map(Connection::Cluster),
        }
    }
}

pub fn timed_out() -> redis::RedisError {
    std::io::Error::from(std::io::ErrorKind::TimedOut).into()
}
