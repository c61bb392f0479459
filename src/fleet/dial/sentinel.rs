//! Asks the Sentinels who the primary is. The redis crate does not follow a failover by itself.

use std::collections::HashMap;

use redis::{ErrorKind, RedisConnectionInfo, RedisResult, from_redis_value};

use super::panel::Panel;
use super::{Connection, Server, timed_out};
use crate::config::file;

pub struct Sentinels {
    panel: Panel,
    name: String,
    /// The primary, but for its address.
    template: Server,
}

impl Sentinels {
    pub fn new(name: &str, settings: &file::Redis) -> Option<Self> {
        let servers = || settings.sentinels.iter().map(|url| Server::new(&url.info, settings));
        // A URL's credentials are the Sentinel's, and its database number is the primary's.
        let template =
            servers().next()?.with(|login| RedisConnectionInfo::default().set_db(login.db()));
        let panel =
            Panel::new(servers().map(|server| server.with(|login| login.set_db(0))), settings);
        Some(Self { panel, name: name.into(), template: template.signed_in(settings) })
    }

    /// One that has missed a failover names the old primary, so the latest epoch wins.
    pub async fn primary(&mut self) -> RedisResult<Server> {
        let answers = self.panel.ask(|connection| ask(connection, &self.name)).await?;
        let (_, host, port) =
            answers.into_iter().map(|(_, answer)| answer).max().ok_or_else(timed_out)?;

        Ok(self.template.at(host, port))
    }
}

async fn ask(sentinel: Connection, name: &str) -> RedisResult<(u64, String, u16)> {
    let send = |question: &str| {
        let mut command = redis::cmd("SENTINEL");
        command.arg(question).arg(name);
        sentinel.send(command, "")
    };
    // The epoch first, so that it is never newer than the address. The address in the first reply
    // lags behind while a failover is under way.
    let details: HashMap<String, String> = from_redis_value(send("MASTER").await?)?;
    let (host, port) = from_redis_value(send("GET-MASTER-ADDR-BY-NAME").await?)?;
    let epoch = details.get("config-epoch").and_then(|epoch| epoch.parse().ok());
    Ok((epoch.ok_or((ErrorKind::Parse, "the Sentinel gave no config-epoch"))?, host, port))
}
