//! What goes wrong. A new kind of fault is a variant, and a place in the list of a lab that allows it.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;

use super::MEMBER_TTL;
use super::backend::KEYS;
use super::traffic::Traffic;
use crate::lab::{LOG, Lab, MEMBERS, POSITIONS, STATE};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Pause(Length),
    CutLink(Length),
    SilentLink(Length),
    SlowLink,
    LostMessages,
    PurgeAll,
    Flush,
    Evict,
    RestartRedis,
    /// The victim comes back to a log that has nothing of what it missed.
    FlushWhileCutOff(Length),
    /// The old primary goes on taking writes until it is told, and the new one never gets them.
    Failover,
    CrashAndFailover,
    /// The victim wakes with its connections to the old primary.
    FailoverWhilePaused(Length),
}

/// Measured against the victim's membership.
#[derive(Clone, Copy, Debug)]
pub enum Length {
    Brief,
    Lapsing,
    Any,
}

impl Fault {
    pub const ON_ONE_REDIS: [Self; 11] = [
        Self::Pause(Length::Any),
        Self::CutLink(Length::Brief),
        Self::SilentLink(Length::Any),
        Self::SlowLink,
        Self::LostMessages,
        Self::PurgeAll,
        Self::Flush,
        Self::Evict,
        Self::RestartRedis,
        Self::FlushWhileCutOff(Length::Brief),
        Self::FlushWhileCutOff(Length::Lapsing),
    ];

    pub const UNDER_SENTINEL: [Self; 4] = [
        Self::Failover,
        Self::CrashAndFailover,
        Self::FailoverWhilePaused(Length::Brief),
        Self::FailoverWhilePaused(Length::Lapsing),
    ];

    pub const IN_A_CLUSTER: [Self; 3] =
        [Self::Failover, Self::FailoverWhilePaused(Length::Any), Self::Flush];

    /// Returns once the fault is over, though the fleet may still be recovering from it.
    pub async fn inflict(self, lab: &mut Lab, victim: usize, traffic: &Traffic, rng: &mut Rng) {
        let node = &lab.nodes[victim];
        // Only what the victim holds can grow old.
        traffic.sweep(victim).await;
        match self {
            Self::Pause(length) => {
                node.pause();
                length.pass(rng).await;
                // These requests are waiting when it wakes, and race its catching up.
                tokio::join!(traffic.sweep(victim), async {
                    sleep(Duration::from_millis(10)).await;
                    node.resume();
                });
            }
            Self::CutLink(length) => {
                node.link().cut();
                length.pass(rng).await;
            }
            Self::SilentLink(length) => {
                node.link().black_hole();
                length.pass(rng).await;
            }
            Self::SlowLink => {
                node.link().delay(Duration::from_millis(rng.u64(20..60)));
                Length::Brief.pass(rng).await;
            }
            Self::LostMessages => {
                node.link().drop_messages();
                Length::Brief.pass(rng).await;
            }
            Self::PurgeAll => traffic.purge_all(victim, rng.usize(..KEYS)).await,
            Self::Flush => lab.redis().flush().await,
            Self::Evict => evict(lab, rng).await,
            Self::RestartRedis => {
                lab.redis_mut().kill();
                Length::Brief.pass(rng).await;
                lab.redis_mut().restart().await;
            }
            Self::FlushWhileCutOff(length) => {
                node.link().cut();
                length.pass(rng).await;
                lab.redis().flush().await;
            }
            Self::Failover => {
                lab.deployment().fail_over().await;
                Length::Any.pass(rng).await;
                lab.deployment().demote().await;
            }
            Self::CrashAndFailover => {
                lab.redis_mut().kill();
                lab.deployment().fail_over().await;
                lab.deployment().replica.as_mut().unwrap().restart().await;
                lab.deployment().demote().await;
            }
            Self::FailoverWhilePaused(length) => {
                node.pause();
                lab.deployment().fail_over().await;
                length.pass(rng).await;
                lab.nodes[victim].resume();
                traffic.sweep(victim).await;
                lab.deployment().demote().await;
            }
        }
        lab.nodes[victim].restore_link();
        lab.nodes[victim].until_status("ready").await;
        traffic.sweep(victim).await;
        sleep(MEMBER_TTL * rng.u32(..30) / 100).await;
    }
}

impl Length {
    async fn pass(self, rng: &mut Rng) {
        let percent = match self {
            Self::Brief => 10..50,
            Self::Lapsing => 170..200,
            Self::Any => 10..170,
        };
        sleep(MEMBER_TTL * rng.u32(percent) / 100).await;
    }
}

/// Takes some of the log's own keys, and about half of the entries and leases.
async fn evict(lab: &Lab, rng: &mut Rng) {
    let mut own = [LOG, STATE, MEMBERS, POSITIONS];
    rng.shuffle(&mut own);
    let own = &own[..rng.usize(1..own.len())];
    // Forked, because the number of keys differs between runs with one seed.
    let mut coin = rng.fork();
    let mut others = [lab.redis().entries().await, lab.redis().locks().await].concat();
    others.retain(|_| coin.bool());
    let _deleted: usize = lab.redis().query("DEL", (own, others)).await;
}
