//! Several servers that are asked the same question, any of which may be dead or frozen.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::RedisResult;
use tokio::time::{Instant, timeout_at};

use super::connection::{RedisConnection, timed_out};
use super::server::RedisServer;
use crate::config::file;

pub struct ServerGroup {
    members: Vec<(RedisServer, Option<RedisConnection>)>,
    first_answer_within: Duration,
    others_within: Duration,
}

impl ServerGroup {
    pub fn new(servers: impl IntoIterator<Item = RedisServer>, settings: &file::Redis) -> Self {
        Self {
            members: servers.into_iter().map(|server| (server, None)).collect(),
            first_answer_within: settings.connect_timeout(),
            others_within: settings.timeout.0,
        }
    }

    pub fn replace(&mut self, servers: impl IntoIterator<Item = RedisServer>) {
        self.members = servers.into_iter().map(|server| (server, None)).collect();
    }

    /// A group of one for each member.
    pub fn singly(&self) -> impl Iterator<Item = Self> {
        self.members.iter().map(|member| Self { members: vec![member.clone()], ..*self })
    }

    /// Each member's answer, or `None` if it failed or was late. An error if no member answered.
    pub async fn ask<T, F: Future<Output = RedisResult<T>>>(
        &mut self,
        question: impl Fn(RedisConnection) -> F,
    ) -> RedisResult<Vec<Option<T>>> {
        let mut answers: Vec<_> = self.members.iter().map(|_| None).collect();
        let question = &question;
        let mut asking = FuturesUnordered::new();
        for (index, (server, kept)) in self.members.iter_mut().enumerate() {
            asking.push(async move {
                // Put back only after an answer, so that a silent connection is not used again.
                let connection = match kept.take() {
                    Some(connection) => connection,
                    None => server.connect().await?,
                };
                let answer = question(connection.clone()).await?;
                *kept = Some(connection);
                RedisResult::Ok((index, answer))
            });
        }
        let mut error = timed_out();
        let mut deadline = Instant::now() + self.first_answer_within;
        while let Ok(Some(answer)) = timeout_at(deadline, asking.next()).await {
            match answer {
                Ok((index, answer)) => {
                    answers[index] = Some(answer);
                    deadline = deadline.min(Instant::now() + self.others_within);
                }
                Err(latest) => error = latest,
            }
        }
        if answers.iter().all(Option::is_none) { Err(error) } else { Ok(answers) }
    }

    pub fn servers(&self) -> impl Iterator<Item = &RedisServer> {
        self.members.iter().map(|(server, _)| server)
    }
}
