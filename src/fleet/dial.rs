//! Opens connections to Redis.

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionInfo, ErrorKind, ProtocolVersion, PushInfo,
    RedisResult, Value,
};

use crate::config::file;

#[derive(Clone)]
pub struct Connection(MultiplexedConnection);

impl Connection {
    pub async fn send(mut self, command: &Cmd) -> RedisResult<Value> {
        self.0.send_packed_command(command).await?.extract_error()
    }
}

/// The server that takes writes just now.
#[derive(Clone)]
pub struct Primary(ConnectionInfo);

impl Primary {
    pub async fn find(settings: &file::Redis) -> RedisResult<Self> {
        let url = settings.url.as_ref().ok_or((ErrorKind::InvalidClientConfig, "no URL"))?;
        Ok(Self(url.info.clone()))
    }

    pub async fn connect(&self) -> RedisResult<Connection> {
        open(self.0.clone(), AsyncConnectionConfig::new()).await.map(Connection)
    }

    /// A connection that hands messages to `receive`. It has yet to subscribe.
    pub async fn connect_for_messages(
        &self,
        receive: impl Fn(PushInfo) + Send + Sync + 'static,
    ) -> RedisResult<Connection> {
        let protocol = self.0.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        let config = AsyncConnectionConfig::new().set_push_sender(move |push| {
            receive(push);
            Ok::<_, ()>(())
        });
        open(self.0.clone().set_redis_settings(protocol), config).await.map(Connection)
    }
}

/// The crate's own timeouts are off, because the link puts a deadline on everything.
async fn open(
    info: ConnectionInfo,
    config: AsyncConnectionConfig,
) -> RedisResult<MultiplexedConnection> {
    let config = config.set_connection_timeout(None).set_response_timeout(None);
    let client = Client::open(info.set_tcp_settings(TcpSettings::default().set_nodelay(true)))?;
    client.get_multiplexed_async_connection_with_config(&config).await
}
