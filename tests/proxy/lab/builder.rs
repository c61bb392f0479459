//! What a lab is made of, and the configuration its nodes start from.

use rustix::process::{Resource, getrlimit, setrlimit};
use toml::{Table, Value};

use super::{Authority, Deployment, Lab, Origin, Topology};

const NODE_DEFAULTS: &str = "
    server = { listen = '127.0.0.1:0', threads = 2 }
    admin = { listen = '127.0.0.1:0' }
";

/// Long enough that a loaded machine trips none. Locks and memberships also outlast every wait in
/// a test, so one that is left behind fails the test instead of expiring unnoticed.
const REDIS_DEFAULTS: &str = "
    [redis]
    timeout = '10s'
    confirm_timeout = '20s'
    lease_ttl = '60s'
    member_ttl = '60s'
";

pub struct Builder {
    nodes: usize,
    redis: bool,
    topology: Topology,
    secured: bool,
    relayed: bool,
    overrides: Vec<String>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            nodes: 1,
            redis: true,
            topology: Topology::default(),
            secured: false,
            relayed: false,
            overrides: Vec::new(),
        }
    }
}

impl Builder {
    pub fn nodes(mut self, count: usize) -> Self {
        self.nodes = count;
        self
    }

    /// Merges TOML into every node's configuration. The scripted origin is `upstreams.origin`.
    pub fn config(mut self, toml: &str) -> Self {
        self.overrides.push(toml.to_owned());
        self
    }

    /// Adds a route that matches every path and has these keys.
    pub fn catch_all(self, keys: &str) -> Self {
        self.config(&format!("[[routes]]\npath = '/{{*rest}}'\n{keys}"))
    }

    pub fn without_redis(mut self) -> Self {
        self.redis = false;
        self
    }

    pub fn topology(mut self, topology: Topology) -> Self {
        self.topology = topology;
        self
    }

    /// Redis wants TLS under a private authority, and an ACL user.
    pub fn secured(mut self) -> Self {
        self.secured = true;
        self
    }

    /// Puts a relay between each node and Redis: see [`super::Node::link`].
    pub fn relayed(mut self) -> Self {
        self.relayed = true;
        self
    }

    /// For labs that purge or write: a new fleet confirms nothing at first.
    pub async fn start_ready(self) -> Lab {
        let lab = self.start().await;
        lab.until_ready().await;
        lab
    }

    pub async fn start(self) -> Lab {
        raise_open_file_limit();
        let origin = Origin::start();
        let mut config = Table::new();
        merge(&mut config, NODE_DEFAULTS);
        merge(&mut config, &format!("upstreams.origin.url = '{}'", origin.url()));
        let mut redis = None;
        if self.redis {
            merge(&mut config, REDIS_DEFAULTS);
            redis = Some(
                Deployment::start(self.topology, self.secured.then(Authority::generate)).await,
            );
        }
        for overrides in &self.overrides {
            merge(&mut config, overrides);
        }

        let mut lab = Lab { nodes: Vec::new(), origin, redis, relayed: self.relayed, config };
        for _ in 0..self.nodes {
            lab.add_node("").await;
        }
        lab
    }
}

/// Tables merge key by key; any other value replaces the one before it.
pub fn merge(config: &mut Table, overrides: &str) {
    merge_tables(config, overrides.parse().expect("the test's TOML is invalid"));
}

fn merge_tables(base: &mut Table, overrides: Table) {
    for (key, value) in overrides {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(overrides)) => merge_tables(base, overrides),
            (_, value) => {
                base.insert(key, value);
            }
        }
    }
}

/// Herds need more descriptors than the usual soft limit. Nodes inherit the new one.
fn raise_open_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // Some systems refuse an unlimited soft limit; `scripts/test` sets a finite one for them.
    let _ = setrlimit(Resource::Nofile, limit);
}
