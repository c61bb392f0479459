//! Finds the ids that a write has made, so that no filter denies them.

use std::collections::HashMap;
use std::time::Duration;

use http::StatusCode;
use http::response::Parts;
use serde_json::value::RawValue;

use super::LiveRoute;
use super::write_reply::WriteReply;
use crate::entry::codec;
use crate::guard::Filter;
use crate::memory::SMALL_BODY;
use crate::policy::fields;
use crate::purge::Label;

const WAIT_FOR_BODY: Duration = Duration::from_secs(1);

/// For a write to `path` that may have taken effect. `named` holds that path and the reply's locations.
pub async fn ids(
    route: &LiveRoute,
    path: &str,
    named: &[String],
    head: Option<&Parts>,
    reply: &mut WriteReply,
) -> Vec<Label> {
    let created = head.filter(|head| head.status == StatusCode::CREATED);
    let (mut labels, mut body) = (Vec::new(), None);
    for filter in route.all_filters.iter() {
        let before = labels.len();
        labels.extend(named.iter().flat_map(|path| filter.ids_in_path(path)));
        let is_unnamed = labels.len() == before;
        let must_tell = is_unnamed && filter.is_collection(path);
        // Many frameworks send no `Location`. Any 201 may be one of ours, and an id too many is harmless.
        if body.is_none() && (must_tell || created.is_some()) {
            body = Some(small_body(head, reply).await);
        }
        let told: Vec<_> = body.iter().flatten().flat_map(|body| ids_in(body, filter)).collect();
        let is_unread = matches!(body, Some(None)) && created.is_some_and(is_json);
        if (must_tell && told.is_empty()) || (is_unnamed && (is_unread || filter.has_action(path)))
        {
            labels.push(Label::unknown_ids(&filter.settings.name));
        }
        labels.extend(told);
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
    let body = reply.is_whole().then(|| reply.data_read().collect::<Vec<_>>().concat())?;
    codec::with_plain(&head.headers, &body, SMALL_BODY as u64, <[u8]>::to_vec)
}

/// The members that are named like the parameter in `exists`.
fn ids_in(body: &[u8], filter: &Filter) -> Vec<Label> {
    let object: HashMap<String, &RawValue> = serde_json::from_slice(body).unwrap_or_default();
    let fields =
        filter.settings.routes.iter().filter_map(|route| route.exists.as_ref()?.key.only_name());
    fields.filter_map(|field| filter.id_in_json(object.get(field)?).ok()).collect()
}
