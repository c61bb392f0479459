//! The request headers that proxies write for each other.

use axum::response::Response;
use http::header::MAX_FORWARDS;
use http::request::Parts;
use http::{Method, StatusCode};

use crate::origin::CDN_LOOP;
use crate::policy::{ProblemCode, fields, roles};
use crate::route::Peer;
use crate::service::{Arrival, Next, Pipeline, Problem};

pub async fn layer(mut arrival: Box<Arrival>, next: impl Next) -> Response {
    match apply(&arrival.pipeline, arrival.peer, &mut arrival.head) {
        Ok(()) => next.run(arrival).await,
        Err(problem) => arrival.pipeline.refuse(&problem),
    }
}

pub fn apply(pipeline: &Pipeline, peer: Peer, head: &mut Parts) -> Result<(), Problem> {
    remove_untrusted(pipeline, peer, head);
    count_forward(head)?;
    refuse_loop(pipeline, head)
}

/// Only a trusted proxy may say who the client is, and which host it asked for.
pub fn remove_untrusted(pipeline: &Pipeline, peer: Peer, head: &mut Parts) {
    if !pipeline.trusts(peer) {
        fields::remove_where(&mut head.headers, |name| roles::is_from_proxy(name.as_str()));
    }
}

/// RFC 9110, section 7.6.2.
fn count_forward(head: &mut Parts) -> Result<(), Problem> {
    if !matches!(head.method, Method::OPTIONS | Method::TRACE) {
        return Ok(());
    }
    match head.headers.get(MAX_FORWARDS).and_then(|value| fields::number(value.as_bytes())) {
        Some(0) => return Err(last_forward(&head.method)),
        Some(left) => {
            head.headers.insert(MAX_FORWARDS, (left - 1).into());
        }
        None => {}
    }
    Ok(())
}

/// The request may go no further, so we are the server that it asks about.
fn last_forward(method: &Method) -> Problem {
    let status =
        if method == Method::OPTIONS { StatusCode::OK } else { StatusCode::NOT_IMPLEMENTED };
    Problem::new(
        status,
        ProblemCode::MaxForwards,
        "Max-Forwards is 0, and this proxy does not echo requests.",
    )
}

/// A request that came back to us would wait for the fetch lock that it holds itself.
fn refuse_loop(pipeline: &Pipeline, head: &Parts) -> Result<(), Problem> {
    let own_name = pipeline.cache.fleet.name.as_bytes();
    if fields::list(&head.headers, CDN_LOOP).any(|hop| fields::bare(hop) == own_name) {
        let detail = "This request has been here before. If the upstream is another herdgate fleet, \
            give each its own redis.namespace.";
        return Err(Problem::new(StatusCode::LOOP_DETECTED, ProblemCode::Loop, detail));
    }
    Ok(())
}
