//! `POST /warm`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::input::{Input, bad_input, too_large};
use crate::cache::{Bypass, CacheResponse, RequestSource};
use crate::config::values::Url;
use crate::policy::{CacheStatus, ForwardDetail, Forwarded, HitDetail, Reason};
use crate::route::redact;
use crate::service::{Dispatch, Pipeline, Problem};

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
    if pipeline.settings.is_for_application() {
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
    let warming = stream::iter(parsed).map(|url| async move { warm_one(pipeline, &url).await });
    let outcomes: Vec<_> = warming.buffered(AT_ONCE).collect().await;
    let warmed = outcomes.iter().filter(|outcome| outcome.warm).count();
    let mut results: Vec<_> = outcomes.iter().map(|outcome| json!(outcome)).collect();
    for (result, url) in results.iter_mut().zip(&urls) {
        result["url"] = redact::url(url, &pipeline.settings.routes.globals).into();
    }
    Ok(Json(json!({ "warmed": warmed, "failed": urls.len() - warmed, "results": results })))
}

#[derive(Serialize)]
struct WarmResult {
    /// Absent where the origin was not asked.
    status: Option<u16>,
    warm: bool,
    cache_status: String,
}

async fn warm_one(pipeline: &Pipeline, url: &Url) -> WarmResult {
    let served = match fetch(pipeline, url).await {
        Ok(served) => served,
        Err(cache_status) => return WarmResult { status: None, warm: false, cache_status },
    };
    let (status, outcome) = match &served.result {
        Ok(response) => (response.status(), served.status),
        Err(error) => {
            let problem = Problem::from(*error);
            (problem.status, served.status.or_detail(ForwardDetail::Problem(problem.code)))
        }
    };
    let is_usable = !served.is_origin_failure()
        && !matches!(outcome, CacheStatus::Hit { detail: HitDetail::StaleIfError, .. });
    let cache_status = outcome.text(served.degraded);
    let is_stored = outcome.is_composed() || served.until_stored().await;
    WarmResult { status: Some(status.as_u16()), warm: is_stored && is_usable, cache_status }
}

/// An error is the `Cache-Status` that says why the URL cannot be warmed.
async fn fetch(pipeline: &Pipeline, url: &Url) -> Result<CacheResponse, String> {
    let refused =
        |problem: Problem| CacheStatus::Refused { detail: problem.code }.text(problem.degraded);
    let uncached = |reason| CacheStatus::from(Forwarded::bypass(reason)).text(false);
    let (route, request) = pipeline.own_request(url).map_err(refused)?;
    match pipeline.dispatch(route, &request).map_err(refused)? {
        Dispatch::Compose => {
            pipeline.page(route, request, RequestSource::Warming).await.map_err(refused)
        }
        Dispatch::Read => {
            match pipeline.key_read(route, request, None, RequestSource::Warming).await {
                Ok(read) => Ok(pipeline.cache.read(read).await),
                Err(Bypass(reason, _)) => Err(uncached(reason)),
            }
        }
        Dispatch::PassThrough | Dispatch::Write => Err(uncached(Reason::CacheOff)),
    }
}
