//! Finds the ids that a write has made, so that no filter denies them.

use std::collections::HashMap;
use std::time::Duration;

use http::StatusCode;
use http::response::Parts;
use serde_json::value::RawValue;

use super::LiveRoute;
use super::write_reply::WriteReply;
use crate::entry::codec;
use crate::guard::IdFilter;
use crate::memory::SMALL_BODY;
use crate::policy::fields;
use crate::purge::Label;

const WAIT_FOR_BODY: Duration = Duration::from_secs(1);

/// The labels of the ids that a write to `path` may have created. `named` holds that path and the
/// reply's locations.
pub async fn ids(
    route: &LiveRoute,
    path: &str,
    named: &[String],
    head: Option<&Parts>,
    reply: &mut WriteReply,
) -> Vec<Label> {
    let created = head.filter(|head| head.status == StatusCode::CREATED);
    let mut labels = Vec::new();
    let mut has_tried_body = false;
    let mut body = None;
    for filter in route.all_filters.iter() {
        let before = labels.len();
        labels.extend(named.iter().flat_map(|path| filter.ids_in_path(path)));
        let no_id_in_paths = labels.len() == before;
        let needs_id_in_body = no_id_in_paths && filter.is_collection(path);
        // Many frameworks send no `Location`. Any 201 may be one of ours, and an id too many is harmless.
        if !has_tried_body && (needs_id_in_body || created.is_some()) {
            has_tried_body = true;
            body = small_body(head, reply).await;
        }
        let ids_in_body = match &body {
            Some(body) => ids_in(body, filter),
            None => Vec::new(),
        };
        let has_unread_json = has_tried_body && body.is_none() && created.is_some_and(is_json);
        let may_have_missed_ids = (needs_id_in_body && ids_in_body.is_empty())
            || (no_id_in_paths && (has_unread_json || filter.has_action(path)));
        if may_have_missed_ids {
            labels.push(Label::unknown_ids(&filter.settings.name));
        }
        labels.extend(ids_in_body);
    }
    labels.dedup();
    labels
}

fn is_json(head: &Parts) -> bool {
    memchr::memmem::find(&fields::media_type(&head.headers).to_ascii_lowercase(), b"json").is_some()
}

async fn small_body(head: Option<&Parts>, reply: &mut WriteReply) -> Option<Vec<u8>> {
    // The id in a 202 is usually that of a job.
    let head = head.filter(|head| matches!(head.status.as_u16(), 200 | 201))?;
    reply.read_ahead(WAIT_FOR_BODY).await;
    if !reply.is_whole() {
        return None;
    }
    let body = reply.data_read().collect::<Vec<_>>().concat();
    codec::with_plain(&head.headers, &body, SMALL_BODY as u64, <[u8]>::to_vec)
}

/// The ids in those members of a JSON object that are named like a parameter in `exists`.
fn ids_in(body: &[u8], filter: &IdFilter) -> Vec<Label> {
    let object: HashMap<String, &RawValue> = serde_json::from_slice(body).unwrap_or_default();
    let mut ids = Vec::new();
    for route in filter.settings.routes.iter() {
        if let Some(exists) = &route.exists
            && let Some(name) = exists.key.only_name()
            && let Some(value) = object.get(name)
            && let Ok(id) = filter.id_in_json(value)
        {
            ids.push(id);
        }
    }
    ids
}
