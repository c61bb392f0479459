//! Notices an event in the inbox as it arrives. It is only a hint: each heartbeat empties the inbox too.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use redis::{RedisResult, Value};
use tokio::time::{sleep, timeout};
use tracing::debug;

use super::RedisBackend;
use super::connect::timed_out;
use super::link::Session;
use crate::clock::millis;

/// A blocking read ends after this, so that a dead connection is noticed.
const LONGEST_READ: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// One stream, with one event and its id.
type InboxReply = Option<[(Value, [(String, Value); 1]); 1]>;

pub async fn watch(backend: Arc<RedisBackend>) {
    loop {
        let session = backend.link.session().await;
        if let Some(Err(error)) = session.ended.run_until_cancelled(read(&backend, &session)).await
        {
            debug!(%error, "watching the inbox failed");
            session.ended.run_until_cancelled(sleep(RETRY_PAUSE)).await;
        }
    }
}

async fn read(backend: &RedisBackend, session: &Session) -> RedisResult<Infallible> {
    let limit = backend.link.connect_timeout();
    let mut last_seen = "0-0".to_owned();
    // A connection of its own, since `XREAD` blocks it.
    let connection = timeout(limit, session.primaries.log.connect_directly());
    let mut connection = connection.await.map_err(|_| timed_out())??;
    loop {
        let mut command = redis::cmd("XREAD");
        command.arg("COUNT").arg(1).arg("BLOCK").arg(millis(LONGEST_READ));
        command.arg("STREAMS").arg(backend.names.log.inbox()).arg(&last_seen);
        let read =
            timeout(LONGEST_READ + limit, command.query_async::<InboxReply>(&mut connection));
        if let Some([(_, [(id, _)])]) = read.await.map_err(|_| timed_out())?? {
            last_seen = id;
            backend.log.catch_up(limit).await;
        }
    }
}
