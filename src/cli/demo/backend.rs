//! A small REST API that is slow on purpose and, like most, sends no caching headers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::extract::{Path, Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};

pub const DELAY: Duration = Duration::from_millis(400);
const ALBUMS: usize = 200;

struct Backend {
    /// Album 1 comes first.
    albums: Mutex<Vec<Value>>,
    calls: AtomicU64,
}

type Shared = State<Arc<Backend>>;
type Answer = Result<Json<Value>, StatusCode>;

pub fn router() -> Router {
    let album = |id| json!({ "id": id, "title": format!("Album {id}"), "userId": id % 10 + 1, "categoryId": id % 5 + 1 });
    let backend = Arc::new(Backend {
        albums: Mutex::new((1..=ALBUMS).map(album).collect()),
        calls: AtomicU64::new(0),
    });
    Router::new()
        .route("/albums", get(list))
        .route("/albums/{id}", get(show))
        .layer(middleware::from_fn_with_state(backend.clone(), count_and_delay))
        .route("/calls", get(calls))
        .with_state(backend)
}

async fn count_and_delay(State(backend): Shared, request: Request, next: Next) -> Response {
    backend.calls.fetch_add(1, Ordering::Relaxed);
    tokio::time::sleep(DELAY).await;
    next.run(request).await
}

async fn calls(State(backend): Shared) -> Json<Value> {
    Json(json!({ "calls": backend.calls.load(Ordering::Relaxed) }))
}

async fn list(State(backend): Shared) -> Json<Vec<Value>> {
    Json(backend.albums.lock().clone())
}

async fn show(State(backend): Shared, Path(id): Path<usize>) -> Answer {
    backend.albums.lock().get(id.wrapping_sub(1)).cloned().map(Json).ok_or(StatusCode::NOT_FOUND)
}
