//! A connection to one server or to a whole Cluster.

use redis::aio::MultiplexedConnection;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, Slot, SlotAddr};
use redis::{Cmd, RedisResult, Value};

#[derive(Clone)]
pub enum RedisConnection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl RedisConnection {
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

pub fn timed_out() -> redis::RedisError {
    std::io::Error::from(std::io::ErrorKind::TimedOut).into()
}
