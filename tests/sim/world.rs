//! Virtual time: a queue of events, and everything that they act on.

use std::fmt;

use fastrand::Rng;

use super::checker::Checker;
use super::clients::ClientEvent;
use super::fake_redis::FakeRedis;
use super::faults::FaultEvent;
use super::instance::{Instance, InstanceEvent};
use super::network::Network;
use super::scenario::Scenario;
use super::servers::{Deployment, ServerEvent};

/// Microseconds of true time, which no instance and no server can read.
pub type Time = u64;
pub const MS: Time = 1000;
pub const SECOND: Time = 1000 * MS;

pub enum Event {
    Instance(usize, InstanceEvent),
    Client(usize, ClientEvent),
    Server(usize, ServerEvent),
    Fault(FaultEvent),
}

pub struct World<'a> {
    pub now: Time,
    pub rng: Rng,
    pub redis: &'a FakeRedis,
    pub scenario: Scenario,
    pub deployment: Deployment,
    pub network: Network,
    pub instances: Vec<Instance>,
    pub checker: Checker,
    /// Kept only on request, because writing it takes time.
    pub history: Option<Vec<String>>,
    /// The next one is last.
    queue: Vec<(Time, Box<Event>)>,
}

impl<'a> World<'a> {
    pub fn new(seed: u64, redis: &'a FakeRedis, keep_history: bool) -> Self {
        redis.reset();
        let mut rng = Rng::with_seed(seed);
        let scenario = Scenario::draw(&mut rng);
        Self {
            now: 0,
            deployment: Deployment::new(&scenario, redis, &mut rng),
            history: keep_history.then(|| vec![format!("seed {seed}: {scenario:?}")]),
            rng,
            redis,
            scenario,
            network: Network::default(),
            instances: Vec::new(),
            checker: Checker::default(),
            queue: Vec::new(),
        }
    }

    /// Ends with the first violation, or once the fleet has recovered from the last fault.
    pub fn run(&mut self) {
        self.start();
        while !self.checker.has_ended()
            && let Some((time, event)) = self.queue.pop()
        {
            self.now = time;
            let event = *event;
            match event {
                Event::Instance(index, _) | Event::Client(index, _)
                    if !self.instances[index].is_alive => {}
                Event::Instance(index, _) | Event::Client(index, _)
                    if self.instances[index].paused_until > time =>
                {
                    // In any order, as tasks are after a real pause.
                    let resumed = self.instances[index].paused_until + self.rng.u64(..100);
                    self.after(resumed - time, event);
                }
                Event::Server(index, _) if self.deployment.servers[index].frozen_until > time => {
                    self.after(self.deployment.servers[index].frozen_until - time, event);
                }
                Event::Instance(index, event) => self.on_instance(index, event),
                Event::Client(index, event) => self.on_client(index, event),
                Event::Server(index, event) => self.on_server(index, event),
                Event::Fault(event) => self.on_fault(event),
            }
        }
    }

    pub fn after(&mut self, delay: Time, event: Event) {
        let time = self.now + delay;
        let place = self.queue.partition_point(|(other, _)| *other > time);
        self.queue.insert(place, (time, event.into()));
    }

    pub fn note(&mut self, what: fmt::Arguments) {
        if let Some(history) = &mut self.history {
            history.push(format!("{:>3}.{:06} {what}", self.now / SECOND, self.now % SECOND));
        }
    }

    pub fn living(&self) -> Vec<usize> {
        (0..self.instances.len()).filter(|index| self.instances[*index].is_alive).collect()
    }
}
