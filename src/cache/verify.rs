//! Compares a share of the hits with the origin, to find changes that no purge has reported.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::StatusCode;
use http::header::{ACCEPT_ENCODING, HeaderValue};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::read_body::next_data;
use super::{Cache, ReadRequest};
use crate::clock::Moment;
use crate::entry::Entry;
use crate::metrics::Comparison;
use crate::policy::{Coding, RequestFacts, ResponseHead, ResponseTiming, Waiters, decide};
use crate::purge::{Change, Hosts, Label, Validity};
use crate::route::query;

/// How often the writes under way are polled. It also gives a write's announcement time to reach Redis.
const POLL: Duration = Duration::from_millis(100);

impl Cache {
    /// For a fresh hit. It does not delay the response.
    pub fn maybe_verify(self: &Arc<Self>, entry: &Arc<Entry>, read: &ReadRequest) {
        let share = read.route.settings.verify;
        if share == 0.0 || fastrand::f64() >= share {
            return;
        }
        let Some(permit) = read.route.origin.try_background_permit() else {
            read.route.meter.count_verified(Comparison::Skipped);
            return;
        };
        let cache = self.clone();
        let entry = entry.clone();
        let read = read.clone();
        tokio::spawn(self.abandon.clone().run_until_cancelled_owned(async move {
            let comparison = timeout(read.route.origin.timeout, cache.compare(&entry, &read)).await;
            let comparison = comparison.ok().flatten().unwrap_or(Comparison::Skipped);
            if comparison == Comparison::Wrong {
                cache.purge_wrong(&read).await;
            }
            read.route.meter.count_verified(comparison);
            drop(permit);
        }));
    }

    /// `None` where a difference would prove nothing.
    async fn compare(self: &Arc<Self>, entry: &Entry, read: &ReadRequest) -> Option<Comparison> {
        // Plain bodies are compared, since two compressions of one body may differ.
        self.make_coding(entry, read.keyed.key, Coding::Identity).await;
        if is_same_at_origin(entry, read).await? {
            return Some(Comparison::Same);
        }
        // A write that has changed the origin may have yet to purge.
        sleep(POLL).await;
        let mut writes = self.fleet.writes_under_way().await?;
        while !writes.is_empty() {
            sleep(POLL).await;
            let still = self.fleet.writes_under_way().await?;
            writes.retain(|id| still.contains(id));
        }
        if !self.databases.catch_up().await {
            return None;
        }
        self.fleet.catch_up().await;
        let validity = self.validity_at(entry, read, self.fleet.purges.now());
        let is_still_served =
            validity == Validity::Valid && self.fleet.holds_read_lease(Moment::now());
        is_still_served.then_some(Comparison::Wrong)
    }

    /// What has changed for one caller has probably changed for all.
    async fn purge_wrong(self: &Arc<Self>, read: &ReadRequest) {
        let target = &read.request.target;
        if read.route.log_limit.check().is_ok() {
            let route = &read.route.settings.name;
            let path = target.path();
            warn!(route, path, "a hit differed from the origin's reply, and is purged");
        }
        let query = query::normal_form(target.query().unwrap_or_default());
        self.purge(vec![Change::Purge(Label::url(Hosts::Every, target.path(), &query))]).await;
    }
}

/// False if the origin has failed or is busy.
fn shows_resource(response: &http::response::Parts, read: &ReadRequest) -> bool {
    let facts = RequestFacts { has_stale_entry: true, ..RequestFacts::default() };
    let timing = ResponseTiming { received: SystemTime::now(), delay: Duration::ZERO };
    let status = response.status;
    let head = ResponseHead { status, headers: &response.headers, length: None, timing };
    let verdict = decide(&facts, &head, &read.route.settings.rules);
    let has_failed =
        matches!(verdict.waiters, Waiters::ShareFailure(_) | Waiters::ShareWithCaller(_));
    !has_failed && !status.is_server_error() && status != StatusCode::REQUEST_TIMEOUT
}

/// `None` if the two cannot be compared.
async fn is_same_at_origin(entry: &Entry, read: &ReadRequest) -> Option<bool> {
    let stored = entry.content.get(Coding::Identity)??;
    if entry.content.form.is_none()
        && Coding::of_response(&entry.headers.unpack()) != Some(Coding::Identity)
    {
        return None;
    }
    let mut request = read.shared_fetch();
    request.head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    let (head, mut body) = read.route.send(request).await.ok()?.into_parts();
    if !shows_resource(&head, read) || Coding::of_response(&head.headers) != Some(Coding::Identity)
    {
        return None;
    }
    let mut rest = &stored[..];
    while let Some(piece) = next_data(&mut body).await.ok()? {
        let Some(after) = rest.strip_prefix(&piece[..]) else { return Some(false) };
        rest = after;
    }
    Some(rest.is_empty() && head.status == entry.status)
}
