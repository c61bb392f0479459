//! A Redis server of the test's own, and a look at what herdgate keeps in it.

use std::net::SocketAddr;
use std::process::Command;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, FromRedisValue, RedisResult, ToRedisArgs, cmd};
use tempfile::TempDir;

use super::Authority;
use super::ports::stable_address;
use super::process::Process;
use super::wait::{poll, until, within_deadline};

pub const INBOX: &str = "herdgate:invalidations";
pub const LOG: &str = "{herdgate:invalidations}:v1:log";
pub const STATE: &str = "{herdgate:invalidations}:v1:state";
pub const MEMBERS: &str = "{herdgate:invalidations}:v1:members";
pub const POSITIONS: &str = "{herdgate:invalidations}:v1:positions";
const REPLICAS: &str = "{herdgate:invalidations}:v1:replicas";

pub struct Redis {
    process: Process,
    address: SocketAddr,
    /// Beside the plain one, which the test itself uses.
    tls_port: Option<u16>,
    config: String,
    connection: MultiplexedConnection,
    directory: TempDir,
}

impl Redis {
    pub async fn start() -> Self {
        Self::start_with(String::new, None).await
    }

    /// `config` gives lines of redis.conf. With a `sentinel` line among them, this is a Sentinel.
    pub async fn start_with(config: impl Fn() -> String, tls: Option<&Authority>) -> Self {
        let mut log = String::new();
        // Another program may have the port.
        for _ in 0..10 {
            let (mut config, mut tls_port) = (config(), None);
            if let Some(authority) = tls {
                let [ca, cert, key] = ["ca", "cert", "key"].map(|name| authority.file(name));
                config += &format!(
                    "\ntls-port {}\ntls-ca-cert-file {ca:?}\ntls-cert-file {cert:?}\n\
                     tls-key-file {key:?}\ntls-auth-clients no\ntls-replication yes\ntls-cluster yes",
                    tls_port.insert(stable_address().port())
                );
            }
            match Self::start_at(stable_address(), tls_port, config, None).await {
                Ok(redis) => return redis,
                Err(failure) => log = failure,
            }
        }
        panic!("Redis does not start:\n{log}");
    }

    async fn start_at(
        address: SocketAddr,
        tls_port: Option<u16>,
        config: String,
        snapshot: Option<&[u8]>,
    ) -> Result<Self, String> {
        let program = std::env::var("HERDGATE_TEST_REDIS").unwrap_or("redis-server".to_owned());
        let directory = TempDir::new().unwrap();
        let file = directory.path().join("redis.conf");
        std::fs::write(&file, &config).unwrap();
        if let Some(snapshot) = snapshot {
            std::fs::write(directory.path().join("dump.rdb"), snapshot).unwrap();
        }
        let is_sentinel = config.starts_with("sentinel ");
        let mut command = Command::new(&program);
        command
            .arg(file)
            .args(is_sentinel.then_some("--sentinel"))
            .args(["--bind", "127.0.0.1", "--port", &address.port().to_string()])
            .args(["--save", ""])
            .current_dir(&directory);
        let mut process = Process::spawn("Redis", &mut command).unwrap_or_else(|error| {
            panic!(
                "cannot run `{program}`: {error}. \
                 Use scripts/test, which installs it, or name a server in HERDGATE_TEST_REDIS"
            )
        });
        let ready = if is_sentinel { "+monitor" } else { "Ready to accept connections" };
        if process.line_with(ready).await.is_none() {
            return Err(process.log());
        }

        Ok(Self {
            process,
            address,
            tls_port,
            config,
            connection: connect(address).await,
            directory,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where nodes and other servers reach it.
    pub fn port(&self) -> u16 {
        self.tls_port.unwrap_or(self.address.port())
    }

    pub async fn follow(&self, primary: &Self) {
        let () = self.query("REPLICAOF", ("127.0.0.1", primary.port())).await;
        self.until_in_sync().await;
    }

    pub(super) async fn reconnect(&mut self) {
        self.connection = connect(self.address).await;
    }

    pub(super) async fn until_in_sync(&self) {
        until("the replica to be in sync", async || {
            self.query::<String>("INFO", "replication").await.contains("master_link_status:up")
        })
        .await;
    }

    pub fn pause(&self) {
        self.process.pause();
    }

    pub fn resume(&self) {
        self.process.resume();
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Brings it back empty, at the same address.
    pub async fn restart(&mut self) {
        self.restart_from(None).await;
    }

    pub async fn snapshot(&self) -> Vec<u8> {
        let () = self.query("SAVE", Vec::<String>::new()).await;
        std::fs::read(self.directory.path().join("dump.rdb")).unwrap()
    }

    pub async fn restart_from(&mut self, snapshot: Option<&[u8]>) {
        self.kill();
        let restarted = Self::start_at(self.address, self.tls_port, self.config.clone(), snapshot);
        *self = restarted.await.expect("Redis does not restart");
    }

    pub async fn query<T: FromRedisValue>(&self, command: &str, arguments: impl ToRedisArgs) -> T {
        self.try_query(command, arguments).await.unwrap()
    }

    pub async fn try_query<T: FromRedisValue>(
        &self,
        command: &str,
        arguments: impl ToRedisArgs,
    ) -> RedisResult<T> {
        let mut connection = self.connection.clone();
        within_deadline(command, cmd(command).arg(arguments).query_async(&mut connection)).await
    }

    /// The keys of the hashes that hold stored responses.
    pub async fn entries(&self) -> Vec<String> {
        self.query("KEYS", "herdgate:v1:{*}").await
    }

    pub async fn locks(&self) -> Vec<String> {
        self.query("KEYS", "herdgate:v1:{*}:lease:*").await
    }

    pub async fn only_lock(&self) -> String {
        let mut locks = self.locks().await;
        assert_eq!(locks.len(), 1, "locks: {locks:?}");
        locks.remove(0)
    }

    pub async fn until_no_lock(&self) {
        poll("every lock to go", async || match self.locks().await.as_slice() {
            [] => Ok(()),
            [first, rest @ ..] => Err(format!("{first} and {} more remain", rest.len())),
        })
        .await;
    }

    /// A number from `INFO`.
    pub async fn info(&self, field: &str) -> usize {
        let info: String = self.query("INFO", "all").await;
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap().parse().unwrap()
    }

    pub async fn flush(&self) {
        self.query("FLUSHALL", "SYNC").await
    }

    pub async fn log_records(&self) -> usize {
        self.query("XLEN", LOG).await
    }

    /// Waits until the fleet counts on this server's one replica.
    pub async fn until_replica_is_required(&self) {
        until("the replica to be required", async || {
            self.query::<Vec<String>>("HVALS", REPLICAS).await.contains(&"required".into())
        })
        .await;
    }

    pub async fn until_members(&self, expected: usize) {
        poll(&format!("{expected} members"), async || {
            let members: usize = self.query("ZCARD", MEMBERS).await;
            (members == expected).then_some(()).ok_or_else(|| format!("there are {members}"))
        })
        .await;
    }

    /// Grows with every miss that reaches Redis, and not with heartbeats.
    pub async fn look_ups(&self) -> usize {
        let stats: String = self.query("INFO", "commandstats").await;
        let line = stats.lines().find_map(|line| line.strip_prefix("cmdstat_get:calls="));
        line.map_or(0, |line| line.split(',').next().unwrap().parse().unwrap())
    }

    pub async fn connections(&self) -> usize {
        self.query::<String>("CLIENT", "LIST").await.lines().count()
    }

    pub async fn channels(&self) -> usize {
        let plain: Vec<String> = self.query("PUBSUB", "CHANNELS").await;
        let sharded: Vec<String> = self.query("PUBSUB", "SHARDCHANNELS").await;
        plain.len() + sharded.len()
    }

    /// Whether `text` occurs in any key, or in any string or hash.
    pub async fn contains(&self, text: &str) -> bool {
        for key in self.query::<Vec<String>>("KEYS", "*").await {
            let mut pieces: Vec<Option<Vec<u8>>> =
                match self.query::<String>("TYPE", &key).await.as_str() {
                    "string" => vec![self.query("GET", &key).await],
                    "hash" => self.query("HGETALL", &key).await,
                    _ => Vec::new(),
                };
            pieces.push(Some(key.into_bytes()));
            if pieces.iter().flatten().any(|piece| String::from_utf8_lossy(piece).contains(text)) {
                return true;
            }
        }
        false
    }
}

async fn connect(address: SocketAddr) -> MultiplexedConnection {
    let patient =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let client = Client::open(format!("redis://{address}")).unwrap();
    let connecting = client.get_multiplexed_async_connection_with_config(&patient);
    within_deadline("Redis", connecting).await.unwrap()
}
