//! The running process: which configuration is in force, and the change to the next.

use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tracing::{info, warn};

use super::environment::Environment;
use super::pipeline::Pipeline;
use crate::cache::Cache;
use crate::clock::Moment;
use crate::config::{ConfigFile, Settings};
use crate::memory::Memory;
use crate::metrics::Metrics;
use crate::redis::{Fleet, Routes};

const REPORT_PAUSE: Duration = Duration::from_secs(1);

/// One member of the fleet: a proxy process, or a `CacheLayer`.
pub struct Instance {
    pub pipeline: ArcSwap<Pipeline>,
    /// Locked for the length of a reload.
    file: Mutex<Option<ConfigFile>>,
    routes: Routes,
    started: Moment,
}

/// What `/readyz` says.
#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Readiness {
    Starting,
    Ready,
    /// Without Redis or a database's log an instance still serves, so this counts as ready.
    Degraded,
    Stopping,
}

impl Instance {
    pub async fn start(
        settings: Settings,
        file: Option<ConfigFile>,
        environment: Environment,
    ) -> Result<Arc<Self>, String> {
        let metrics = Arc::new(Metrics::new());
        let routes = Routes::new(settings.routes.clone().into());
        let memory = Memory::new(settings.memory.max_size.0);
        let fleet = Fleet::join(settings.redis.as_ref(), routes.clone(), memory, &metrics).await;
        let cache = Cache::start(settings.memory.max_size.0, fleet, metrics);
        let pipeline = ArcSwap::from_pointee(Pipeline::new(settings, &cache, environment, None)?);
        let instance =
            Arc::new(Self { pipeline, file: file.into(), routes, started: Moment::now() });
        instance.pipeline.load_full().send_report().await;
        tokio::spawn(Self::report_for_ever(Arc::downgrade(&instance)));
        Ok(instance)
    }

    async fn report_for_ever(instance: Weak<Self>) {
        loop {
            tokio::time::sleep(REPORT_PAUSE).await;
            let Some(instance) = instance.upgrade() else { return };
            instance.pipeline.load_full().send_report().await;
        }
    }

    /// On an error the old configuration stays in force.
    pub async fn reload(self: Arc<Self>) -> Result<(), String> {
        let metrics = self.pipeline.load().cache.metrics.clone();
        let reload = move || {
            let result = self.swap_in_file();
            match &result {
                Ok(()) => {
                    metrics.reloads_applied.inc();
                    info!("reloaded");
                }
                Err(cause) => {
                    metrics.reloads_refused.inc();
                    warn!(cause, "the reload is refused; the old configuration stays in force");
                }
            }
            result
        };
        tokio::task::spawn_blocking(reload).await.map_err(|error| error.to_string())?
    }

    fn swap_in_file(&self) -> Result<(), String> {
        let file = self.file.lock();
        let file =
            file.as_ref().ok_or("this instance was started without --config, or is stopping")?;
        let settings = file.load().map_err(|error| error.to_string())?;
        let old = self.pipeline.load_full();
        if let Some(key) = settings.needs_restart(&old.settings) {
            return Err(format!(
                "{}: {key} has changed, which takes a restart",
                file.path.display()
            ));
        }
        let new =
            Arc::new(Pipeline::new(settings, &old.cache, old.environment.clone(), Some(&old))?);
        self.routes.store(new.settings.routes.clone());
        self.pipeline.store(new.clone());
        old.retire_for(&new);
        Ok(())
    }

    /// It goes on serving, but ends its background work.
    pub async fn begin_to_stop(self: Arc<Self>) {
        self.pipeline.load().environment.begin_to_stop();
        // A reload under way holds the lock.
        let retire = move || {
            self.file.lock().take();
            self.pipeline.load().retire();
        };
        tokio::task::spawn_blocking(retire).await.ok();
    }

    pub fn uptime(&self) -> Duration {
        Moment::now().since(self.started)
    }

    pub fn readiness(&self) -> Readiness {
        let pipeline = self.pipeline.load();
        let fleet = &pipeline.cache.fleet;
        if pipeline.environment.is_stopping() {
            Readiness::Stopping
        } else if fleet.is_degraded() {
            Readiness::Degraded
        } else if fleet.is_starting() || pipeline.cache.databases.is_starting() {
            Readiness::Starting
        } else if fleet.lags_behind_a_database(Moment::now()) {
            Readiness::Degraded
        } else {
            Readiness::Ready
        }
    }
}
