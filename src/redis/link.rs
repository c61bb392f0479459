//! The link to Redis: a deadline on every call, an instant refusal while it is down, and reconnection.
//!
//! An instance has five connections to Redis, so that a large body cannot delay a renewal: one each
//! for bodies, locks, the purge log, messages and the inbox.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use futures_util::future::{join_all, try_join_all, try_join3};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, Pipeline, RedisError, RedisResult, ToRedisArgs, Value};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::connect::{Primaries, RedisConnection, Topology, timed_out};
use super::deadline::{give_up_at, within};
use super::log::LogDriver;
use super::scripts::{self, Script};
use crate::clock::{Moment, SharedMoment, sleep_until};
use crate::config::file;
use crate::metrics::Metrics;
use crate::protocol::{LONGEST_HEARTBEAT, Timing};

const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

const UNAVAILABLE: &str = "Redis is unavailable; this instance works alone until it is back";

const NAMES_A_CLUSTER: &str = "`redis.url` names one node of a Redis Cluster, so entries are not shared; \
    give that address as `cluster = [\"redis://…\"]` in its place";

/// Room for a claim, so that it is not moved as it grows.
const USUAL_ARGUMENTS: usize = 20;
const USUAL_BYTES: usize = 1024;

/// A call may queue behind others that are being answered for this many timeouts.
const BUSY_ALLOWANCE: u32 = 4;

/// Which connection a call takes. Replies come in order, so on a shared one a large body would delay
/// a lock's renewal.
#[derive(Clone, Copy)]
pub enum RedisLane {
    Control,
    Bulk,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LinkError {
    /// No usable answer. If the call was sent, its outcome is unknown.
    Unavailable,
    /// Refused for lack of memory.
    Full,
}

pub struct RedisLink {
    settings: file::Redis,
    metrics: Arc<Metrics>,
    session: ArcSwapOption<Session>,
    /// Whether the link is up; `None` until the first attempt has ended.
    state: watch::Sender<Option<bool>>,
    /// The last problem logged, so that a repeated one is logged once.
    reported: Mutex<String>,
    /// A server that `url` names has sent a call on to another. Only a restart can mend that.
    names_a_cluster: AtomicBool,
    /// Ends the exchanges with the log, and leaves the link up.
    pub left: CancellationToken,
    closed: CancellationToken,
}

/// One set of connections. They are given up together.
pub struct Session {
    pub primaries: Primaries,
    control: TimedConnection,
    bulk: TimedConnection,
    /// For the log alone, since `WAIT` blocks its connection and covers only that one's writes.
    log: MultiplexedConnection,
    max_memory: Option<u64>,
    pub ended: CancellationToken,
    has_moved: AtomicBool,
}

struct TimedConnection {
    connection: RedisConnection,
    last_reply: SharedMoment,
}

impl RedisLink {
    /// Returns after the first attempt to connect, whether or not it succeeded.
    pub async fn start(
        settings: file::Redis,
        log: Arc<LogDriver>,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        let link = Arc::new(Self {
            settings,
            metrics,
            session: ArcSwapOption::empty(),
            state: watch::Sender::new(None),
            reported: Mutex::default(),
            names_a_cluster: AtomicBool::new(false),
            left: CancellationToken::new(),
            closed: CancellationToken::new(),
        });
        link.spawn(link.clone().supervise(log));
        link.state.subscribe().wait_for(Option::is_some).await.ok();
        link
    }

    /// Runs a task until the link is closed.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(task));
    }

    pub fn close(&self) {
        self.closed.cancel();
        self.publish(None);
    }

    /// One primary's `maxmemory`, as it was on connecting.
    pub fn max_memory(&self) -> Option<u64> {
        self.session.load().as_ref()?.max_memory
    }

    /// Waits until the link is up.
    pub async fn session(&self) -> Arc<Session> {
        let mut state = self.state.subscribe();
        loop {
            if let Some(session) = self.session.load_full()
                && !session.ended.is_cancelled()
            {
                return session;
            }
            state.changed().await.ok();
        }
    }

    pub fn connect_timeout(&self) -> Duration {
        self.settings.connect_timeout()
    }

    pub fn timing(&self) -> Timing {
        super::timing(&self.settings)
    }

    /// Runs a script. `arguments` adds what follows the keys.
    pub async fn run<T: FromRedisValue>(
        &self,
        lane: RedisLane,
        script: &Script,
        keys: &[impl AsRef<str> + ToRedisArgs],
        arguments: impl Fn(&mut Cmd) -> &mut Cmd,
    ) -> Result<T, LinkError> {
        let session = self.session.load_full().ok_or(LinkError::Unavailable)?;
        let command = |name: &str, script| {
            let mut command = Cmd::with_capacity(USUAL_ARGUMENTS, USUAL_BYTES);
            arguments(command.arg(name).arg(script).arg(keys.len()).arg(keys));
            command
        };
        let key = keys.first().map_or("", AsRef::as_ref);
        let mut reply = self.call(&session, lane, command("EVALSHA", &script.hash), key).await;
        if reply.as_ref().is_err_and(|error| error.code() == Some("NOSCRIPT")) {
            reply = self.call(&session, lane, command("EVAL", &script.source), key).await;
        }
        let value = reply.and_then(|value| Ok(T::from_redis_value(value)?));
        value.map_err(|error| self.note(&session, &error))
    }

    /// Makes the follower's exchanges for as long as the session lasts.
    async fn follow_log(&self, log: &LogDriver, session: &Session) {
        loop {
            let transmit = log.next_transmit().await;
            if transmit.ask_sentinels {
                log.sentinels_wanted.send_replace(());
            }
            let replies = self.exchange(session, &transmit.pipeline, transmit.timeout).await;
            if let Err(error) = log.handle_reply(replies) {
                self.note(session, &error);
                if session.ended.is_cancelled() {
                    return;
                }
            }
        }
    }

    /// One round trip on the log's connection. Each command's error is among the replies.
    async fn exchange(
        &self,
        session: &Session,
        pipeline: &Pipeline,
        limit: Duration,
    ) -> RedisResult<Vec<Value>> {
        let sent = Moment::now();
        let mut connection = session.log.clone();
        let replies = within(limit, connection.send_packed_commands(pipeline, 0, pipeline.len()));
        let replies = replies.await.ok_or_else(timed_out)?;
        self.metrics.redis_seconds.observe(Moment::now().since(sent).as_secs_f64());
        replies
    }

    /// Times out on silence: a connection that is still answering earlier calls is busy, not dead.
    async fn call(
        &self,
        session: &Session,
        lane: RedisLane,
        command: Cmd,
        key: &str,
    ) -> RedisResult<Value> {
        let timed = match lane {
            RedisLane::Control => &session.control,
            RedisLane::Bulk => &session.bulk,
        };
        let sent = Moment::now();
        let time_limit = self.settings.timeout.0;
        let silent_since = || timed.last_reply.get().max(sent);
        let deadline = || (silent_since() + time_limit).min(sent + time_limit * BUSY_ALLOWANCE);
        let silence = async {
            sleep_until(|| deadline() - time_limit / 2).await;
            // Large bodies take their time. That is no outage while the other connection answers.
            if matches!(lane, RedisLane::Bulk)
                && Box::pin(session.control.answers(sent, key, time_limit / 2)).await
            {
                let longer = self.connect_timeout();
                sleep_until(|| (silent_since() + longer).min(sent + longer * 2)).await;
            }
            give_up_at(deadline).await;
        };
        tokio::select! {
            biased;
            reply = timed.connection.send(command, key) => {
                let now = Moment::now();
                timed.last_reply.set(now);
                self.metrics.redis_seconds.observe(now.since(sent).as_secs_f64());
                reply
            }
            () = session.ended.cancelled() => Err(timed_out()),
            () = silence => Err(timed_out()),
        }
    }

    /// Counts and logs an error, and ends the session if the fault lies with the connection.
    fn note(&self, session: &Session, error: &RedisError) -> LinkError {
        self.metrics.redis_errors.inc();
        match error.code() {
            Some("OOM") => {
                self.report("Redis is full; entries stay in this instance's memory", error);
                return LinkError::Full;
            }
            _ if session.ended.is_cancelled() => {}
            // The server answers, and the fault lies with this one call.
            Some("ERR" | "WRONGTYPE" | "NOPERM") => self.report("Redis refused a call", error),
            // The key's slot is on its way to another node.
            Some("TRYAGAIN" | "ASK") => {}
            Some("MOVED") if self.settings.url.is_none() => {
                info!("the Cluster names a new primary");
                session.end_for_new_primary();
            }
            _ => {
                self.report(UNAVAILABLE, error);
                session.ended.cancel();
            }
        }
        LinkError::Unavailable
    }

    pub fn mistake(&self) -> Option<&'static str> {
        self.names_a_cluster.load(Ordering::Relaxed).then_some(NAMES_A_CLUSTER)
    }

    fn report(&self, problem: &str, error: &RedisError) {
        if error.code() == Some("MOVED") && self.settings.url.is_some() {
            if !self.names_a_cluster.swap(true, Ordering::Relaxed) {
                warn!("{NAMES_A_CLUSTER}");
            }
            return;
        }
        let mut reported = self.reported.lock();
        if *reported != problem {
            problem.clone_into(&mut reported);
            warn!(%error, "{problem}");
        }
    }

    async fn supervise(self: Arc<Self>, log: Arc<LogDriver>) {
        let Some(mut topology) = Topology::new(&self.settings) else {
            self.publish(None);
            return;
        };
        loop {
            match Session::open(&mut topology, &self.settings, &log).await {
                Ok(session) => {
                    let session = Arc::new(session);
                    let opened = Moment::now();
                    self.reported.lock().clear();
                    info!(address = %session.primaries.log.address(), "Redis is connected");
                    log.update(|follower, _| follower.handle_connected());
                    self.publish(Some(session.clone()));
                    let replaced = topology.until_replaced(&log, self.timing(), &self.settings);
                    let follow = self.left.run_until_cancelled(self.follow_log(&log, &session));
                    tokio::select! {
                        biased;
                        () = session.ended.cancelled() => {}
                        () = replaced => session.end_for_new_primary(),
                        Some(()) = follow => {}
                        () = self.probe_for_ever(&session) => {}
                    }
                    log.update(|follower, now| {
                        if session.has_moved.load(Ordering::Acquire) {
                            follower.handle_primary_moved(now);
                        }
                        follower.handle_disconnected(now);
                    });
                    self.publish(None);
                    sleep((opened + RECONNECT_PAUSE).since(Moment::now())).await;
                }
                Err(error) => {
                    self.metrics.redis_errors.inc();
                    self.report(UNAVAILABLE, &error);
                    self.publish(None);
                    sleep(RECONNECT_PAUSE).await;
                }
            }
        }
    }

    fn publish(&self, session: Option<Arc<Session>>) {
        let up = session.is_some();
        self.session.store(session);
        self.metrics.redis_up.set(up.into());
        self.state.send_replace(Some(up));
    }

    /// Finds a dead connection before a request does, and keeps an idle one open.
    async fn probe_for_ever(&self, session: &Session) {
        loop {
            sleep(LONGEST_HEARTBEAT).await;
            for lane in [RedisLane::Control, RedisLane::Bulk] {
                let keys = session.primaries.probe_keys.chunks(1);
                join_all(keys.map(|key| self.run::<()>(lane, &scripts::PROBE, key, |call| call)))
                    .await;
            }
        }
    }
}

impl TimedConnection {
    /// True if it has answered anything after `since`, or answers a `PING` in time.
    async fn answers(&self, since: Moment, key: &str, time_limit: Duration) -> bool {
        let ping = || within(time_limit, self.connection.send(redis::cmd("PING"), key));
        self.last_reply.get() > since || matches!(ping().await, Some(Ok(_)))
    }
}

impl Session {
    async fn open(
        topology: &mut Topology,
        settings: &file::Redis,
        log: &LogDriver,
    ) -> RedisResult<Self> {
        let primaries = topology.find(settings, log).await?;
        let connect = async || {
            let connection = primaries.connect(settings.connect_timeout() / 4).await?;
            let probe = |key: &String| {
                let mut probe = redis::cmd("EVAL");
                probe.arg(&scripts::PROBE.source).arg(1).arg(key);
                probe
            };
            try_join_all(primaries.probe_keys.iter().map(|key| connection.send(probe(key), key)))
                .await?;
            RedisResult::Ok(connection)
        };
        let all = try_join3(connect(), connect(), primaries.log.connect_directly());
        let (control, bulk, log) =
            timeout(settings.connect_timeout(), all).await.map_err(|_| timed_out())??;
        let max_memory = max_memory(&control, settings.connect_timeout()).await?;
        let timed =
            |connection| TimedConnection { connection, last_reply: SharedMoment::default() };
        Ok(Self {
            max_memory,
            primaries,
            control: timed(control),
            bulk: timed(bulk),
            log,
            ended: CancellationToken::new(),
            has_moved: AtomicBool::new(false),
        })
    }

    fn end_for_new_primary(&self) {
        self.has_moved.store(true, Ordering::Release);
        self.ended.cancel();
    }
}

/// `None` if the server has no limit, or refuses to say. Only a timeout is an error.
async fn max_memory(
    connection: &RedisConnection,
    time_limit: Duration,
) -> RedisResult<Option<u64>> {
    let reply = connection.send(redis::cmd("INFO").arg("memory").clone(), "");
    let reply = timeout(time_limit, reply).await.map_err(|_| timed_out())?;
    let Ok(reply) = reply else { return Ok(None) };
    let info = String::from_redis_value(reply).unwrap_or_default();
    let bytes = info.lines().find_map(|line| line.strip_prefix("maxmemory:")?.parse().ok());
    Ok(bytes.filter(|bytes| *bytes > 0))
}
