//! `/explain` and `/entries`.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::json;

use super::input::{Input, bad_input};
use crate::origin::Fault;
use crate::runtime::{Problem, Question, Runtime};

const MAX_ENTRIES: usize = 1000;

type Live = State<Arc<Runtime>>;

/// Any web page can cause a GET, so this one cannot `fetch`.
pub async fn explain_query(
    runtime: Live,
    Query(pairs): Query<Vec<(String, String)>>,
) -> Result<impl IntoResponse, Problem> {
    let mut question = Question::default();
    for (name, value) in pairs {
        match name.as_str() {
            "url" => question.url = value,
            "method" => question.method = Some(value),
            "header" => question.headers.push(value),
            _ => return Err(bad_input("The parameters are `url`, `method` and `header`.")),
        }
    }
    explain_json(runtime, Input(question)).await
}

pub async fn explain_json(
    State(runtime): Live,
    Input(question): Input<Question>,
) -> Result<impl IntoResponse, Problem> {
    runtime.explain(question).await.map(Json).map_err(bad_input)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Search {
    #[serde(default)]
    q: String,
    limit: Option<usize>,
}

pub async fn entries(
    State(runtime): Live,
    search: Result<Query<Search>, QueryRejection>,
) -> Result<impl IntoResponse, Problem> {
    let Query(Search { q, limit }) =
        search.map_err(|rejection| bad_input(rejection.body_text()))?;
    let limit = Some(limit.unwrap_or(100)).filter(|limit| *limit <= MAX_ENTRIES);
    let limit = limit.ok_or_else(|| bad_input(format!("limit: the most is {MAX_ENTRIES}")))?;
    let rules = runtime.settings.routes.purge_rules;
    let found =
        tokio::task::spawn_blocking(move || runtime.cache.entries(&q, limit + 1, rules)).await;
    let mut entries = found.map_err(|_| Fault::Internal)?;
    let more = entries.len() > limit;
    entries.truncate(limit);
    Ok(Json(json!({ "entries": entries, "more": more })))
}
