//! Follows the logs of databases, and purges what their changes have outdated.
//!
//! ```text
//! Watch      on every instance: asks for barriers, and follows if it gets the lock
//!  └► Session        on the follower: reads the log, waits until a commit is visible, and purges
//!      ├► Driver         PostgreSQL or MySQL: all that differs between them
//!      └► Collector      from rows to labels, by the `Rules`
//! ```
//!
//! Everything rests on the *barrier*. An instance asks at some moment. The follower then notes where
//! the log ends, and answers once the fleet has confirmed every purge up to there. An answer to a
//! write confirms it, and an answer to a heartbeat keeps replies from saying `degraded`.
//!
//! An answer is true whoever gives it, so the lock only saves work: two followers purge twice.

mod advice;
mod catalog;
mod collector;
mod driver;
mod filter_ids;
mod mysql;
mod postgres;
mod record;
mod row;
mod rules;
mod session;
mod watch;

use std::sync::{Arc, OnceLock};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

#[cfg(feature = "cli")]
pub use advice::examine;
#[cfg(feature = "cli")]
pub use driver::DatabaseError;
#[cfg(feature = "cli")]
pub use record::RowRecord;
pub use record::RowSink;
#[cfg(feature = "cli")]
pub use rules::rules_for_recorded;

use crate::clock::Moment;
use crate::config::Settings;
use crate::metrics::{DatabaseReport, Metrics};
use crate::redis::Fleet;
use watch::Watch;

/// The databases of the configuration in force. It outlives reloads.
pub struct Databases {
    watches: Mutex<Vec<Arc<Watch>>>,
    fleet: Fleet,
    metrics: Arc<Metrics>,
    journal: OnceLock<Arc<dyn RowSink>>,
    tasks: TaskTracker,
}

impl Databases {
    pub fn new(fleet: Fleet, metrics: Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self {
            watches: Mutex::default(),
            fleet,
            metrics,
            journal: OnceLock::new(),
            tasks: TaskTracker::new(),
        })
    }

    /// For the databases that are configured after the call.
    #[cfg(feature = "cli")]
    pub fn record_to(&self, journal: Arc<dyn RowSink>) {
        self.journal.get_or_init(|| journal);
    }

    /// A database whose settings have not changed is followed on, and purges nothing for it.
    pub fn configure(self: &Arc<Self>, settings: &Settings) {
        let mut watches = self.watches.lock();
        let mut next = Vec::new();
        for (name, keys) in &settings.databases {
            let kept = watches.iter().find(|watch| watch.is_for(name, keys, settings)).cloned();
            next.push(kept.unwrap_or_else(|| Watch::start(name, keys, settings, self).into()));
        }
        *watches = next;
        drop(watches);
        self.publish();
    }

    /// Tells the cache until when it may answer without `degraded`.
    fn publish(&self) {
        let watches = self.watches.lock();
        let earliest = watches.iter().map(|watch| watch.current_until()).min();
        self.fleet.databases_current_until.set(earliest.unwrap_or(Moment::NEVER));
    }

    /// True once all that was committed before the call has been purged throughout the fleet.
    pub async fn catch_up(&self) -> bool {
        let watches = self.watches.lock().clone();
        let barriers = join_all(watches.iter().map(|watch| watch.barrier())).await;
        barriers.into_iter().all(|has_passed| has_passed)
    }

    pub fn is_empty(&self) -> bool {
        self.watches.lock().is_empty()
    }

    pub fn is_starting(&self) -> bool {
        self.watches.lock().iter().any(|watch| watch.is_starting())
    }

    pub fn reports(&self) -> Vec<DatabaseReport> {
        self.watches.lock().iter().map(|watch| watch.report()).collect()
    }

    /// Gives up the locks, so that another instance follows at once.
    pub async fn stop(&self) {
        for watch in self.watches.lock().iter() {
            watch.stop();
        }
        self.tasks.close();
        self.tasks.wait().await;
    }
}
