//! What a seed's fleet and Redis look like.

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topology {
    Single,
    /// A primary and replicas behind one address.
    Address,
    /// The shard with the log. Its callers never check the address, and are redirected in the end.
    Cluster,
    Sentinel,
}

#[derive(Debug)]
pub struct Scenario {
    pub topology: Topology,
    pub servers: usize,
    pub sentinels: usize,
    pub instances: usize,
    pub refuses_info: bool,
    pub refuses_wait: bool,
    pub refuses_channels: bool,
    /// Of the log and of each table, in labels. It is small, so that they overflow.
    pub capacity: usize,
}

impl Scenario {
    pub fn draw(rng: &mut Rng) -> Self {
        let topology = match rng.u8(..10) {
            0..2 => Topology::Single,
            2..4 => Topology::Address,
            4 => Topology::Cluster,
            _ => Topology::Sentinel,
        };
        let is_managed = matches!(topology, Topology::Single | Topology::Address);
        Self {
            topology,
            servers: if topology == Topology::Single { 1 } else { rng.usize(2..=3) },
            sentinels: if topology == Topology::Sentinel {
                [1, 3, 3, 5][rng.usize(..4)]
            } else {
                0
            },
            instances: rng.usize(2..=3),
            refuses_info: is_managed && rng.u8(..4) == 0,
            refuses_wait: is_managed && rng.u8(..4) == 0,
            refuses_channels: rng.u8(..20) == 0,
            capacity: [2, 4, 8, 16][rng.usize(..4)],
        }
    }

    /// Without `WAIT` a failover can cause old reads. Even then no purge may be lost for good.
    pub fn promises_fresh_reads(&self) -> bool {
        self.servers == 1 || !self.refuses_wait
    }
}
