//! `POST /warm`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use super::input::{Input, bad_input, too_large};
use crate::config::values::Url;
use crate::route::redact;
use crate::service::{Pipeline, Problem};

const MAX_URLS: usize = 1000;
const AT_ONCE: usize = 16;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WarmRequest {
    urls: Vec<String>,
}

pub async fn warm(
    State(pipeline): State<Arc<Pipeline>>,
    Input(WarmRequest { urls }): Input<WarmRequest>,
) -> Result<Json<Value>, Problem> {
    if pipeline.is_in_application {
        return Err(bad_input("A layer can only call the handler of a client's request."));
    }
    match urls.len() {
        0 => return Err(bad_input("urls: there is nothing to warm")),
        1..=MAX_URLS => {}
        _ => return Err(too_large(format!("One call takes at most {MAX_URLS} URLs."))),
    }
    let parse = |(index, url): (usize, &String)| {
        url.parse().map_err(|hint| bad_input(format!("urls[{index}]: {hint}")))
    };
    let parsed: Vec<Url> = urls.iter().enumerate().map(parse).collect::<Result<_, _>>()?;
    let pipeline = &pipeline;
    let warming = stream::iter(parsed).map(|url| async move { pipeline.warm(&url).await });
    let outcomes: Vec<_> = warming.buffered(AT_ONCE).collect().await;
    let warmed = outcomes.iter().filter(|outcome| outcome.warm).count();
    let mut results: Vec<_> = outcomes.iter().map(|outcome| json!(outcome)).collect();
    for (result, url) in results.iter_mut().zip(&urls) {
        result["url"] = redact::url(url, &pipeline.settings.routes.globals).into();
    }
    Ok(Json(json!({ "warmed": warmed, "failed": urls.len() - warmed, "results": results })))
}
