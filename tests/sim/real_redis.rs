//! Holds the fake against a real `redis-server`: both get the same commands, and must give the same
//! replies and publish the same messages.

use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use redis::{Arg, Cmd, Connection, Value, cmd};
use tempfile::TempDir;

use super::fake_redis::{Data, FakeRedis};
use super::servers::word;
use crate::clock::Moment;
use crate::config::RouteTable;
use crate::protocol::{Follower, LogKeys, Timing, member_id};
use crate::purge::{Change, Label, PurgeTable};

const STEPS: usize = 1000;
const DEADLINE: Duration = Duration::from_secs(30);

struct RealRedis {
    process: Child,
    folder: TempDir,
}

impl RealRedis {
    fn start() -> Self {
        let program = std::env::var("HERDGATE_TEST_REDIS").unwrap_or("redis-server".into());
        let folder = TempDir::new().unwrap();
        let process = Command::new(&program)
            .args(["--port", "0", "--save", "", "--unixsocket", "redis.sock"])
            .current_dir(&folder)
            .stdout(Stdio::null())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run `{program}`: {error}. Use scripts/test"));
        Self { process, folder }
    }

    fn connect(&self) -> Connection {
        let url = format!("unix://{}", self.folder.path().join("redis.sock").display());
        let (client, began) = (redis::Client::open(url).unwrap(), Instant::now());
        loop {
            match client.get_connection() {
                Ok(connection) => {
                    connection.set_read_timeout(Some(DEADLINE)).unwrap();
                    return connection;
                }
                Err(error) => assert!(began.elapsed() < DEADLINE, "Redis does not start: {error}"),
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for RealRedis {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

struct Pair {
    fake: FakeRedis,
    data: Data,
    real: Connection,
    subscriber: redis::Connection,
    script: Option<String>,
    time_ms: i64,
}

impl Pair {
    fn run(&mut self, command: &Cmd) -> Value {
        match word(command, 0) {
            "INFO" | "WAIT" | "CLIENT" => return command.query(&mut self.real).unwrap(),
            "EVALSHA" if self.script.is_none() => {
                return super::fake_redis::error("NOSCRIPT no such script");
            }
            "EVAL" => self.script = Some(word(command, 1).into()),
            _ => {}
        }
        let fake = self.fake.run(&mut self.data, self.time_ms, command);
        let real: Value = self.with_our_clock(command).query(&mut self.real).unwrap();
        assert_eq!(in_order(fake.reply), in_order(real.clone()), "{}", word(command, 0));

        // Our own message last shows that there are no others.
        cmd("PUBLISH").arg("end").arg("").exec(&mut self.real).unwrap();
        for expected in fake.published.into_iter().chain([("end".into(), String::new())]) {
            let (_, _, channel, message): (String, String, _, _) =
                redis::from_redis_value(self.subscriber.recv_response().unwrap()).unwrap();
            assert_eq!((channel, message), expected);
        }
        real
    }

    /// The real server's clock cannot be set, so its script gets the time written in.
    fn with_our_clock(&self, command: &Cmd) -> Cmd {
        let Some(script) = self.script.as_ref().filter(|_| word(command, 0).starts_with("EVAL"))
        else {
            return command.clone();
        };
        let time = format!("{{ '{}', '{}' }}", self.time_ms / 1000, self.time_ms % 1000 * 1000);
        let mut changed = cmd("EVAL");
        changed.arg(script.replace("redis.call('TIME')", &time));
        for argument in command.args_iter().skip(2) {
            if let Arg::Simple(bytes) = argument {
                changed.arg(bytes);
            }
        }
        changed
    }
}

/// The fields of a hash come in any order, and the script's reply ends with one.
fn in_order(reply: Value) -> (Value, std::collections::BTreeMap<String, String>) {
    match reply {
        Value::Array(mut parts) => {
            let fields = redis::from_redis_value(parts.pop().unwrap()).unwrap();
            (Value::Array(parts), fields)
        }
        other => (other, Default::default()),
    }
}

#[test]
fn the_fake_answers_as_a_real_server_does() {
    let (server, fake, mut rng) = (RealRedis::start(), FakeRedis::new(), Rng::with_seed(1));
    let mut subscriber = server.connect();
    subscriber.send_packed_command(&cmd("PSUBSCRIBE").arg("*").get_packed_command()).unwrap();
    subscriber.recv_response().unwrap();
    let (data, real) = (fake.fork(Data::default()), server.connect());
    let mut pair = Pair { fake, data, real, subscriber, script: None, time_ms: 1_800_000_000_000 };

    let (names, routes) = (LogKeys::new(&Default::default()), RouteTable::default());
    let timing = Timing { member_ttl: Duration::from_secs(3), timeout: Duration::from_millis(1) };
    let join = |rng: &mut Rng| {
        let (id, table) = (member_id("node", rng.u64(..)), Arc::new(PurgeTable::new()));
        let mut follower = Follower::new(id, names.clone(), timing, None, table, rng.fork());
        follower.handle_connected();
        follower
    };
    let mut followers: Vec<_> = (0..3).map(|_| join(&mut rng)).collect();
    let many_tags =
        Vec::from_iter((0..17_000).map(|tag| Change::Purge(Label::tag(&tag.to_string()))));
    let (mut now, mut exchanges) = (Moment::default(), 0);
    for step in 1..=STEPS {
        let elapsed = rng.u64(1..100);
        (now, pair.time_ms) = (now + Duration::from_millis(elapsed), pair.time_ms + elapsed as i64);
        let (follower, key) = (&mut followers[rng.usize(..3)], &names.keys[rng.usize(..6)]);
        let [.., inbox, replicas] = &names.keys;
        // Once, so that the log is trimmed and read in pieces.
        if step == STEPS / 2 {
            follower.purge(&many_tags);
            pair.run(cmd("HSET").arg(&names.keys[0]).arg("head").arg(PurgeTable::CAPACITY * 2));
        }
        match rng.u8(..200) {
            0 => drop(pair.run(&cmd("FLUSHALL"))),
            1..4 => drop(pair.run(cmd("DEL").arg(key))),
            4..6 if key != inbox => drop(pair.run(cmd("SET").arg(key).arg("foreign"))),
            6..12 => {
                drop(pair.run(cmd("XADD").arg(inbox).arg(format!("{step}-0")).arg(&["tag", "a"])))
            }
            12..14 => pair.time_ms += rng.i64(-5000..5000),
            14..17 => *follower = join(&mut rng),
            17 => {
                pair.run(cmd("DEL").arg(replicas));
                pair.run(cmd("HSET").arg(replicas).arg(&["term", "other", "a:1", "required"]));
            }
            18..20 if pair.run(cmd("TYPE").arg(replicas)) == Value::SimpleString("hash".into()) => {
                pair.run(cmd("HSET").arg(replicas).arg(&["b:1", "excused"]));
            }
            20..60 => drop(follower.purge(&[Change::Purge(Label::tag("a"))])),
            _ => {}
        }
        if let Some(transmit) = follower.poll_transmit(now, &routes) {
            let replies = transmit.pipeline.cmd_iter().map(|command| pair.run(command)).collect();
            follower.handle_reply(Ok(replies), now, &routes).unwrap();
            exchanges += 1;
        }
    }
    assert!(exchanges > STEPS / 2, "only {exchanges} exchanges");
}
