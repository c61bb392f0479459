//! The admin listener.

use std::sync::Arc;

use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde_json::json;

use crate::runtime::{Problem, Runtime};

pub fn router(runtime: Arc<Runtime>) -> Router {
    Router::new()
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
    Json(json!({ "status": if runtime.cache.fleet.is_degraded() { "degraded" } else { "ready" } }))
}

async fn metrics(State(runtime): State<Arc<Runtime>>) -> impl IntoResponse {
    let media_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(CONTENT_TYPE, media_type)], runtime.cache.metrics.text())
}
