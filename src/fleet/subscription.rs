//! This process's one standing subscription. Messages are hints: whoever waits for one also polls.

use std::convert::Infallible;
use std::sync::Arc;

use redis::{PushInfo, PushKind, RedisResult, Value};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::dial::timed_out;
use super::link::{HEARTBEAT, Link, Session};

pub async fn listen(
    link: Arc<Link>,
    channels: Vec<String>,
    receive: Arc<dyn Fn(&str) + Send + Sync>,
) {
    let mut reported = false;
    loop {
        let session = link.session().await;
        let subscribed = subscribe(&link, &session, &channels, receive.clone(), &mut reported);
        if let Some(Err(error)) = session.ended.run_until_cancelled(subscribed).await {
            // When all of Redis has gone, the link notices within this pause and says so itself.
            let link_is_up =
                session.ended.run_until_cancelled(sleep(HEARTBEAT * 2)).await.is_some();
            if link_is_up && !std::mem::replace(&mut reported, true) {
                warn!(%error, "the Redis subscription failed; polling until it is back");
            }
        }
    }
}

async fn subscribe(
    link: &Link,
    session: &Session,
    channels: &[String],
    receive: Arc<dyn Fn(&str) + Send + Sync>,
    reported: &mut bool,
) -> RedisResult<Infallible> {
    let on_push = move |push: PushInfo| {
        if let (PushKind::Message, [_, Value::BulkString(message)]) =
            (push.kind, push.data.as_slice())
        {
            receive(&String::from_utf8_lossy(message));
        }
    };
    let connect = async {
        let connection = session.primaries.any.connect_for_messages(on_push).await?;
        // One at a time: the crate takes each confirmation for the reply to a command.
        for channel in channels {
            connection.send(redis::cmd("SUBSCRIBE").arg(channel).clone(), "").await?;
        }
        RedisResult::Ok(connection)
    };
    let connection = timeout(link.connect_timeout(), connect).await.map_err(|_| timed_out())??;
    *reported = false;

    loop {
        sleep(HEARTBEAT).await;
        timeout(link.connect_timeout(), connection.send(redis::cmd("PING"), ""))
            .await
            .map_err(|_| timed_out())??;
    }
}
