//! The database behind the origin: a version for each key, which only grows.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;

use crate::lab::{Call, Origin, ok};

pub const KEYS: usize = 60;

/// A read's answer is this late at most, which gives a write time to overtake it.
pub const MAX_DELAY_MS: u64 = 40;

#[derive(Clone)]
pub struct Backend(Arc<[AtomicU64]>);

impl Backend {
    pub fn behind(origin: &Origin, rng: Rng) -> Self {
        let backend = Self((0..KEYS).map(|_| AtomicU64::new(0)).collect());
        let (database, rng) = (backend.clone(), Mutex::new(rng));
        origin.on("/items/*", move |call: &Call| {
            let key = call.path().split('/').nth(2).unwrap().parse().unwrap();
            if call.method != "GET" {
                return ok(database.change(key).to_string());
            }
            ok(database.0[key].load(Ordering::SeqCst).to_string())
                .max_age(3600)
                .header("Cache-Tag", &tag(key))
                .delayed(Duration::from_millis(rng.lock().u64(..=MAX_DELAY_MS)))
        });
        backend
    }

    /// Returns the new version.
    pub fn change(&self, key: usize) -> u64 {
        self.0[key].fetch_add(1, Ordering::SeqCst) + 1
    }
}

pub fn prefix(key: usize) -> String {
    format!("/items/{key}")
}

pub fn path(key: usize) -> String {
    format!("/items/{key}/version")
}

pub fn tag(key: usize) -> String {
    format!("item:{key}")
}
