//! Keeps an issuer's published keys fresh.
//!
//! They are downloaded every 5 minutes, or sooner by their `max-age`. An unknown key also causes a download,
//! about every 5 s at most, and its request waits up to a second.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use backon::BackoffBuilder;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::HeaderMap;
use http::header::CACHE_CONTROL;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{info, warn};

use super::key_set::KeySet;
use crate::clock::{BACKOFF, Moment, SharedMoment};
use crate::config::JwksUrl;
use crate::origin::Download;
use crate::policy::fields;

/// Bounds on the time between downloads. The issuer's `max-age` is clamped to them.
const LEAST_INTERVAL: Duration = Duration::from_secs(5);
const MOST_INTERVAL: Duration = Duration::from_secs(300);

/// How long keys stay in force while the issuer cannot be reached.
const KEY_LIFETIME: Duration = Duration::from_secs(900);

/// Tokens that no key fits may cause this many downloads at once, and then one each `LEAST_INTERVAL`.
const BURST: NonZeroU32 = NonZeroU32::new(2).unwrap();

/// Requests wait for a download until this long after its start, and then go on to the origin.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const TIME_LIMIT: Duration = Duration::from_secs(10);
const MAX_SIZE: usize = 1 << 20;

pub struct Jwks {
    pub settings: JwksUrl,
    state: Arc<JwksState>,
    budget: DefaultDirectRateLimiter,
    _running: DropGuard,
}

struct JwksState {
    keys: ArcSwap<KeySet>,
    valid_until: SharedMoment,
    /// When the download under way began. Setting it starts one.
    downloading: watch::Sender<Option<Instant>>,
}

impl Jwks {
    pub fn start(name: &str, settings: JwksUrl) -> Result<Self, String> {
        let download = Download::new(settings.url.0.clone(), settings.ca.as_ref())?;
        let state = Arc::new(JwksState {
            keys: ArcSwap::default(),
            valid_until: SharedMoment::default(),
            downloading: watch::Sender::new(Some(Instant::now())),
        });
        let dropped = CancellationToken::new();
        let work = state.clone().keep_fresh(name.to_owned(), download);
        tokio::spawn(dropped.clone().run_until_cancelled_owned(work));
        let quota = Quota::with_period(LEAST_INTERVAL).unwrap_or(Quota::per_minute(BURST));
        let budget = RateLimiter::direct(quota.allow_burst(BURST));
        Ok(Self { settings, state, budget, _running: dropped.drop_guard() })
    }

    pub fn keys(&self, now: Moment) -> Option<Guard<Arc<KeySet>>> {
        (now < self.state.valid_until.get()).then(|| self.state.keys.load())
    }

    /// Looks for a new key. Waits for a download, if one is under way or the budget allows one.
    pub async fn refresh(&self) {
        let downloading = &self.state.downloading;
        downloading.send_if_modified(|began| {
            let starts = began.is_none() && self.budget.check().is_ok();
            if starts {
                *began = Some(Instant::now());
            }
            starts
        });
        let mut changes = downloading.subscribe();
        let Some(began) = *changes.borrow() else { return };
        timeout_at(began + LONGEST_WAIT, changes.changed()).await.ok();
    }
}

impl JwksState {
    async fn keep_fresh(self: Arc<Self>, auth: String, download: Download) {
        let mut requests = self.downloading.subscribe();
        let mut backoff = None;
        loop {
            let pause = match self.update(&auth, &download).await {
                Ok(interval) => {
                    if backoff.take().is_some() {
                        info!(auth, "jwks_url works again");
                    }
                    interval
                }
                Err(cause) => {
                    if backoff.is_none() {
                        warn!(auth, cause, "the keys cannot be fetched from jwks_url");
                    }
                    backoff.get_or_insert_with(|| BACKOFF.build()).next().unwrap_or_default()
                }
            };
            self.downloading.send_replace(None);
            timeout(pause, requests.wait_for(Option::is_some)).await.ok();
            // Mark the next download as under way, without waking those who wait for its end.
            self.downloading.send_if_modified(|began| {
                began.get_or_insert_with(Instant::now);
                false
            });
        }
    }

    /// Downloads the keys. Returns the time until the next download.
    async fn update(&self, auth: &str, download: &Download) -> Result<Duration, String> {
        let response = download.get(MAX_SIZE, TIME_LIMIT).await?;
        let keys = KeySet::from_jwks(response.body())?;
        if keys.digest != self.keys.load().digest {
            info!(auth, usable = keys.len(), "the issuer's keys are loaded");
            self.keys.store(keys.into());
        }
        self.valid_until.set(Moment::now() + KEY_LIFETIME);
        let interval = max_age(response.headers()).unwrap_or(MOST_INTERVAL);
        Ok(interval.clamp(LEAST_INTERVAL, MOST_INTERVAL))
    }
}

fn max_age(headers: &HeaderMap) -> Option<Duration> {
    let seconds = |directive: &[u8]| fields::number(directive.strip_prefix(b"max-age=")?);
    fields::list(headers, CACHE_CONTROL).find_map(seconds).map(Duration::from_secs)
}
