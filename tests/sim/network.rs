//! The links from instances to hosts. Host N runs server N and Sentinel N.

use super::world::{Time, World};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LinkFault {
    SlowRequests(Time),
    SlowReplies(Time),
    /// Connections are reset and refused.
    Cut,
    LosesRequests,
    LosesReplies,
    LosesMessages,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Packet {
    Request,
    Reply,
    Message,
}

#[derive(Default)]
pub struct Network {
    faults: Vec<ActiveFault>,
}

struct ActiveFault {
    instance: usize,
    /// A bit for each host.
    hosts: u8,
    fault: LinkFault,
    until: Time,
}

impl Network {
    pub fn add(&mut self, instance: usize, hosts: u8, fault: LinkFault, until: Time) {
        self.faults.push(ActiveFault { instance, hosts, fault, until });
    }

    fn on(&self, instance: usize, host: usize, now: Time) -> impl Iterator<Item = &ActiveFault> {
        self.faults.iter().filter(move |active| {
            active.instance == instance && active.hosts & (1 << host) != 0 && now < active.until
        })
    }

    pub fn is_cut(&self, instance: usize, host: usize, now: Time) -> bool {
        self.on(instance, host, now).any(|active| active.fault == LinkFault::Cut)
    }
}

impl World<'_> {
    /// How long the packet takes. `None` if it is lost.
    pub fn travel(&mut self, instance: usize, host: usize, packet: Packet) -> Option<Time> {
        let mut time = self.rng.u64(50..500);
        for active in self.network.on(instance, host, self.now) {
            match (active.fault, packet) {
                (LinkFault::SlowRequests(delay), Packet::Request)
                | (LinkFault::SlowReplies(delay), Packet::Reply | Packet::Message) => {
                    time += delay.min(active.until - self.now)
                }
                (LinkFault::Cut, _)
                | (LinkFault::LosesRequests, Packet::Request)
                | (LinkFault::LosesReplies, Packet::Reply | Packet::Message)
                | (LinkFault::LosesMessages, Packet::Message) => return None,
                _ => {}
            }
        }
        Some(time)
    }
}
