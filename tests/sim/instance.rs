//! One instance: the real `Follower` and purge table, under a driver that does what `fleet` does.

use std::sync::Arc;
use std::time::Duration;

use redis::Value;

use super::clients::{Cache, ClientEvent};
use super::network::Packet;
use super::scenario::Topology;
use super::servers::{Call, ServerEvent};
use super::world::{Event, MS, SECOND, Time, World};
use crate::clock::Moment;
use crate::config::RouteTable;
use crate::protocol::{
    Follower, FollowerEvent, Health, LogKeys, SentinelAnswer, Sentinels, ServerInfo, Timing,
    member_id,
};
use crate::purge::{PurgeTable, Sequence};

/// The shortest that a fleet has unless Sentinels decide. A failover there must end within it.
pub const MEMBER_TTL: Time = 3 * SECOND;
const TIMEOUT: Time = 250 * MS;
const RECONNECT_PAUSE: Time = 250 * MS;

pub struct Instance {
    pub is_alive: bool,
    pub paused_until: Time,
    pub follower: Follower,
    pub table: Arc<PurgeTable>,
    pub routes: RouteTable,
    pub cache: Cache,
    id: String,
    timing: Timing,
    /// Its clock's reading at the start of time, and its microseconds in a true millisecond.
    clock_offset: Time,
    clock_rate: Time,
    /// A server and its generation.
    connection: Option<(usize, u64)>,
    /// The last call made, and whether it is still open.
    call: u64,
    awaits_reply: bool,
    wake_at: Option<Time>,
    last_address_check: Time,
    /// For each Sentinel, whether a question to it is still open.
    is_asking: Vec<bool>,
    /// Its lease and its purges at the last check of the promise.
    checked: (Option<Moment>, Sequence),
    /// For the history.
    health: Health,
}

pub enum InstanceEvent {
    Connect,
    Wake,
    Heartbeat,
    /// `None` for a connection that is reset or has timed out.
    Reply {
        call: u64,
        replies: Option<Vec<Value>>,
    },
    Message(String),
    /// Redis has answered a request for the summary.
    SummaryLoaded,
    SentinelAnswer {
        sentinel: usize,
        asked: Time,
        answer: Option<SentinelAnswer>,
    },
}

impl Instance {
    pub fn clock(&self, time: Time) -> Moment {
        Moment::default() + Duration::from_micros(self.clock_offset + time * self.clock_rate / MS)
    }

    pub fn holds_lease(&self, now: Time) -> bool {
        self.follower.lease_until().is_some_and(|until| self.clock(now) < until)
    }

    pub fn listens_to(&self, server: usize, channel: &str) -> bool {
        self.connection.is_some_and(|(own, _)| own == server)
            && (channel.ends_with(":all") || channel.ends_with(&self.id))
    }

    fn true_time(&self, duration: Duration) -> Time {
        (duration.as_micros() as Time * MS).div_ceil(self.clock_rate)
    }
}

impl World<'_> {
    pub fn join(&mut self) {
        let (index, sentinels) = (self.instances.len(), self.scenario.sentinels);
        let member_ttl = match self.rng.u8(..8) {
            0 => 15 * SECOND,
            1 if sentinels > 0 || self.scenario.servers == 1 => MEMBER_TTL / 2,
            _ => MEMBER_TTL,
        };
        let [member_ttl, timeout] = [member_ttl, TIMEOUT].map(Duration::from_micros);
        let (id, timing) = (member_id("node", index as u64), Timing { member_ttl, timeout });
        let table = Arc::new(PurgeTable::with_capacity(self.scenario.capacity));
        self.instances.push(Instance {
            is_alive: true,
            paused_until: 0,
            follower: Follower::new(
                id.clone(),
                LogKeys::new(&Default::default()),
                timing,
                (sentinels > 0).then(|| Sentinels::new(sentinels)),
                table.clone(),
                self.rng.fork(),
            ),
            table,
            routes: RouteTable::default(),
            cache: Cache::default(),
            id,
            timing,
            clock_offset: self.rng.u64(SECOND..1000 * SECOND),
            clock_rate: self.rng.u64(980..=1020),
            connection: None,
            call: 0,
            awaits_reply: false,
            wake_at: None,
            last_address_check: self.now,
            is_asking: vec![false; sentinels],
            checked: Default::default(),
            health: Health::NoLog,
        });
        self.note(format_args!("node {index} starts with member_ttl {member_ttl:?}"));
        self.after(0, Event::Instance(index, InstanceEvent::Heartbeat));
        self.after(2 * MS, Event::Instance(index, InstanceEvent::Connect));
        self.after(5 * MS, Event::Client(index, ClientEvent::Reads));
    }

    pub fn on_instance(&mut self, index: usize, event: InstanceEvent) {
        let (now, instance) = (self.now, &mut self.instances[index]);
        let clock = instance.clock(now);
        match event {
            InstanceEvent::Connect => self.connect(index),
            InstanceEvent::Wake if instance.wake_at.take_if(|at| *at <= now).is_some() => {}
            InstanceEvent::Wake => return,
            InstanceEvent::Heartbeat => {
                let heartbeat = instance.true_time(instance.timing.heartbeat());
                self.after(heartbeat, Event::Instance(index, InstanceEvent::Heartbeat));
                self.ask_sentinels(index);
                self.check_address(index);
            }
            InstanceEvent::Reply { call, replies } => {
                if call != instance.call || !std::mem::take(&mut instance.awaits_reply) {
                    return;
                }
                let replies = replies.ok_or(std::io::Error::other("no reply").into());
                if let Err(error) = instance.follower.handle_reply(replies, clock, &instance.routes)
                {
                    self.disconnect(index, &error.to_string());
                }
            }
            InstanceEvent::SummaryLoaded => {
                // Snapshots and replicas may bring an old one back.
                let stored = &self.checker.summaries;
                let summary = if self.rng.bool() { stored.last() } else { self.rng.choice(stored) };
                let was_known = instance.table.knows_all_since(instance.cache.oldest_check());
                instance.table.change(|tombstones| tombstones.close_gap(summary));
                if !was_known && instance.table.knows_all_since(instance.cache.oldest_check()) {
                    self.checker.findings.filled_gaps += 1;
                }
                self.check(index);
            }
            InstanceEvent::Message(message) => instance.follower.handle_message(&message, clock),
            InstanceEvent::SentinelAnswer { sentinel, asked, answer } => {
                instance.is_asking[sentinel] = false;
                instance.follower.handle_sentinel(sentinel, instance.clock(asked), answer, clock);
                if instance.follower.is_primary_replaced() {
                    self.disconnect(index, "the Sentinels name a new primary");
                }
            }
        }
        self.advance(index);
    }

    /// Does whatever the follower wants done now, and checks the promise.
    pub fn advance(&mut self, index: usize) {
        let (now, instance) = (self.now, &mut self.instances[index]);
        let clock = instance.clock(now);
        if let Some(transmit) = instance.follower.poll_transmit(clock, &instance.routes) {
            let timeout = instance.true_time(transmit.timeout);
            self.send(index, transmit.pipeline.cmd_iter().cloned().collect(), timeout);
            if transmit.ask_sentinels {
                self.ask_sentinels(index);
            }
        } else if let Some(due) = instance.follower.poll_timeout() {
            let delay = instance.true_time(due.since(clock)) + 1;
            if instance.wake_at.is_none_or(|at| now + delay < at) {
                instance.wake_at = Some(now + delay);
                self.after(delay, Event::Instance(index, InstanceEvent::Wake));
            }
        }
        while let Some(event) = self.instances[index].follower.poll_event() {
            self.note(format_args!("node {index}: {event:?}"));
            match event {
                FollowerEvent::SummaryDue => {
                    self.checker.summaries.push(self.instances[index].table.summary());
                }
                FollowerEvent::MissedRecords => {
                    let time = self.rng.u64(..50 * MS);
                    self.after(time, Event::Instance(index, InstanceEvent::SummaryLoaded));
                }
                _ => {}
            }
        }
        let health = self.instances[index].follower.health(clock);
        if std::mem::replace(&mut self.instances[index].health, health) != health {
            self.note(format_args!("node {index} is {health:?}"));
        }
        self.answer_writes(index);
        // Nothing else here can make an old entry pass.
        let instance = &mut self.instances[index];
        let (until, sequence) = (instance.follower.lease_until(), instance.table.now());
        let (checked_until, checked_stamp) =
            std::mem::replace(&mut instance.checked, (until, sequence));
        if checked_until <= Some(clock) || checked_stamp != sequence {
            self.check(index);
        }
    }

    fn send(
        &mut self,
        index: usize,
        commands: std::collections::VecDeque<redis::Cmd>,
        timeout: Time,
    ) {
        let instance = &mut self.instances[index];
        (instance.call, instance.awaits_reply) = (instance.call + 1, true);
        let (call, (server, generation)) = (instance.call, instance.connection.unwrap());
        let gives_up = if self.network.is_cut(index, server, self.now) { MS } else { timeout };
        self.after(gives_up, Event::Instance(index, InstanceEvent::Reply { call, replies: None }));
        if let Some(time) = self.travel(index, server, Packet::Request) {
            let call = Call::new(index, call, generation, commands);
            self.after(time, Event::Server(server, ServerEvent::Call(call)));
        }
    }

    fn connect(&mut self, index: usize) {
        let chosen = match self.scenario.topology {
            Topology::Sentinel => {
                self.instances[index].follower.choose_primary().map(|(_, port)| port.into())
            }
            _ => Some(self.deployment.address),
        };
        let Some(server) = chosen.filter(|server| self.reaches_primary(index, *server)) else {
            self.ask_sentinels(index);
            return self.after(RECONNECT_PAUSE, Event::Instance(index, InstanceEvent::Connect));
        };
        let instance = &mut self.instances[index];
        instance.connection = Some((server, self.deployment.servers[server].generation));
        instance.follower.handle_connected();
        instance.follower.handle_subscribed(!self.scenario.refuses_channels);
        self.note(format_args!("node {index} connects to server {server}"));
    }

    fn reaches_primary(&mut self, index: usize, host: usize) -> bool {
        let server = &self.deployment.servers[host];
        server.is_alive
            && server.follows.is_none()
            && server.frozen_until <= self.now
            && self.travel(index, host, Packet::Request).is_some()
            && self.travel(index, host, Packet::Reply).is_some()
    }

    fn disconnect(&mut self, index: usize, cause: &str) {
        let instance = &mut self.instances[index];
        if instance.connection.take().is_some() {
            instance.awaits_reply = false;
            instance.follower.handle_disconnected(instance.clock(self.now));
            self.note(format_args!("node {index} disconnects: {cause}"));
            let pause = if self.rng.bool() { MS } else { self.rng.u64(MS..RECONNECT_PAUSE) };
            self.after(pause, Event::Instance(index, InstanceEvent::Connect));
        }
    }

    fn ask_sentinels(&mut self, index: usize) {
        for sentinel in 0..self.scenario.sentinels {
            if self.instances[index].is_asking[sentinel] {
                continue;
            }
            self.instances[index].is_asking[sentinel] = true;
            let trips = [Packet::Request, Packet::Reply]
                .map(|dispatch| self.travel(index, sentinel, dispatch));
            // It answers as of the asking, which is the oldest that its answer can be.
            let (time, answer) = match trips {
                [Some(there), Some(back)] => {
                    (there + back, Some(self.deployment.sentinel_answer(sentinel)))
                }
                _ => (TIMEOUT, None),
            };
            let event = InstanceEvent::SentinelAnswer { sentinel, asked: self.now, answer };
            self.after(time, Event::Instance(index, event));
        }
    }

    fn check_address(&mut self, index: usize) {
        let (instance, address) = (&mut self.instances[index], self.deployment.address);
        let period = instance.true_time(instance.timing.address_check());
        let is_due = instance.health == Health::MissingReplica
            || instance.last_address_check + period <= self.now;
        if self.scenario.topology != Topology::Address || self.scenario.refuses_info || !is_due {
            return;
        }
        instance.last_address_check = self.now;
        let found = ServerInfo::parse(&self.deployment.servers[address].info()).unwrap();
        if instance.follower.follows_other_than(&found) && self.reaches_primary(index, address) {
            self.disconnect(index, "the address leads to a new primary");
        }
    }
}
