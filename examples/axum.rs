//! An axum application with herdgate's cache inside it. Start Redis, and then two of these:
//!
//! ```console
//! cargo run --example axum 127.0.0.1:3001 &
//! cargo run --example axum 127.0.0.1:3002 &
//! curl -i localhost:3001/albums/1                           # takes a second
//! curl -i localhost:3002/albums/1                           # a hit
//! curl -X PATCH -d 'Blue Train' localhost:3001/albums/1
//! curl localhost:3002/albums/1                              # the new title
//! ```
//!
//! `REDIS_URL` names another Redis than `redis://127.0.0.1:6379`.

use std::path::PathBuf;
use std::time::Duration;

use axum::extract::{Path, Request};
use axum::http::header::HOST;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::map_request;
use axum::routing::get;
use axum::{Json, Router};
use herdgate::CacheLayer;
use serde_json::{Value, json};

const CONFIGURATION: &str = r#"
[redis]
url = "${REDIS_URL:-redis://127.0.0.1:6379}"

[[routes]]
path = "/albums/{id}"       # a PATCH here purges it in every process
params.id.type = "int"
ttl = "5m"
"#;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cache = CacheLayer::from_toml(CONFIGURATION).await?;
    let app = Router::new()
        .route("/albums/{id}", get(album).patch(rename))
        .layer(cache)
        .layer(map_request(use_one_host));

    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:3001".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

/// `Host` is part of the cache key, port included. Behind a load balancer all processes see the same
/// one, and this is not needed.
async fn use_one_host(mut request: Request) -> Request {
    request.headers_mut().insert(HOST, HeaderValue::from_static("localhost"));
    request
}

async fn album(Path(id): Path<u32>) -> Json<Value> {
    println!("loading album {id}");
    let title = std::fs::read_to_string(file_of(id)).unwrap_or("Untitled".into());
    tokio::time::sleep(Duration::from_secs(1)).await;
    Json(json!({ "id": id, "title": title }))
}

async fn rename(Path(id): Path<u32>, title: String) -> StatusCode {
    std::fs::write(file_of(id), title)
        .map_or(StatusCode::INTERNAL_SERVER_ERROR, |()| StatusCode::NO_CONTENT)
}

/// Stands in for the database that the processes share.
fn file_of(id: u32) -> PathBuf {
    std::env::temp_dir().join(format!("herdgate-example-album-{id}"))
}
