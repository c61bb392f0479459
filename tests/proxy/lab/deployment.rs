//! Redis as operators run it. Nothing fails over by itself, so a loaded machine cannot set it off.

use std::collections::HashMap;

use super::ports::stable_address;
use super::wait::until;
use super::{Authority, ClosedPort, INBOX, Redis};

/// The user that docs/failures.md gives.
const USER: &str = "user gate on >sesame ~herdgate:* ~{herdgate:* &herdgate:* \
                    +@all -@dangerous +info";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Topology {
    #[default]
    Standalone,
    /// A primary and its replica, with nothing that watches them.
    Replicated,
    /// A primary, its replica and a Sentinel. Nodes are also told of a dead Sentinel.
    Sentinel,
    /// Two primaries, and a replica of the one with the log. Nodes are also told of a dead seed.
    Cluster,
}

pub struct Deployment {
    topology: Topology,
    /// It holds the purge log.
    pub primary: Redis,
    pub replica: Option<Redis>,
    /// The Sentinel, or the Cluster's other primary.
    pub other: Option<Redis>,
    authority: Option<Authority>,
    dead: ClosedPort,
}

impl Deployment {
    /// With an authority the servers speak TLS, and only an ACL user may run scripts.
    pub(super) async fn start(topology: Topology, authority: Option<Authority>) -> Self {
        let data = async || {
            let mut config = "repl-diskless-sync-delay 0\n".to_owned();
            if authority.is_some() {
                config += &format!("user default on nopass ~* &* +@all -@scripting\n{USER}\n");
            }
            let config = || match topology {
                Topology::Cluster => format!(
                    "{config}cluster-enabled yes\ncluster-node-timeout 600000\ncluster-port {}",
                    stable_address().port()
                ),
                _ => config.clone(),
            };
            Redis::start_with(config, authority.as_ref()).await
        };
        let (primary, mut replica, mut other) = (data().await, None, None);
        match topology {
            Topology::Standalone => {}
            Topology::Replicated => replica.insert(data().await).follow(&primary).await,
            Topology::Sentinel => {
                replica.insert(data().await).follow(&primary).await;
                other = Some(watch(&primary, authority.as_ref(), "").await);
            }
            Topology::Cluster => {
                form_cluster([&primary, replica.insert(data().await), other.insert(data().await)])
                    .await;
            }
        }
        Self { topology, primary, replica, other, authority, dead: ClosedPort::reserve() }
    }

    /// The nodes' `[redis]` table.
    pub(super) fn config(&self) -> String {
        let scheme = if self.authority.is_some() { "rediss" } else { "redis" };
        let url = |port| format!("'{scheme}://127.0.0.1:{port}'");
        let live = url(self.other.as_ref().unwrap_or(&self.primary).port());
        let dead = url(self.dead.address().port());
        let servers = match self.topology {
            Topology::Standalone | Topology::Replicated => format!("url = {live}"),
            Topology::Sentinel => format!("sentinels = [{dead}, {live}]\nmaster_name = 'main'"),
            Topology::Cluster => format!("cluster = [{dead}, {live}]"),
        };
        let login = self.authority.as_ref().map(|authority| {
            format!("username = 'gate'\npassword = 'sesame'\n{}", authority.setting())
        });
        format!("[redis]\n{servers}\n{}", login.unwrap_or_default())
    }

    pub fn replica(&self) -> &Redis {
        self.replica.as_ref().expect("this topology has no replica")
    }

    pub fn other(&self) -> &Redis {
        self.other.as_ref().expect("this topology has one server")
    }

    /// Promotes the replica, whether the primary lives or not. Only a Cluster tells a live one.
    pub async fn fail_over(&mut self) {
        let replica = self.replica();
        if self.topology == Topology::Cluster {
            let () = replica.query("CLUSTER", &["FAILOVER", "TAKEOVER"]).await;
        } else if self.topology == Topology::Replicated {
            let () = replica.query("REPLICAOF", &["NO", "ONE"]).await;
        } else {
            let other = self.other();
            until("the failover to end", async || {
                let primary: HashMap<String, String> =
                    other.query("SENTINEL", &["MASTER", "main"]).await;
                let ended = primary["port"] == replica.port().to_string();
                // It refuses or gives up while its news of the replica is old.
                if !ended && !primary["flags"].contains("failover_in_progress") {
                    other.try_query::<()>("SENTINEL", &["FAILOVER", "main"]).await.ok();
                }
                ended
            })
            .await;
        }
        std::mem::swap(&mut self.primary, self.replica.as_mut().unwrap());
        // A Sentinel drops the clients of the replica that it promotes.
        self.primary.reconnect().await;
    }

    /// A Sentinel that has missed the last failover.
    pub async fn lagging_sentinel(&self) -> Redis {
        watch(self.replica(), self.authority.as_ref(), "").await
    }

    /// A Sentinel that will hear of no failover.
    pub async fn deaf_sentinel(&self) -> Redis {
        let user = ["SETUSER", "deaf", "on", ">deaf", "~*", "resetchannels", "+@all"];
        for server in [&self.primary, self.replica()] {
            let () = server.query("ACL", &user).await;
        }
        let login = "sentinel auth-user main deaf\nsentinel auth-pass main deaf";
        watch(&self.primary, None, login).await
    }

    /// Makes a replica of the old primary, so that there can be another failover.
    pub async fn demote(&self) {
        match self.topology {
            Topology::Cluster => self.replica().until_in_sync().await,
            _ => self.replica().follow(&self.primary).await,
        }
    }
}

async fn watch(primary: &Redis, authority: Option<&Authority>, more: &str) -> Redis {
    let config = || {
        format!(
            "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 600000\n{more}",
            primary.port()
        )
    };
    let sentinel = Redis::start_with(config, authority).await;
    // Quick to see a change of role, and too slow to demote the old primary behind the test's back.
    let pace = "DEBUG info-period 1000 publish-period 600000 tilt-trigger 600000";
    let () = sentinel.query("SENTINEL", pace.split(' ').collect::<Vec<_>>()).await;
    sentinel
}

async fn form_cluster(servers @ [primary, replica, other]: [&Redis; 3]) {
    let mut halves = [(0, 8191), (8192, 16383)];
    halves.rotate_left(primary.query::<usize>("CLUSTER", &["KEYSLOT", INBOX]).await / 8192);
    for (epoch, (server, slots)) in (1..).zip([primary, other].into_iter().zip(halves)) {
        let () = server.query("CLUSTER", ("SET-CONFIG-EPOCH", epoch)).await;
        let () = server.query("CLUSTER", ("ADDSLOTSRANGE", slots)).await;
    }
    for (from, to) in [(primary, replica), (primary, other), (replica, other)] {
        let (_, bus): (String, u16) = to.query("CONFIG", &["GET", "cluster-port"]).await;
        let () = from.query("CLUSTER", ("MEET", "127.0.0.1", to.port(), bus)).await;
    }
    let id: String = primary.query("CLUSTER", "MYID").await;
    until("the replica to know its primary", async || {
        replica.try_query::<()>("CLUSTER", ("REPLICATE", &id)).await.is_ok()
    })
    .await;
    replica.until_in_sync().await;
    for server in servers {
        until("the Cluster to form", async || {
            server.query::<String>("CLUSTER", "INFO").await.contains("cluster_state:ok")
                && server.query::<String>("CLUSTER", "NODES").await.contains("slave")
        })
        .await;
    }
}
