//! Asks the Sentinels who the primary is, and hands their answers to the follower.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use redis::{ErrorKind, RedisConnectionInfo, RedisResult, from_redis_value};
use tokio::time::{sleep, timeout};

use super::connection::{RedisConnection, timed_out};
use super::group::ServerGroup;
use super::server::RedisServer;
use crate::clock::Moment;
use crate::config::file;
use crate::protocol::SentinelAnswer;
use crate::redis::log::LogDriver;

pub struct SentinelClient {
    group: ServerGroup,
    name: String,
    /// How to connect to the primary. The Sentinels supply the address.
    template: RedisServer,
}

impl SentinelClient {
    pub fn new(name: &str, settings: &file::Redis) -> Option<Self> {
        let servers = || settings.sentinels.iter().map(|url| RedisServer::new(&url.info, settings));
        // A URL's credentials are the Sentinel's, and its database number is the primary's.
        let template =
            servers().next()?.with_login(|login| RedisConnectionInfo::default().set_db(login.db()));
        let group = ServerGroup::new(
            servers().map(|server| server.with_login(|login| login.set_db(0))),
            settings,
        );
        Some(Self { group, name: name.into(), template: template.signed_in(settings) })
    }

    pub async fn primary(&mut self, log: &LogDriver) -> RedisResult<RedisServer> {
        let asked = Moment::now();
        let answers = self.group.ask(|connection| ask(connection, &self.name)).await?;
        let chosen = log.update(|follower, now| {
            for (sentinel, answer) in answers.into_iter().enumerate() {
                follower.handle_sentinel(sentinel, asked, answer, now);
            }
            follower.choose_primary()
        });
        let (host, port) = chosen.ok_or_else(timed_out)?;
        Ok(self.template.at(host, port))
    }

    /// Asks each Sentinel separately, so that a frozen one does not delay the others' answers.
    pub async fn watch(&self, log: &LogDriver, every: Duration) {
        let watch = async |(index, mut sentinel): (usize, ServerGroup)| {
            let mut wanted = log.sentinels_wanted.subscribe();
            loop {
                let asked = Moment::now();
                wanted.mark_unchanged();
                let answers = sentinel.ask(|connection| ask(connection, &self.name)).await;
                let answer = answers.ok().and_then(|mut answers| answers.pop()?);
                let has_answered = answer.is_some();
                log.update(|follower, now| follower.handle_sentinel(index, asked, answer, now));
                let pause = (asked + every).since(Moment::now());
                if has_answered {
                    timeout(pause, wanted.changed()).await.ok();
                } else {
                    // Otherwise every write would reconnect to a Sentinel that is down.
                    sleep(pause).await;
                }
            }
        };
        join_all(self.group.singly().enumerate().map(watch)).await;
    }
}

async fn ask(sentinel: RedisConnection, name: &str) -> RedisResult<SentinelAnswer> {
    let send = |question: &str| {
        let mut command = redis::cmd("SENTINEL");
        command.arg(question).arg(name);
        sentinel.send(command, "")
    };
    // The epoch is read first, so that it is never newer than the address. `MASTER` has an address
    // too, but that one lags behind during a failover.
    let details: HashMap<String, String> = from_redis_value(send("MASTER").await?)?;
    let primary = from_redis_value(send("GET-MASTER-ADDR-BY-NAME").await?)?;
    let number = |field| details.get(field).and_then(|number| number.parse().ok());
    let config_epoch =
        number("config-epoch").ok_or((ErrorKind::Parse, "the Sentinel gave no config-epoch"))?;
    Ok(SentinelAnswer {
        primary,
        config_epoch,
        replicas: number("num-slaves").unwrap_or(0) as usize,
    })
}
