//! Asks the Sentinels who the primary is. The redis crate does not follow a failover by itself.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{ErrorKind, RedisConnectionInfo, RedisResult, from_redis_value};
use tokio::time::sleep;

use super::panel::Panel;
use super::{Connection, Server, timed_out};
use crate::clock::Moment;
use crate::config::file;

pub struct Sentinels {
    panel: Panel,
    name: String,
    /// The primary, but for its address.
    template: Server,
    /// The primary that was found last.
    chosen: Named,
}

/// A Sentinel's answer. One that has missed a failover names the old primary, in an earlier epoch.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Named {
    epoch: u64,
    address: (String, u16),
}

impl Sentinels {
    pub fn new(name: &str, settings: &file::Redis) -> Option<Self> {
        let servers = || settings.sentinels.iter().map(|url| Server::new(&url.info, settings));
        // A URL's credentials are the Sentinel's, and its database number is the primary's.
        let template =
            servers().next()?.with(|login| RedisConnectionInfo::default().set_db(login.db()));
        let panel =
            Panel::new(servers().map(|server| server.with(|login| login.set_db(0))), settings);
        let template = template.signed_in(settings);
        Some(Self { panel, name: name.into(), template, chosen: Named::default() })
    }

    pub async fn primary(&mut self) -> RedisResult<Server> {
        let answers = self.panel.ask(|connection| ask(connection, &self.name)).await?;
        self.chosen = answers.into_iter().map(|(_, named)| named).max().ok_or_else(timed_out)?;
        let (host, port) = self.chosen.address.clone();
        Ok(self.template.at(host, port))
    }

    /// Asks each by itself, so that a frozen one delays no news. `vouch` is given the times at
    /// which the primary still held its place, as far as can be known.
    pub async fn until_replaced(&self, every: Duration, vouch: impl Fn(Moment)) {
        let watch = async |mut sentinel: Panel| loop {
            let asked = Moment::now();
            let answers = sentinel.ask(|connection| ask(connection, &self.name)).await;
            match answers.as_deref() {
                Ok([(_, named)]) if named.address == self.chosen.address => vouch(asked),
                Ok([(_, named)]) if named.epoch > self.chosen.epoch => return,
                _ => {}
            }
            sleep((asked + every).since(Moment::now())).await;
        };
        let silence = async {
            let mut silence = Silence::new(every, self.panel.first_answer_within, Moment::now());
            loop {
                sleep(every).await;
                silence.consent(Moment::now()).into_iter().for_each(&vouch);
            }
        };
        let mut watches: FuturesUnordered<_> = self.panel.singly().map(watch).collect();
        tokio::select! {
            biased;
            _ = watches.next() => {}
            () = silence => {}
        }
    }
}

/// Silence counts as consent, or losing the Sentinels would lose a working primary too.
/// But after a stall the silence was our own, and they get their full time to answer.
struct Silence {
    every: Duration,
    time_to_answer: Duration,
    last_tick: Moment,
    counts_from: Moment,
}

impl Silence {
    fn new(every: Duration, time_to_answer: Duration, now: Moment) -> Self {
        Self { every, time_to_answer, last_tick: now, counts_from: now }
    }

    /// To be called at every tick, also while they have their time: another stall may fall into it.
    fn consent(&mut self, now: Moment) -> Option<Moment> {
        if now.since(std::mem::replace(&mut self.last_tick, now)) >= self.every * 2 {
            self.counts_from = now + self.time_to_answer;
        }
        (now >= self.counts_from).then(|| now - self.every)
    }
}

async fn ask(sentinel: Connection, name: &str) -> RedisResult<Named> {
    let send = |question: &str| {
        let mut command = redis::cmd("SENTINEL");
        command.arg(question).arg(name);
        sentinel.send(command, "")
    };
    // The epoch first, so that it is never newer than the address. The address in the first reply
    // lags behind while a failover is under way.
    let details: HashMap<String, String> = from_redis_value(send("MASTER").await?)?;
    let address = from_redis_value(send("GET-MASTER-ADDR-BY-NAME").await?)?;
    let epoch = details.get("config-epoch").and_then(|epoch| epoch.parse().ok());
    let epoch = epoch.ok_or((ErrorKind::Parse, "the Sentinel gave no config-epoch"))?;
    Ok(Named { epoch, address })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_stall_starts_the_time_to_answer_again() {
        let at = |seconds| Moment::default() + Duration::from_secs(seconds);
        let mut silence = Silence::new(Duration::from_secs(1), Duration::from_secs(3), at(0));
        let ticks = [1, 5, 8, 9, 10, 11].map(|second| silence.consent(at(second)).is_some());
        assert_eq!(ticks, [true, false, false, false, false, true]);
    }
}
