//! The running process: which configuration is in force, and the change to the next.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tracing::{info, warn};
use tracing_appender::non_blocking::NonBlocking;

use super::Pipeline;
use crate::cache::Cache;
use crate::clock::Moment;
use crate::config::{ConfigFile, Settings};
use crate::journal::Recorder;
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

/// What no reload changes. An application has no address or access log of ours.
#[derive(Clone, Default)]
pub struct Environment {
    /// Where the proxy listens, with the port that it got.
    pub(super) address: Option<SocketAddr>,
    pub(super) access_log: Option<NonBlocking>,
    pub(super) recorder: Option<Arc<Recorder>>,
    stopping: Arc<AtomicBool>,
}

/// What `/readyz` says.
#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Readiness {
    Starting,
    Ready,
    /// Without Redis an instance still serves, so this counts as ready.
    Degraded,
    Stopping,
}

impl Environment {
    pub fn of_proxy(
        address: SocketAddr,
        access_log: NonBlocking,
        recorder: Option<Arc<Recorder>>,
    ) -> Self {
        Self {
            address: Some(address),
            access_log: Some(access_log),
            recorder,
            stopping: Arc::default(),
        }
    }

    /// For requests that are made in the process.
    pub fn recording(recorder: Arc<Recorder>) -> Self {
        Self { recorder: Some(recorder), ..Self::default() }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }
}

impl Instance {
    pub async fn start(
        settings: Settings,
        file: Option<ConfigFile>,
        environment: Environment,
    ) -> Result<Arc<Self>, String> {
        let (metrics, routes) =
            (Arc::new(Metrics::new()), Routes::new(settings.routes.clone().into()));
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
        let (settings, old) =
            (file.load().map_err(|error| error.to_string())?, self.pipeline.load_full());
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

    /// It goes on serving, and starts nothing more of its own accord.
    pub async fn begin_to_stop(self: Arc<Self>) {
        self.pipeline.load().environment.stopping.store(true, Ordering::Relaxed);
        // A reload under way holds the lock.
        let retire = move || {
            self.file.lock().take();
            self.pipeline.load().retire();
        };
        tokio::task::spawn_blocking(retire).await.ok();
    }

    pub async fn status(&self) -> serde_json::Value {
        self.pipeline.load_full().status(self.readiness(), Moment::now().since(self.started)).await
    }

    pub fn readiness(&self) -> Readiness {
        let pipeline = self.pipeline.load();
        let fleet = &pipeline.cache.fleet;
        match () {
            () if pipeline.environment.is_stopping() => Readiness::Stopping,
            () if fleet.is_degraded() => Readiness::Degraded,
            () if fleet.is_starting() => Readiness::Starting,
            () => Readiness::Ready,
        }
    }
}
