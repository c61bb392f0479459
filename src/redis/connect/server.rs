//! One Redis process, with all that it takes to connect to it.

use std::sync::Arc;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, ProtocolVersion, PushInfo,
    RedisConnectionInfo, RedisResult, TlsCertificates,
};

use super::connection::RedisConnection;
use crate::config::file;

#[derive(Clone)]
pub struct RedisServer {
    pub(super) info: ConnectionInfo,
    ca: Option<Arc<[u8]>>,
}

impl RedisServer {
    pub(super) fn new(info: &ConnectionInfo, settings: &file::Redis) -> Self {
        let info = info.clone().set_tcp_settings(TcpSettings::default().set_nodelay(true));
        Self { info, ca: settings.ca.as_ref().map(|ca| ca.pem.as_slice().into()) }
    }

    pub fn address(&self) -> &ConnectionAddr {
        self.info.addr()
    }

    /// Another process that is reached in the same way.
    pub(super) fn at(&self, host: String, port: u16) -> Self {
        let address = match *self.address() {
            ConnectionAddr::TcpTls { insecure, .. } => {
                ConnectionAddr::TcpTls { host, port, insecure, tls_params: None }
            }
            _ => ConnectionAddr::Tcp(host, port),
        };
        Self { info: self.info.clone().set_addr(address), ca: self.ca.clone() }
    }

    pub(super) fn with_login(
        self,
        change: impl FnOnce(RedisConnectionInfo) -> RedisConnectionInfo,
    ) -> Self {
        let changed = change(self.info.redis_settings().clone());
        Self { info: self.info.set_redis_settings(changed), ca: self.ca }
    }

    /// With the `username` and `password` that are set for the servers that hold data.
    pub(super) fn signed_in(self, settings: &file::Redis) -> Self {
        self.with_login(|mut login| {
            if let Some(username) = &settings.username {
                login = login.set_username(&username.0);
            }
            if let Some(password) = &settings.password {
                login = login.set_password(&password.0);
            }
            login
        })
    }

    pub(super) fn certificates(&self) -> Option<TlsCertificates> {
        self.ca
            .as_ref()
            .map(|ca| TlsCertificates { client_tls: None, root_cert: Some(ca.to_vec()) })
    }

    pub(super) async fn connect(&self) -> RedisResult<RedisConnection> {
        self.connect_directly().await.map(RedisConnection::Single)
    }

    pub async fn connect_directly(&self) -> RedisResult<MultiplexedConnection> {
        self.open(AsyncConnectionConfig::new()).await
    }

    /// A connection that hands messages to `receive`. It has yet to subscribe.
    pub async fn connect_for_messages(
        &self,
        receive: impl Fn(PushInfo) + Send + Sync + 'static,
    ) -> RedisResult<RedisConnection> {
        let config = AsyncConnectionConfig::new().set_push_sender(move |push| {
            receive(push);
            Ok::<_, ()>(())
        });
        let server = self.clone().with_login(|login| login.set_protocol(ProtocolVersion::RESP3));
        server.open(config).await.map(RedisConnection::Single)
    }

    /// The crate's own timeouts are off, because the link puts a deadline on everything.
    async fn open(&self, config: AsyncConnectionConfig) -> RedisResult<MultiplexedConnection> {
        let config = config.set_connection_timeout(None).set_response_timeout(None);
        let client = match self.certificates() {
            Some(certificates) => Client::build_with_tls(self.info.clone(), certificates),
            None => Client::open(self.info.clone()),
        };
        client?.get_multiplexed_async_connection_with_config(&config).await
    }
}
