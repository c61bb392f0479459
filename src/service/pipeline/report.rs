//! What this instance tells the fleet about itself, for the dashboard.

use std::net::SocketAddr;

use super::Pipeline;
use crate::clock::Moment;
use crate::redis::MemberReport;

impl Pipeline {
    pub(in crate::service) async fn send_report(&self) {
        self.cache.metrics.traffic.take_sample(Moment::now());
        #[cfg(feature = "cli")]
        self.record_hits();
        self.cache.fleet.report(Some(&self.report())).await;
    }

    /// From the counters, so that a journal costs a hit nothing.
    #[cfg(feature = "cli")]
    pub fn record_hits(&self) {
        if let Some(recorder) = &self.environment.recorder {
            recorder.count_hits(self.routes.iter().map(|route| route.meter.saved()).sum());
        }
    }

    pub fn report(&self) -> MemberReport {
        MemberReport {
            address: self.environment.address.map(as_others_know_it),
            traffic: Some(self.cache.metrics.traffic.report(Moment::now())),
            warnings: self.origin_warnings(),
            databases: self.cache.databases.reports(),
        }
    }

    pub fn origin_warnings(&self) -> Vec<String> {
        self.origins.values().flat_map(|origin| origin.warnings()).collect()
    }
}

fn as_others_know_it(address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        format!("{}:{}", gethostname::gethostname().display(), address.port())
    } else {
        address.to_string()
    }
}
