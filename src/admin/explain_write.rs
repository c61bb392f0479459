//! Says what a write would purge, without making it.

use std::sync::Arc;

use http::HeaderValue;
use http::header::CONTENT_TYPE;

use super::explanation::{Explanation, PurgeExplanation};
use crate::body::{self, BodyReading};
use crate::cache::LiveRoute;
use crate::config::Route;
use crate::memory::Memory;
use crate::pattern::BodySide;
use crate::purge::{Effect, WritePurge};
use crate::route::{BodyValues, Request};
use crate::service::Pipeline;

pub async fn trace_write(
    pipeline: &Pipeline,
    route: &Arc<LiveRoute>,
    request: &Request,
    body: &str,
    explanation: &mut Explanation,
) {
    let settings = &route.settings;
    let effect = if settings.invalidate_on_write {
        "is a write: it goes to the origin, and purges"
    } else {
        "is a write: it goes to the origin, and does not purge its path"
    };
    explanation.say_method(request, effect);
    let claims = pipeline.cache.claims_for_purge(route, request).await;
    let mut bodies = sent_values(settings, request, body, &pipeline.cache.memory);
    // There is no reply, so each of its holes is shown as it is written.
    for query in settings.invalidates.queries(BodySide::Reply) {
        bodies.found.insert(query.text.clone(), vec![format!("{{{}}}", query.text)]);
    }
    let WritePurge { paths, rules, tags, is_wide, .. } =
        WritePurge::of(settings, request, claims.as_deref(), &bodies, Effect::Done);
    explanation.purges = Some(PurgeExplanation {
        paths,
        rules: rules.iter().filter_map(|rule| rule.selector).map(ToString::to_string).collect(),
        fields: bodies.fields.map(Vec::from_iter),
        tags: tags.into_texts(),
        wide: is_wide,
        credential: settings.logout,
    });
}

fn sent_values(route: &Route, request: &Request, body: &str, memory: &Arc<Memory>) -> BodyValues {
    if body.is_empty() {
        return body::no_fields();
    }
    let is_json = body.trim_start().starts_with(['{', '[']);
    let likely_type =
        if is_json { "application/json" } else { "application/x-www-form-urlencoded" };
    let mut headers = request.headers.clone();
    headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(likely_type));
    match BodyReading::of_sent(&headers, route.invalidates.queries(BodySide::Sent)) {
        Some(reading) => reading.read_here(body.as_bytes(), memory),
        None => BodyValues::default(),
    }
}
