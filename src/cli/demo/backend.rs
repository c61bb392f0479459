//! A small REST API that is slow on purpose and, like most, sends no caching headers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use http::header::LOCATION;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

pub const DELAY: Duration = Duration::from_millis(400);
const ALBUMS: usize = 200;
const MAX_ALBUMS: usize = 10_000;
const MAX_BODY: usize = 4096;

struct Backend {
    /// Album 1 comes first.
    albums: Mutex<Vec<Value>>,
    calls: AtomicU64,
    delay: Duration,
}

type BackendState = State<Arc<Backend>>;
type JsonResult = Result<Json<Value>, StatusCode>;

fn album(id: usize) -> Value {
    json!({ "id": id, "title": format!("Album {id}"), "userId": id % 10 + 1, "categoryId": id % 5 + 1 })
}

fn named(kind: &str, id: u32) -> Json<Value> {
    Json(json!({ "id": id, "name": format!("{kind} {id}") }))
}

pub fn router(delay: Duration) -> Router {
    let backend = Arc::new(Backend {
        albums: Mutex::new((1..=ALBUMS).map(album).collect()),
        calls: AtomicU64::new(0),
        delay,
    });
    Router::new()
        .route("/albums", get(list).post(create))
        .route("/albums/{id}", get(show).patch(change))
        .route("/albums/{id}/stats", get(stats))
        .route("/album-ids", get(ids))
        .route("/categories/{id}", get(async |Path(id): Path<u32>| named("Category", id)))
        .route("/users/{id}", get(async |Path(id): Path<u32>| named("Announcer", id)))
        .layer(middleware::from_fn_with_state(backend.clone(), count_and_delay))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .route("/calls", get(calls))
        .with_state(backend)
}

async fn count_and_delay(State(backend): BackendState, request: Request, next: Next) -> Response {
    backend.calls.fetch_add(1, Ordering::Relaxed);
    tokio::time::sleep(backend.delay).await;
    next.run(request).await
}

async fn calls(State(backend): BackendState) -> Json<Value> {
    Json(json!({ "calls": backend.calls.load(Ordering::Relaxed) }))
}

async fn list(State(backend): BackendState) -> Json<Vec<Value>> {
    Json(backend.albums.lock().clone())
}

async fn show(State(backend): BackendState, Path(id): Path<usize>) -> JsonResult {
    backend.albums.lock().get(id.wrapping_sub(1)).cloned().map(Json).ok_or(StatusCode::NOT_FOUND)
}

async fn stats(backend: BackendState, Path(id): Path<usize>) -> JsonResult {
    // Only an album that exists has figures.
    let Json(_album) = show(backend, Path(id)).await?;
    Ok(Json(json!({ "plays": id * 137, "subscribers": id * 11 })))
}

async fn ids(State(backend): BackendState) -> Json<Vec<usize>> {
    Json((1..=backend.albums.lock().len()).collect())
}

#[derive(Deserialize)]
struct Draft {
    title: String,
}

async fn create(State(backend): BackendState, Json(draft): Json<Draft>) -> Response {
    let mut albums = backend.albums.lock();
    let id = albums.len() + 1;
    if id > MAX_ALBUMS {
        return StatusCode::INSUFFICIENT_STORAGE.into_response();
    }
    let mut album = album(id);
    album["title"] = draft.title.into();
    albums.push(album.clone());
    (StatusCode::CREATED, [(LOCATION, format!("/albums/{id}"))], Json(album)).into_response()
}

async fn change(
    State(backend): BackendState,
    Path(id): Path<usize>,
    Json(draft): Json<Draft>,
) -> JsonResult {
    let mut albums = backend.albums.lock();
    let album = albums.get_mut(id.wrapping_sub(1)).ok_or(StatusCode::NOT_FOUND)?;
    album["title"] = draft.title.into();
    Ok(Json(album.clone()))
}
