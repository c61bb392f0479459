//! Finds the ids that a write has made, so that no filter denies them.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::{Response, StatusCode};
use serde_json::value::RawValue;

use super::LiveRoute;
use super::read_body::peek_in_place;
use crate::guard::Filter;
use crate::memory::{Memory, SMALL_BODY};
use crate::origin::OriginError;
use crate::purge::Label;

/// For a write to `path` that may have taken effect. `named` holds that path and the reply's locations.
pub async fn ids(
    route: &LiveRoute,
    path: &str,
    named: &[String],
    answer: &mut Result<Response<Body>, OriginError>,
    memory: &Arc<Memory>,
) -> Vec<Label> {
    let is_created = answer.as_ref().is_ok_and(|response| response.status() == StatusCode::CREATED);
    let (mut labels, mut body) = (Vec::new(), None);
    for filter in route.all_filters.iter() {
        let before = labels.len();
        labels.extend(named.iter().flat_map(|path| filter.ids_in_path(path)));
        let is_unnamed = labels.len() == before;
        let must_tell = is_unnamed && filter.is_collection(path);
        // Many frameworks send no `Location`. Any 201 may be one of ours, and an id too many is harmless.
        if body.is_none() && (must_tell || is_created) {
            body = Some(small_body(answer, memory).await.unwrap_or_default());
        }
        let told = body.iter().flat_map(|body| ids_in(body, filter)).collect::<Vec<_>>();
        if (must_tell && told.is_empty()) || (is_unnamed && filter.has_action(path)) {
            labels.push(Label::unknown_ids(&filter.settings.name));
        }
        labels.extend(told);
    }
    labels.dedup();
    labels
}

async fn small_body(
    answer: &mut Result<Response<Body>, OriginError>,
    memory: &Arc<Memory>,
) -> Option<Bytes> {
    // The id in a 202 is usually that of a job.
    let response =
        answer.as_mut().ok().filter(|response| matches!(response.status().as_u16(), 200 | 201))?;
    peek_in_place(response.body_mut(), SMALL_BODY as u64, memory).await
}

/// The members that are named like the parameter in `exists`.
fn ids_in(body: &[u8], filter: &Filter) -> Vec<Label> {
    let object: HashMap<String, &RawValue> = serde_json::from_slice(body).unwrap_or_default();
    let fields =
        filter.settings.routes.iter().filter_map(|route| route.exists.as_ref()?.key.only_name());
    fields.filter_map(|field| filter.id_in_json(object.get(field)?).ok()).collect()
}
