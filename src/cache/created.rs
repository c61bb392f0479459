//! Finds the ids that a write has made, so that no filter denies them.

use std::collections::HashMap;

use axum::body::Body;
use bytes::Bytes;
use http::Response;
use serde_json::value::RawValue;

use super::LiveRoute;
use super::intake::peek;
use crate::guard::Filter;
use crate::origin::Fault;
use crate::purge::Label;

const MAX_REPLY: u64 = 64 << 10;

/// For a write to `path` that may have taken effect. `named` holds that path and the reply's locations.
pub async fn ids(
    route: &LiveRoute,
    path: &str,
    named: &[String],
    answer: &mut Result<Response<Body>, Fault>,
) -> Vec<Label> {
    let mut labels = Vec::new();
    for filter in route.all_filters.iter() {
        let before = labels.len();
        labels.extend(named.iter().flat_map(|path| filter.ids_in_path(path)));
        // Many frameworks send no `Location`. If the body does not tell either, the filter is void.
        if let Some(guarded) = filter.route_below(path).filter(|_| labels.len() == before) {
            let field = guarded.exists.as_ref().and_then(|exists| exists.key.only_name());
            let id = field
                .zip(small_body(answer).await)
                .and_then(|(field, body)| id_in(&body, field, filter));
            labels.push(id.unwrap_or(Label::unknown_ids(&filter.settings.name)));
        } else if labels.len() == before && filter.has_action(path) {
            labels.push(Label::unknown_ids(&filter.settings.name));
        }
    }
    labels.dedup();
    labels
}

async fn small_body(answer: &mut Result<Response<Body>, Fault>) -> Option<Bytes> {
    // The id in a 202 is usually that of a job.
    let response =
        answer.as_mut().ok().filter(|response| matches!(response.status().as_u16(), 200 | 201))?;
    let (whole, body) =
        peek(std::mem::take(response.body_mut()), MAX_REPLY).await.unwrap_or_else(|fault| {
            (None, Body::from_stream(futures_util::stream::iter([Err::<Bytes, _>(fault)])))
        });
    *response.body_mut() = body;
    whole
}

fn id_in(body: &[u8], field: &str, filter: &Filter) -> Option<Label> {
    let object: HashMap<String, &RawValue> = serde_json::from_slice(body).ok()?;
    filter.id_in_json(object.get(field)?).ok()
}
