//! The running process: which configuration is in force, and the change to the next.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tracing::{info, warn};

use super::{Runtime, Surroundings};
use crate::cache::Cache;
use crate::clock::Moment;
use crate::config::Settings;
use crate::fleet::{Fleet, Routes};
use crate::metrics::Metrics;

pub struct Instance {
    pub runtime: ArcSwap<Runtime>,
    /// Locked for the length of a reload.
    file: Mutex<Option<PathBuf>>,
    routes: Routes,
    pub(super) started: Moment,
}

impl Instance {
    pub async fn start(
        settings: Settings,
        file: Option<PathBuf>,
        surroundings: Surroundings,
    ) -> Result<Arc<Self>, String> {
        let (metrics, routes) =
            (Arc::new(Metrics::new()), Routes::new(settings.routes.clone().into()));
        let fleet = Fleet::join(settings.redis.as_ref(), routes.clone(), &metrics).await;
        let cache = Cache::start(settings.memory.max_size.0, fleet, metrics);
        let runtime = ArcSwap::from_pointee(Runtime::new(settings, &cache, surroundings, None)?);
        Ok(Arc::new(Self { runtime, file: file.into(), routes, started: Moment::now() }))
    }

    /// On an error the old configuration stays in force.
    pub async fn reload(self: Arc<Self>) -> Result<(), String> {
        let metrics = self.runtime.load().cache.metrics.clone();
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
        let path =
            file.as_ref().ok_or("this instance was started without --config, or is stopping")?;
        let (settings, old) =
            (Settings::load(path).map_err(|error| error.to_string())?, self.runtime.load_full());
        if let Some(key) = settings.needs_restart(&old.settings) {
            return Err(format!("{}: {key} has changed, which takes a restart", path.display()));
        }
        let new =
            Arc::new(Runtime::new(settings, &old.cache, old.surroundings.clone(), Some(&old))?);
        self.routes.store(new.settings.routes.clone());
        self.runtime.store(new.clone());
        old.retire_for(&new);
        Ok(())
    }

    /// It goes on serving, and starts nothing more of its own accord.
    pub async fn begin_to_stop(self: Arc<Self>) {
        self.runtime.load().surroundings.stopping.store(true, Ordering::Relaxed);
        // A reload under way holds the lock.
        let retire = move || {
            self.file.lock().take();
            self.runtime.load().retired.cancel();
        };
        tokio::task::spawn_blocking(retire).await.ok();
    }

    /// Without Redis an instance still serves, so `degraded` counts as ready.
    pub fn state(&self) -> &'static str {
        let runtime = self.runtime.load();
        let fleet = &runtime.cache.fleet;
        match () {
            () if runtime.is_stopping() => "stopping",
            () if fleet.is_degraded() => "degraded",
            () if fleet.is_starting() => "starting",
            () => "ready",
        }
    }
}
