//! Takes the module's place without the feature `database`, when a configuration can name none.

use std::sync::Arc;

use crate::config::Settings;
use crate::metrics::{DatabaseReport, Metrics};
use crate::redis::Fleet;

pub struct Databases;

impl Databases {
    pub fn new(_: Fleet, _: Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self)
    }

    pub fn configure(&self, _: &Settings) {}

    pub async fn catch_up(&self) -> bool {
        true
    }

    pub fn is_empty(&self) -> bool {
        true
    }

    pub fn is_starting(&self) -> bool {
        false
    }

    pub fn reports(&self) -> Vec<DatabaseReport> {
        Vec::new()
    }

    pub async fn stop(&self) {}
}
