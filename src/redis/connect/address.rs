//! Notices that one address, a DNS name or a proxy's, has come to lead to another server.

use tokio::time::{sleep, timeout};

use super::server::RedisServer;
use crate::clock::Moment;
use crate::config::file;
use crate::protocol::{Health, ServerInfo, Timing};
use crate::redis::log::LogDriver;

/// Open connections stay where they are, so only a new one can tell. Never returns without `INFO`.
pub async fn until_moved(
    server: &RedisServer,
    log: &LogDriver,
    timing: Timing,
    settings: &file::Redis,
) {
    let mut last_asked = Moment::now();
    loop {
        sleep(timing.heartbeat()).await;
        let is_due = log.health() == Health::MissingReplica
            || last_asked + timing.address_check() <= Moment::now();
        if !is_due || log.read(|follower| follower.refused().info) {
            continue;
        }
        last_asked = Moment::now();
        let ask = async {
            let connection = server.connect().await.ok()?;
            ServerInfo::parse(&connection.send(ServerInfo::command(), "").await.ok()?)
        };
        if let Ok(Some(found)) = timeout(settings.connect_timeout(), ask).await
            && log.read(|follower| follower.follows_other_than(&found))
        {
            return;
        }
    }
}
