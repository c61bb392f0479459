//! This process's one standing subscription. Messages are hints: whoever waits for one also polls.

use std::convert::Infallible;
use std::sync::Arc;

use redis::{PushInfo, PushKind, RedisResult, Value};
use tokio::time::{sleep, timeout};
use tracing::debug;

use super::RedisBackend;
use super::connect::timed_out;
use super::link::Session;
use crate::protocol::LONGEST_HEARTBEAT;

pub async fn listen(backend: Arc<RedisBackend>) {
    loop {
        let session = backend.link.session().await;
        let subscribed = session.ended.run_until_cancelled(subscribe(&backend, &session)).await;
        backend.log.update(|follower, _| follower.handle_subscribed(false));
        if let Some(Err(error)) = subscribed {
            debug!(%error, "the Redis subscription failed");
            session.ended.run_until_cancelled(sleep(LONGEST_HEARTBEAT * 2)).await;
        }
    }
}

async fn subscribe(backend: &Arc<RedisBackend>, session: &Session) -> RedisResult<Infallible> {
    let receiver = backend.clone();
    let on_push = move |push: PushInfo| match (push.kind, push.data.as_slice()) {
        (PushKind::Message, [_, Value::BulkString(message)]) => {
            receiver.receive(&String::from_utf8_lossy(message))
        }
        // All of Redis may be gone, and then the read lease should end at once.
        (PushKind::Disconnection, _) => {
            receiver.log.update(|follower, _| follower.request_exchange())
        }
        _ => {}
    };
    let connect = async {
        let connection = session.primaries.log.connect_for_messages(on_push).await?;
        // One at a time: the crate takes each confirmation for the reply to a command.
        for channel in [&backend.names.own_channel, &format!("{}all", backend.names.log.channels)] {
            connection.send(redis::cmd("SUBSCRIBE").arg(channel).clone(), "").await?;
        }
        RedisResult::Ok(connection)
    };
    let limit = backend.link.connect_timeout();
    let connection = timeout(limit, connect).await.map_err(|_| timed_out())??;
    backend.log.update(|follower, _| follower.handle_subscribed(true));

    loop {
        sleep(LONGEST_HEARTBEAT).await;
        timeout(limit, connection.send(redis::cmd("PING"), ""))
            .await
            .map_err(|_| timed_out())??;
    }
}
