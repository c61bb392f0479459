//! What instances share: L2, leases and wake-ups.
//!
//! `Fleet` is the seam. Without Redis, or while it is away, the same calls succeed in process:
//! there is no L2, and every claim wins, because the flight already excludes this process's others.

mod claim;
mod dial;
mod lease;
mod link;
mod names;
mod scripts;
mod subscription;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use uuid::Uuid;

pub use claim::{Claim, Subject};
pub use lease::{Lease, LeaseLost};
use link::Link;
use names::Names;

use crate::config::file;
use crate::metrics::Metrics;

pub struct Fleet {
    shared: Option<Arc<Shared>>,
    /// What the fleet calls itself in `CDN-Loop`.
    pub name: String,
}

/// The Redis backend.
struct Shared {
    link: Arc<Link>,
    names: Names,
    lease_ttl: Duration,
    /// Flights to wake, by token.
    claimants: Mutex<HashMap<String, Arc<Notify>>>,
    metrics: Arc<Metrics>,
}

impl Fleet {
    pub async fn join(redis: Option<&file::Redis>, metrics: &Arc<Metrics>) -> Self {
        let instance = Uuid::new_v4().simple().to_string();
        let Some(redis) = redis else {
            return Self { shared: None, name: format!("herdgate.{}", &instance[..12]) };
        };
        let shared = Arc::new(Shared {
            link: Link::start(redis.clone(), metrics.clone()).await,
            names: Names::new(&redis.namespace, &instance),
            lease_ttl: redis.lease_ttl.0,
            claimants: Mutex::default(),
            metrics: metrics.clone(),
        });
        let receiver = shared.clone();
        let receive = Arc::new(move |message: &str| receiver.receive(message));
        tokio::spawn(subscription::listen(
            shared.link.clone(),
            vec![shared.names.own_channel.clone()],
            receive,
        ));
        Self { name: shared.names.fleet(), shared: Some(shared) }
    }

    /// The longest that a dead holder keeps others from its key.
    pub fn takeover_time(&self) -> Duration {
        self.shared.as_ref().map_or(Duration::ZERO, |shared| shared.lease_ttl)
    }

    /// Redis is configured and cannot be used.
    pub fn is_degraded(&self) -> bool {
        self.shared.as_ref().is_some_and(|shared| !shared.link.is_up())
    }
}

impl Shared {
    fn receive(&self, message: &str) {
        if let Some(token) = message.strip_prefix("wake ")
            && let Some(claimant) = self.claimants.lock().get(token)
        {
            claimant.notify_one();
        }
    }
}
