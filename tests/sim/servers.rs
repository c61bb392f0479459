//! Redis servers that replicate with lag, and the Sentinels or the address that name their primary.

use std::collections::VecDeque;

use fastrand::Rng;
use redis::{Arg, Cmd, Value};

use super::fake_redis::{Data, FakeRedis, error};
use super::instance::InstanceEvent;
use super::network::Packet;
use super::scenario::Scenario;
use super::world::{Event, MS, Time, World};
use crate::protocol::SentinelAnswer;

pub struct Deployment {
    pub servers: Vec<Server>,
    /// The true one, and the number of failovers so far.
    pub primary: usize,
    pub config_epoch: u64,
    /// Where new connections to the one address go.
    pub address: usize,
    /// Until then the address may lead to a replaced primary that has forgotten its replicas.
    pub misleads_until: Time,
    /// What each Sentinel believes: a config epoch and a primary.
    pub sentinels: Vec<(u64, usize)>,
}

#[derive(Default)]
pub struct Server {
    pub is_alive: bool,
    pub frozen_until: Time,
    pub clock_error_ms: i64,
    /// Changes whenever it drops its connections.
    pub generation: u64,
    pub data: Data,
    pub snapshot: Data,
    pub follows: Option<usize>,
    /// Until then nothing passes between it and the server that it follows.
    pub replication_cut_until: Time,
    /// Since when it has kept up with that server.
    pub in_sync_since: Option<Time>,
    pub run_id: u64,
    replid2: u64,
    /// By this process, as a replica.
    bytes_replicated: u64,
    knows_script: bool,
    lag: Time,
    /// As a primary: each replica with what it has acknowledged.
    replicas: Vec<(usize, usize)>,
    blocked: Vec<Call>,
}

/// A pipeline on its way through a server.
pub struct Call {
    instance: usize,
    id: u64,
    generation: u64,
    commands: VecDeque<Cmd>,
    replies: Vec<Value>,
    /// The end of its last write.
    offset: usize,
    /// While it is in `WAIT`.
    blocked_until: Option<Time>,
}

pub enum ServerEvent {
    Call(Call),
    /// A replica gets its primary's data.
    Replicate {
        from: usize,
        data: Data,
    },
    Acknowledge {
        replica: usize,
        data: Data,
    },
    Tick,
}

impl Call {
    pub fn new(instance: usize, id: u64, generation: u64, commands: VecDeque<Cmd>) -> Self {
        Self { instance, id, generation, commands, replies: vec![], offset: 0, blocked_until: None }
    }
}

impl Deployment {
    pub fn new(scenario: &Scenario, redis: &FakeRedis, rng: &mut Rng) -> Self {
        let server = |index| Server {
            is_alive: true,
            data: redis.fork(Data::default()),
            follows: (index > 0).then_some(0),
            run_id: rng.u64(..),
            lag: [MS / 5, MS, 20 * MS][rng.usize(..3)],
            ..Server::default()
        };
        let mut servers: Vec<_> = (0..scenario.servers).map(server).collect();
        servers[0].replicas = (1..scenario.servers).map(|replica| (replica, 0)).collect();
        let sentinels = vec![(0, 0); scenario.sentinels];
        Self { servers, primary: 0, config_epoch: 0, address: 0, misleads_until: 0, sentinels }
    }

    pub fn sentinel_answer(&self, sentinel: usize) -> SentinelAnswer {
        let (config_epoch, primary) = self.sentinels[sentinel];
        let replicas = self.servers.len() - 1;
        SentinelAnswer { primary: ("host".into(), primary as u16), config_epoch, replicas }
    }
}

impl Server {
    pub fn info(&self) -> Value {
        let mut text = format!("run_id:{:x}\r\nmaster_replid2:{:x}\r\n", self.run_id, self.replid2);
        text += &format!("total_net_repl_input_bytes:{}\r\n", self.bytes_replicated);
        for (line, (port, offset)) in self.replicas.iter().enumerate() {
            text +=
                &format!("slave{line}:ip=host,port={port},state=online,offset={offset},lag=0\r\n");
        }
        Value::BulkString(text.into())
    }

    fn acknowledged(&self, offset: usize) -> usize {
        self.replicas.iter().filter(|(_, acknowledged)| *acknowledged >= offset).count()
    }
}

impl World<'_> {
    pub fn on_server(&mut self, index: usize, event: ServerEvent) {
        let (now, server) = (self.now, &mut self.deployment.servers[index]);
        match event {
            ServerEvent::Call(call) => self.execute(index, call),
            ServerEvent::Replicate { from, data } => {
                let is_primary_alive = self.deployment.servers[from].is_alive;
                let server = &mut self.deployment.servers[index];
                let is_news =
                    server.data.database != data.database || server.data.length <= data.length;
                let is_linked = server.follows == Some(from) && server.replication_cut_until <= now;
                if server.is_alive && is_linked && is_news {
                    server.data = data;
                    server.bytes_replicated += 1;
                    // What was still on its way from a dead primary is no sign of keeping up.
                    if is_primary_alive {
                        server.in_sync_since.get_or_insert(now);
                    }
                    let (lag, event) =
                        (server.lag, ServerEvent::Acknowledge { replica: index, data });
                    self.after(lag, Event::Server(from, event));
                }
            }
            ServerEvent::Acknowledge { replica, data } => {
                if server.is_alive
                    && server.follows.is_none()
                    && server.data.database == data.database
                {
                    server.replicas.retain(|(other, _)| *other != replica);
                    server.replicas.push((replica, data.length));
                    self.on_server(index, ServerEvent::Tick);
                }
            }
            ServerEvent::Tick => {
                for call in std::mem::take(&mut server.blocked) {
                    self.execute(index, call);
                }
            }
        }
    }

    fn execute(&mut self, index: usize, mut call: Call) {
        let server = &self.deployment.servers[index];
        if !server.is_alive || server.generation != call.generation {
            return self.answer(index, &call, None);
        }
        while let Some(command) = call.commands.pop_front() {
            let server = &mut self.deployment.servers[index];
            let reply = match word(&command, 0) {
                "INFO" if self.scenario.refuses_info => error("ERR unknown command"),
                "WAIT" if self.scenario.refuses_wait => error("NOPERM no permission"),
                "INFO" => server.info(),
                "CLIENT" => Value::BulkString(format!("id=1 laddr=host:{index} db=0").into()),
                "WAIT" if server.follows.is_some() => error("ERR not on a replica"),
                "WAIT" => {
                    let [wanted, timeout] =
                        [1, 2].map(|at| word(&command, at).parse::<u64>().unwrap());
                    let (count, is_new) =
                        (server.acknowledged(call.offset), call.blocked_until.is_none());
                    let late = self.now + timeout * MS + self.rng.u64(..100 * MS);
                    let until = *call.blocked_until.get_or_insert(late);
                    if (count as u64) < wanted && self.now < until {
                        call.commands.push_front(command);
                        server.blocked.push(call);
                        if is_new {
                            self.after(until - self.now, Event::Server(index, ServerEvent::Tick));
                        }
                        return;
                    }
                    call.blocked_until = None;
                    Value::Int(count as i64)
                }
                "EVALSHA" if !server.knows_script => error("NOSCRIPT no such script"),
                _ if server.follows.is_some() => error("READONLY this is a replica"),
                _ => {
                    server.knows_script = true;
                    let reply = self.run_on(index, &command);
                    call.offset = self.deployment.servers[index].data.length;
                    reply
                }
            };
            call.replies.push(reply);
        }
        let replies = std::mem::take(&mut call.replies);
        self.answer(index, &call, Some(replies));
    }

    /// `None` resets the connection.
    fn answer(&mut self, index: usize, call: &Call, replies: Option<Vec<Value>>) {
        if let Some(time) = self.travel(call.instance, index, Packet::Reply) {
            let event = InstanceEvent::Reply { call: call.id, replies };
            self.after(time, Event::Instance(call.instance, event));
        }
    }

    pub fn run_on(&mut self, index: usize, command: &Cmd) -> Value {
        const START_MS: i64 = 1_800_000_000_000;
        let server = &mut self.deployment.servers[index];
        let clock = START_MS + (self.now / MS) as i64 + server.clock_error_ms;
        let executed = self.redis.run(&mut server.data, clock, command);
        self.replicate(index);
        for (channel, message) in executed.published {
            for instance in 0..self.instances.len() {
                if self.instances[instance].listens_to(index, &channel)
                    && !self.scenario.refuses_channels
                    && let Some(time) = self.travel(instance, index, Packet::Message)
                {
                    self.after(
                        time,
                        Event::Instance(instance, InstanceEvent::Message(message.clone())),
                    );
                }
            }
        }
        executed.reply
    }

    fn replicate(&mut self, from: usize) {
        let data = self.deployment.servers[from].data;
        for replica in 0..self.deployment.servers.len() {
            let Server { follows, lag, .. } = self.deployment.servers[replica];
            if follows == Some(from) {
                self.after(lag, Event::Server(replica, ServerEvent::Replicate { from, data }));
            }
        }
    }

    pub fn kill_server(&mut self, index: usize) {
        self.leave_primary(index);
        self.drop_connections(index);
        self.deployment.servers[index].is_alive = false;
    }

    /// It comes back in the role that it had, from its snapshot.
    pub fn restart_server(&mut self, index: usize) {
        let server = &mut self.deployment.servers[index];
        if !server.is_alive {
            (server.data, server.bytes_replicated) = (self.redis.fork(server.snapshot), 0);
            (server.is_alive, server.knows_script, server.run_id) = (true, false, self.rng.u64(..));
        }
    }

    pub fn promote(&mut self, index: usize) {
        self.leave_primary(index);
        let server = &mut self.deployment.servers[index];
        (server.follows, server.replid2) = (None, self.rng.u64(..));
        server.data = self.redis.fork(server.data);
        self.deployment.primary = index;
        self.deployment.config_epoch += 1;
    }

    /// Makes it a replica of the true primary, unless it is that.
    pub fn point_at_primary(&mut self, index: usize) {
        let primary = self.deployment.primary;
        if index != primary && self.deployment.servers[index].follows != Some(primary) {
            self.leave_primary(index);
            self.drop_connections(index);
            self.deployment.servers[index].follows = Some(primary);
        }
    }

    /// Over a link that is cut, the primary goes on listing it.
    fn leave_primary(&mut self, index: usize) {
        let server = &mut self.deployment.servers[index];
        server.in_sync_since = None;
        if let Some(primary) = server.follows.filter(|_| server.replication_cut_until <= self.now) {
            self.deployment.servers[primary].replicas.retain(|(replica, _)| *replica != index);
        }
    }

    fn drop_connections(&mut self, index: usize) {
        let server = &mut self.deployment.servers[index];
        server.generation += 1;
        server.replicas.clear();
        for replica in
            self.deployment.servers.iter_mut().filter(|other| other.follows == Some(index))
        {
            replica.in_sync_since = None;
        }
        self.on_server(index, ServerEvent::Tick);
    }
}

pub fn word(command: &Cmd, index: usize) -> &str {
    match command.args_iter().nth(index) {
        Some(Arg::Simple(bytes)) => str::from_utf8(bytes).unwrap(),
        _ => "",
    }
}
