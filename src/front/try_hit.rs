//! A plain fresh hit, answered ahead of the router.

use http::request::Parts;
use tracing::{Level, span_enabled};

use super::access_log::LogLine;
use super::proxy_headers;
use crate::route::Peer;
use crate::service::{Pipeline, PlainHit};

/// For a GET or HEAD without a body. On `None` nothing has been counted, logged or started, and
/// the request is to go through the router.
pub fn try_hit(pipeline: &Pipeline, mut head: Parts, peer: Peer) -> Option<PlainHit> {
    // The layers for these two have work to do on a hit.
    if pipeline.environment.is_stopping() || span_enabled!(Level::DEBUG) {
        return None;
    }
    let line = LogLine::begin(pipeline, &mut head, peer);
    proxy_headers::apply(pipeline, peer, &mut head).ok()?;
    let (hit, route) = pipeline.try_hit(head, peer)?;
    if let Some(mut line) = line {
        line.note_response(&hit.response);
        line.write(&route.settings.name);
    }
    Some(hit)
}
