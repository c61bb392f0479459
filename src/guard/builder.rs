//! Keeps a filter built. The fleet shares its bits as an entry, so under the fetch lock only one
//! instance builds it.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use backon::BackoffBuilder;
use futures_util::TryStreamExt;
use http::StatusCode;
use http::header::{ACCEPT, ACCEPT_ENCODING, HeaderMap, HeaderValue, LINK};
use tokio::time::{sleep, timeout};
use tokio_util::io::{StreamReader, SyncIoBridge};
use tracing::{info, warn};

use super::bloom::Bloom;
use super::{IdFilter, id_list};
use crate::clock::{BACKOFF, Moment};
use crate::config::{self, Source};
use crate::entry::Entry;
use crate::metrics::{FilterMeter, RouteMeter};
use crate::origin::{Origin, OriginRequest, Purpose};
use crate::policy::CacheMeta;
use crate::purge::{Label, PurgeMeta};
use crate::redis::{Claim, Declined, FetchLock, Fleet, Unlock, VariantKey};
use crate::route::{Key, Request, RequestKey};
use crate::store::ThrottleKey;

/// The filter reads new tombstones this often, long before the table could forget them.
const TICK: Duration = Duration::from_millis(100);
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const BUILD_DEADLINE: Duration = Duration::from_secs(600);

/// How long Redis keeps an expired filter, for instances that start while the source is failing.
const KEPT_FOR: Duration = Duration::from_secs(3600);

/// At this multiple of `capacity` a filter admits most ids anyway.
const MOST_OVERFILL: u64 = 4;

/// Rebuilds one filter whenever it has expired or is void.
pub struct FilterBuilder {
    pub filter: Arc<IdFilter>,
    pub fleet: Fleet,
    /// The origin that serves its source.
    pub origin: Option<Origin>,
    pub meter: FilterMeter,
    pub source_meter: Arc<RouteMeter>,
}

impl FilterBuilder {
    pub async fn run(self) {
        let settings = &self.filter.settings;
        let mut next_try = Moment::now();
        let mut backoff = None;
        self.meter.bytes.set(settings.bytes as i64);
        loop {
            let began = Moment::now();
            let active = self.filter.is_active(&self.fleet);
            let is_fresh =
                self.filter.current.load().as_ref().is_some_and(|current| began < current.expires);
            self.meter.active.set(active.into());
            if (active && is_fresh) || began < next_try || !self.fleet.holds_read_lease(began) {
                sleep(TICK).await;
                continue;
            }
            let pause = match self.renew().await {
                Ok(()) => {
                    backoff = None;
                    // However often it is voided, the source is busy for a fifth of the time at most.
                    Moment::now().since(began) * 4
                }
                Err(cause) => {
                    self.meter.failures.inc();
                    if backoff.is_none() {
                        let meanwhile = if active {
                            "the old one stays in force"
                        } else {
                            "every id is admitted"
                        };
                        warn!(
                            filter = settings.name,
                            cause, "the filter cannot be built; {meanwhile}"
                        );
                    }
                    backoff.get_or_insert_with(|| BACKOFF.build()).next().unwrap_or_default()
                }
            };
            next_try = Moment::now() + pause.min(settings.rebuild_every).max(LEAST_PAUSE);
        }
    }

    async fn renew(&self) -> Result<(), String> {
        let filter = &self.filter;
        let fleet = &self.fleet;
        let keyed = RequestKey::plain(Key(filter.settings.fingerprint));
        let variant_key =
            VariantKey { keyed, vary: Default::default(), variant: Default::default() };
        let seen = filter.current.load().as_ref().map(|current| current.entry_id);
        let install = |entry: Entry, _| {
            let current = filter.current.load();
            let is_newer =
                current.as_ref().is_none_or(|current| current.expires <= entry.expires());
            if !is_newer || !filter.install(&entry, fleet) {
                return None;
            }
            // An expired filter is used meanwhile, but still has to be rebuilt.
            if Moment::now() < entry.expires() { Some(()) } else { None }
        };
        let throttle = ThrottleKey { key: keyed.key, caller: 0 };
        let lock = match fleet.claim(&variant_key, throttle, seen, true, install).await {
            Claim::Found(()) => return Ok(()),
            Claim::Declined(Declined::Failed(cause)) => {
                return Err(String::from_utf8_lossy(&cause).into());
            }
            Claim::Lock(lock) => lock,
            Claim::Declined(_) => FetchLock::local(),
        };
        let built = timeout(BUILD_DEADLINE, self.build()).await;
        match built.unwrap_or(Err("it took over ten minutes".into())) {
            Ok(entry) => {
                self.meter.builds.inc();
                filter.install(&entry, fleet);
                lock.commit(&entry).await.ok();
                Ok(())
            }
            Err(cause) => {
                lock.unlock(Unlock::Failed(cause.clone().into())).await;
                Err(cause)
            }
        }
    }

    async fn build(&self) -> Result<Entry, String> {
        let settings = self.filter.settings.clone();
        // Take the checkpoint before reading the source, which may lack any id added from here on.
        let labels = [Label::unknown_ids(&settings.name), Label::entry_rules(settings.purge_rules)];
        let purge_meta = PurgeMeta::new(labels.into(), self.fleet.purges.checkpoint());
        let meta = CacheMeta {
            lifetime: settings.rebuild_every,
            kept_for: KEPT_FOR,
            ..CacheMeta::default()
        };
        let source = self.open().await?;
        let task = tokio::task::spawn_blocking(move || bits_of(source, &settings));
        let bits = task.await.map_err(|error| error.to_string())??;
        Ok(Entry::of_bytes(bits.into(), meta, purge_meta))
    }

    async fn open(&self) -> Result<Box<dyn Read + Send>, String> {
        let (url, route, origin) = match (&self.filter.settings.source, &self.origin) {
            (Source::Upstream(url, route), Some(origin)) => (url, route, origin),
            (Source::Upstream(..), None) => return Err("it has no upstream".into()),
            (Source::File(path), _) => {
                let file = std::fs::File::open(path)
                    .map_err(|error| format!("{}: {error}", path.display()))?;
                return Ok(Box::new(file));
            }
        };
        let request =
            Request::own(url, "localhost").map_err(|_| "its source is not a valid path")?;
        let headers = HeaderMap::from_iter([
            (ACCEPT, HeaderValue::from_static("application/json, text/plain")),
            (ACCEPT_ENCODING, HeaderValue::from_static("identity")),
        ]);
        let request = OriginRequest {
            route: route.clone(),
            meter: self.source_meter.clone(),
            head: Request { headers, ..request },
            body: Body::empty(),
            purpose: Purpose::Fill,
            turn: None,
        };
        let response = origin.send(request).await.map_err(|error| error.to_string())?;
        if response.status() != StatusCode::OK {
            return Err(format!("its source answered {}", response.status()));
        }
        if response.headers().get_all(LINK).iter().any(leads_to_next_page) {
            return Err("its source has further pages; it must list every id in one reply".into());
        }
        let body = response.into_body().into_data_stream().map_err(std::io::Error::other);
        Ok(Box::new(SyncIoBridge::new(StreamReader::new(body))))
    }
}

fn leads_to_next_page(link: &HeaderValue) -> bool {
    let link = String::from_utf8_lossy(link.as_bytes()).to_lowercase();
    link.replace(['"', ' '], "").contains(";rel=next")
}

fn bits_of(source: impl Read, settings: &config::Filter) -> Result<Vec<u8>, String> {
    let bloom = Bloom::new(std::iter::repeat_n(0, settings.bytes), settings.hashes);
    let capacity = u64::from(settings.capacity);
    let mut ids = 0;
    id_list::read(source, |id| {
        ids += 1;
        if ids > capacity * MOST_OVERFILL {
            return Err(format!("there are over {MOST_OVERFILL} times `capacity` ids; raise it"));
        }
        bloom.insert(IdFilter::label(settings, id)?);
        Ok(())
    })?;
    if ids == 0 {
        return Err("its source is empty".into());
    }
    if ids > capacity {
        warn!(
            filter = settings.name,
            ids, "the filter is over `capacity`, and admits more than it should"
        );
    } else {
        info!(filter = settings.name, ids, "the filter is built");
    }
    Ok(bloom.to_bytes())
}
