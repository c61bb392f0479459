//! What goes wrong, and when. Faults overlap freely, within what `docs/consistency.md` assumes.

use redis::{Value, cmd};

use super::clients::{ClientEvent, PROBE};
use super::fake_redis::Data;
use super::instance::MEMBER_TTL;
use super::network::LinkFault;
use super::scenario::Topology;
use super::world::{Event, MS, SECOND, Time, World};
use crate::protocol::LogKeys;

/// By then a new fleet confirms.
const FIRST_FAULT: Time = 1200 * MS;
const EVERY_HOST: u8 = u8::MAX;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Pause,
    Kill,
    Join,
    Link,
    Reconfigure,
    Evict,
    Flush,
    RestartPrimary,
    FreezePrimary,
    StepClock,
    KillReplica,
    CutReplica,
    Failover,
}

const FAULTS: [(Fault, usize); 13] = [
    (Fault::Pause, 3),
    (Fault::Kill, 2),
    (Fault::Join, 3),
    (Fault::Link, 6),
    (Fault::Reconfigure, 2),
    (Fault::Evict, 2),
    (Fault::Flush, 2),
    (Fault::RestartPrimary, 2),
    (Fault::FreezePrimary, 1),
    (Fault::StepClock, 2),
    (Fault::KillReplica, 1),
    (Fault::CutReplica, 1),
    (Fault::Failover, 7),
];

/// What becomes of the primary that is replaced.
#[derive(Clone, Copy, Debug, PartialEq)]
enum OldPrimary {
    Dies,
    /// And starts again before anyone has told it.
    Restarts,
    GoesOn,
    /// Along with one instance.
    IsPartitioned,
    Freezes,
}

pub enum FaultEvent {
    Begin(Fault, Time),
    /// Through any instance.
    Write,
    /// One instance is cut off for a moment, just as another writes.
    WriteThatOneMisses,
    Snapshot,
    RestartServer(usize),
    PointAtPrimary(usize),
    MoveAddress,
    InformSentinel(usize),
    AllHaveEnded,
    CheckRecovery,
}

impl World<'_> {
    pub fn start(&mut self) {
        for _ in 0..self.scenario.instances {
            self.join();
        }
        let deck: Vec<_> = FAULTS.iter().flat_map(|&(fault, weight)| vec![fault; weight]).collect();
        let (mut begin, mut last_end) = (FIRST_FAULT, 0);
        for number in 0..self.rng.usize(1..=5) {
            let gap = if self.rng.bool() { 30 * MS } else { SECOND };
            let longest = [200 * MS, 1500 * MS, 1500 * MS, 5 * SECOND][self.rng.usize(..4)];
            let (mut fault, mut length) =
                (deck[self.rng.usize(..deck.len())], self.rng.u64(MS..longest));
            // Without a fence, the writer's memory is all that saves a purge on the old primary.
            if !self.scenario.promises_fresh_reads() {
                fault = [Fault::Failover, Fault::Join, Fault::Pause][number.min(2)];
            }
            // Long enough for the new primary to confirm while the old one still answers.
            if matches!(fault, Fault::Failover) && self.scenario.sentinels == 0 {
                length = (length * 4).min(5 * SECOND);
            }
            begin += self.rng.u64(..gap);
            last_end = last_end.max(begin + length);
            self.after(begin, Event::Fault(FaultEvent::Begin(fault, length)));
            if matches!(fault, Fault::Failover) && self.rng.bool() {
                self.after(begin - 30 * MS, Event::Fault(FaultEvent::WriteThatOneMisses));
            }
            // Races lie at a fault's edges.
            for edge in [begin, begin + length] {
                let near = edge - 20 * MS + self.rng.u64(..40 * MS);
                self.after(near, Event::Fault(FaultEvent::Write));
            }
        }
        for _ in 0..last_end / (700 * MS) {
            let time = self.rng.u64(FIRST_FAULT / 2..last_end);
            self.after(time, Event::Fault(FaultEvent::Write));
        }
        let time = self.rng.u64(..2 * FIRST_FAULT);
        self.after(time, Event::Fault(FaultEvent::Snapshot));
        self.after(last_end + 1, Event::Fault(FaultEvent::AllHaveEnded));
    }

    pub fn on_fault(&mut self, event: FaultEvent) {
        match event {
            FaultEvent::Begin(fault, length) => self.inflict(fault, length),
            FaultEvent::Write => {
                let (index, key) = (self.any_instance(), self.rng.usize(..PROBE));
                self.after(0, Event::Client(index, ClientEvent::Write(key)));
            }
            FaultEvent::WriteThatOneMisses => {
                let index = self.any_instance();
                self.note(format_args!("node {index} is cut off for a moment"));
                self.network.add(index, EVERY_HOST, LinkFault::Cut, self.now + 30 * MS);
                self.on_fault(FaultEvent::Write);
            }
            FaultEvent::Snapshot => {
                self.deployment.servers.iter_mut().for_each(|server| server.snapshot = server.data)
            }
            FaultEvent::RestartServer(server) => self.restart_server(server),
            FaultEvent::PointAtPrimary(server) => {
                self.note(format_args!("server {server} is told who the primary is"));
                self.point_at_primary(server);
            }
            FaultEvent::MoveAddress => self.deployment.address = self.deployment.primary,
            FaultEvent::InformSentinel(sentinel) => {
                let (epoch, primary) = (self.deployment.config_epoch, self.deployment.primary);
                self.note(format_args!("Sentinel {sentinel} names server {primary}"));
                self.deployment.sentinels[sentinel] = (epoch, primary);
            }
            FaultEvent::AllHaveEnded => {
                self.begin_recovery();
                self.on_fault(FaultEvent::CheckRecovery);
            }
            FaultEvent::CheckRecovery => {
                self.check_recovery();
                self.after(50 * MS, Event::Fault(FaultEvent::CheckRecovery));
            }
        }
    }

    fn any_instance(&mut self) -> usize {
        let living = self.living();
        living[self.rng.usize(..living.len())]
    }

    fn inflict(&mut self, fault: Fault, length: Time) {
        let (index, end) = (self.any_instance(), self.now + length);
        let (primary, servers) = (self.deployment.primary, self.scenario.servers);
        let replica = (primary + self.rng.usize(1..servers.max(2))) % servers;
        // Where Sentinels watch over them, the data of a replaced primary may suffer too.
        let victim =
            if self.scenario.sentinels > 0 && self.rng.u8(..3) == 0 { replica } else { primary };
        self.note(format_args!("{fault:?} for {} ms (node {index}, server {victim})", length / MS));
        match fault {
            Fault::Pause => self.pause(index, end),
            Fault::Kill => self.instances[index].is_alive = self.living().len() == 1,
            Fault::Join if self.now <= self.deployment.misleads_until => {}
            Fault::Join => self.join(),
            Fault::Link => self.break_link(index, end),
            Fault::Reconfigure => {
                self.instances[index].routes.purge_rules.0 ^= 1;
                self.check(index);
            }
            Fault::Evict => {
                for key in LogKeys::new(&Default::default()).keys {
                    if self.rng.u8(..3) == 0 {
                        self.note(format_args!("{key} is evicted"));
                        self.command(victim, cmd("DEL").arg(key));
                    }
                }
            }
            Fault::Flush => drop(self.command(victim, &cmd("FLUSHALL"))),
            Fault::RestartPrimary => self.crash(primary, length),
            Fault::FreezePrimary => self.freeze(primary, end),
            Fault::StepClock => {
                let most = [2000, 20_000, 3_600_000][self.rng.usize(..3)];
                self.deployment.servers[victim].clock_error_ms += self.rng.i64(-most..most);
            }
            Fault::KillReplica | Fault::CutReplica | Fault::Failover if servers == 1 => {
                self.crash(primary, length)
            }
            Fault::KillReplica if self.deployment.servers[replica].follows.is_none() => {}
            Fault::KillReplica => self.crash(replica, length),
            Fault::CutReplica => self.cut_replica(replica, end),
            Fault::Failover if self.may_promote(replica) => self.fail_over(replica, index, length),
            Fault::Failover => self.note(format_args!("server {replica} is not fit for promotion")),
        }
    }

    fn command(&mut self, index: usize, command: &redis::Cmd) -> Option<Value> {
        let server = &self.deployment.servers[index];
        (server.is_alive && server.follows.is_none()).then(|| self.run_on(index, command))
    }

    fn pause(&mut self, index: usize, end: Time) {
        let until = &mut self.instances[index].paused_until;
        *until = end.max(*until);
    }

    fn freeze(&mut self, server: usize, end: Time) {
        let until = &mut self.deployment.servers[server].frozen_until;
        *until = end.max(*until);
    }

    fn cut_replica(&mut self, replica: usize, end: Time) {
        let server = &mut self.deployment.servers[replica];
        (server.replication_cut_until, server.in_sync_since) =
            (end.max(server.replication_cut_until), None);
    }

    fn crash(&mut self, server: usize, length: Time) {
        if self.rng.u8(..3) == 0 {
            self.deployment.servers[server].snapshot = Data::default();
        }
        self.kill_server(server);
        self.after(length, Event::Fault(FaultEvent::RestartServer(server)));
    }

    fn break_link(&mut self, index: usize, end: Time) {
        let delay = self.rng.u64(10 * MS..600 * MS);
        let fault = match self.rng.u8(..7) {
            0 => LinkFault::SlowRequests(delay),
            1 | 2 => LinkFault::SlowReplies(delay),
            3 => LinkFault::Cut,
            4 => LinkFault::LosesRequests,
            5 => LinkFault::LosesReplies,
            _ => LinkFault::LosesMessages,
        };
        let hosts = if self.rng.bool() { EVERY_HOST } else { self.rng.u8(..) };
        self.note(format_args!("{fault:?} to the hosts {hosts:08b}"));
        self.network.add(index, hosts, fault, end);
    }

    /// Without Sentinels only the fence guards a failover. So the replica must be one that the fleet
    /// has been waiting for, and the last failover must be over.
    fn may_promote(&mut self, replica: usize) -> bool {
        let (primary, servers) = (self.deployment.primary, &self.deployment.servers);
        let server = &servers[replica];
        let is_replica = server.is_alive && server.follows == Some(primary);
        if self.scenario.topology == Topology::Sentinel || !is_replica {
            return is_replica;
        }
        let is_first = self.deployment.config_epoch == 0;
        let has_kept_up = server.in_sync_since.is_some_and(|since| since + 1100 * MS <= self.now)
            && servers.iter().filter(|server| server.follows != Some(primary)).count() == 1;
        if !has_kept_up || (self.scenario.refuses_info && !is_first) {
            return false;
        }
        let [.., replicas] = LogKeys::new(&Default::default()).keys;
        let standings = self.command(primary, cmd("HGETALL").arg(replicas));
        let standings: Vec<String> =
            standings.map(redis::from_redis_value).map_or(vec![], Result::unwrap);
        self.scenario.refuses_wait
            || standings.iter().filter(|word| *word == "required").count()
                == self.scenario.servers - 1
    }

    /// Without Sentinels, only the instances remember the replicas of a primary that restarts.
    fn all_know_the_replicas(&self) -> bool {
        let knows = |index: &usize| {
            self.instances[*index].follower.required_replicas() == self.scenario.servers - 1
        };
        !self.scenario.refuses_info && self.living().iter().all(knows)
    }

    fn fail_over(&mut self, replica: usize, index: usize, mut length: Time) {
        let (old, has_sentinels) = (self.deployment.primary, self.scenario.sentinels > 0);
        let fate = match self.rng.u8(..6) {
            0 => OldPrimary::Dies,
            1 if has_sentinels || self.all_know_the_replicas() => OldPrimary::Restarts,
            2 => OldPrimary::IsPartitioned,
            3 => OldPrimary::Freezes,
            _ => OldPrimary::GoesOn,
        };
        if !has_sentinels && fate != OldPrimary::Freezes {
            length = length.min(MEMBER_TTL - 500 * MS);
        }
        self.note(format_args!("server {replica} replaces server {old}, which {fate:?}"));
        let (end, woken) = (self.now + length, self.rng.u64(..=length));
        match fate {
            OldPrimary::Dies => self.crash(old, length),
            OldPrimary::Restarts if has_sentinels => self.crash(old, woken),
            // At once, and all but one instance are back with it before the address moves.
            OldPrimary::Restarts => {
                self.crash(old, woken / 16);
                self.deployment.misleads_until = end;
                self.network.add(index, 1 << old, LinkFault::Cut, end);
                self.after(length / 2, Event::Client(index, ClientEvent::Write(0)));
            }
            // One instance hears nothing of it, and an instance that starts now knows no other.
            OldPrimary::GoesOn if self.rng.bool() => {
                self.network.add(index, !(1 << old), LinkFault::Cut, end);
                self.after(woken / 4, Event::Fault(FaultEvent::Begin(Fault::Join, 0)));
            }
            OldPrimary::GoesOn => {}
            OldPrimary::IsPartitioned => {
                self.cut_replica(replica, end);
                self.network.add(index, !(1 << old), LinkFault::LosesRequests, end);
            }
            OldPrimary::Freezes => {
                let thawed = end - woken.min(200 * MS);
                self.cut_replica(replica, end);
                self.freeze(old, thawed);
                self.pause(index, thawed);
            }
        }
        self.promote(replica);

        let mut news = vec![FaultEvent::MoveAddress];
        news.extend((0..self.scenario.sentinels).map(FaultEvent::InformSentinel));
        news.extend(
            (0..self.scenario.servers)
                .filter(|other| *other != old)
                .map(FaultEvent::PointAtPrimary),
        );
        for event in news {
            let slowest = if self.rng.bool() { length.min(20 * MS) } else { length };
            let delay = if self.rng.u8(..5) == 0 { length } else { self.rng.u64(..=slowest) };
            self.after(delay, Event::Fault(event));
        }
        self.after(length, Event::Fault(FaultEvent::PointAtPrimary(old)));
    }
}
