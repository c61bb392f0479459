//! Finds a Cluster's primaries. The redis crate then routes each call, and follows slots that move.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::time::Duration;

use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::Slot;
use redis::{
    ConnectionAddr, ErrorKind, RedisResult, Value, from_redis_value, from_redis_value_ref,
};

use super::connection::{RedisConnection, timed_out};
use super::group::ServerGroup;
use super::server::RedisServer;
use crate::config::file;

/// Enough for a MOVED and an ASK. The crate's default would keep a caller for many seconds.
const RETRIES: u32 = 3;
const RETRY_PAUSE_MS: u64 = 10;

/// How many nodes are asked for the layout, besides the seeds. A large Cluster has too many to ask.
const NODES_REMEMBERED: usize = 16;

pub struct Cluster {
    seeds: Vec<RedisServer>,
    group: ServerGroup,
}

struct ClusterShard {
    slots: RangeInclusive<u16>,
    /// Host and port, the primary first.
    nodes: Vec<(String, u16)>,
}

impl Cluster {
    pub fn new(settings: &file::Redis) -> Option<Self> {
        let seeds: Vec<_> = settings
            .cluster
            .iter()
            .map(|url| RedisServer::new(&url.info, settings).signed_in(settings))
            .collect();
        if seeds.is_empty() {
            return None;
        }
        Some(Self { group: ServerGroup::new(seeds.clone(), settings), seeds })
    }

    /// Returns the primary that serves `log_key`, and all primaries. Each of those comes with the
    /// first of `keys` that it serves.
    pub async fn primaries(
        &mut self,
        log_key: &str,
        keys: impl Fn(u32) -> String,
    ) -> RedisResult<(RedisServer, Vec<(RedisServer, String)>)> {
        let answers = self.group.ask(layout).await?;
        let answers = self.group.servers().cloned().zip(answers);
        let answers = answers.filter_map(|(server, answer)| Some((server, answer?)));
        // The node with the highest epoch knows of the latest failover.
        let (asked, (_, shards)) =
            answers.max_by_key(|(_, (epoch, _))| *epoch).ok_or_else(timed_out)?;
        let server = |(host, port): &(String, u16)| match asked.address() {
            // A node that does not know its own address leaves it out.
            ConnectionAddr::Tcp(own, _) | ConnectionAddr::TcpTls { host: own, .. }
                if host.is_empty() =>
            {
                asked.at(own.clone(), *port)
            }
            _ => asked.at(host.clone(), *port),
        };

        let mut known = self.seeds.clone();
        for node in shards.iter().flat_map(|shard| &shard.nodes).map(server) {
            if known.len() < self.seeds.len() + NODES_REMEMBERED
                && known.iter().all(|other| other.address() != node.address())
            {
                known.push(node);
            }
        }
        self.group.replace(known);

        let mut primaries: Vec<(RedisServer, String)> = Vec::new();
        for shard in &shards {
            let Some(primary) = shard.nodes.first().map(server) else { continue };
            let is_new = primaries.iter().all(|(other, _)| other.address() != primary.address());
            if is_new && let Some(key) = key_in(&shard.slots, &keys) {
                primaries.push((primary, key));
            }
        }

        let log_slot = Some(Slot::for_key(log_key));
        let log_node = shards
            .iter()
            .find(|shard| shard.slots.clone().any(|slot| Slot::new(slot) == log_slot))
            .and_then(|shard| shard.nodes.first())
            .ok_or((ErrorKind::Io, "no node serves the log's slot"))?;
        Ok((server(log_node), primaries))
    }
}

fn key_in(slots: &RangeInclusive<u16>, keys: impl Fn(u32) -> String) -> Option<String> {
    let slots: HashSet<_> = slots.clone().filter_map(Slot::new).collect();
    (0..1 << 20).map(keys).find(|key| slots.contains(&Slot::for_key(key)))
}

/// The node's current epoch, and the shards as it knows them.
async fn layout(node: RedisConnection) -> RedisResult<(u64, Vec<ClusterShard>)> {
    let send = |question: &str| {
        let mut command = redis::cmd("CLUSTER");
        command.arg(question);
        node.send(command, "")
    };
    let info: String = from_redis_value(send("INFO").await?)?;
    let field = |name| info.lines().find_map(|line| line.strip_prefix(name));
    if field("cluster_state:") != Some("ok") {
        return Err((ErrorKind::Io, "the Cluster is down").into());
    }
    let epoch = field("cluster_current_epoch:").and_then(|epoch| epoch.parse().ok()).unwrap_or(0);
    let ranges: Vec<Vec<Value>> = from_redis_value(send("SLOTS").await?)?;
    Ok((epoch, ranges.iter().filter_map(|range| shard(range)).collect()))
}

fn shard(range: &[Value]) -> Option<ClusterShard> {
    let [first, last, nodes @ ..] = range else { return None };
    Some(ClusterShard {
        slots: from_redis_value_ref(first).ok()?..=from_redis_value_ref(last).ok()?,
        nodes: nodes.iter().map(host_and_port).collect::<Option<_>>()?,
    })
}

fn host_and_port(node: &Value) -> Option<(String, u16)> {
    let [host, port, ..] = node.as_sequence()? else { return None };
    let host = from_redis_value_ref(host).unwrap_or_default();
    let port = from_redis_value_ref(port).ok()?;
    Some((host, port))
}

/// `time_limit` is for each node, so that a frozen replica does not hold up the rest for long.
pub async fn connect(
    primaries: &[RedisServer],
    time_limit: Duration,
) -> RedisResult<ClusterConnection> {
    let mut builder = ClusterClient::builder(primaries.iter().map(|server| server.info.clone()))
        .retries(RETRIES)
        .min_retry_wait(RETRY_PAUSE_MS)
        .max_retry_wait(RETRY_PAUSE_MS * 2)
        .connection_timeout(time_limit)
        .max_connection_attempts(NonZeroUsize::MIN);
    if let Some(server) = primaries.first() {
        builder = builder.tcp_settings(server.info.tcp_settings().clone());
        if let Some(certificates) = server.certificates() {
            builder = builder.certs(certificates);
        }
    }
    builder.build()?.get_async_connection().await
}
