//! The admin listener.

mod changes;
mod guard;
mod input;
mod warm;

use std::sync::Arc;

use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde_json::json;

use crate::runtime::{Problem, Runtime};

pub fn router(runtime: Arc<Runtime>) -> Router {
    Router::new()
        .route("/purge", post(changes::purge))
        .route("/filters/{name}", post(changes::add_ids))
        .route("/warm", post(warm::warm))
        .route_layer(axum::middleware::from_fn_with_state(runtime.clone(), guard::guard))
        .route("/healthz", get(async || Json(json!({ "status": "alive" }))))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .fallback(async || {
            Problem::new(StatusCode::NOT_FOUND, "no-route", "The admin API has no such path.")
        })
        .with_state(runtime)
}

/// Without Redis an instance still serves, so it stays ready and says what it lacks.
async fn ready(State(runtime): State<Arc<Runtime>>) -> impl IntoResponse {
    let fleet = &runtime.cache.fleet;
    let (code, status) = match (fleet.is_degraded(), fleet.is_starting()) {
        (true, _) => (StatusCode::OK, "degraded"),
        (false, true) => (StatusCode::SERVICE_UNAVAILABLE, "starting"),
        (false, false) => (StatusCode::OK, "ready"),
    };
    (code, Json(json!({ "status": status })))
}

async fn metrics(State(runtime): State<Arc<Runtime>>) -> impl IntoResponse {
    runtime.cache.sample_gauges();
    let media_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(CONTENT_TYPE, media_type)], runtime.cache.metrics.text())
}
