//! One part's JSON, and the response that all of them make.

use std::convert::Infallible;
use std::sync::OnceLock;

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use http::{Response, StatusCode};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::cache::{CacheError, CacheResponse};
use crate::config::file::Scope;
use crate::config::{Part, Route};
use crate::policy::{
    CacheStatus, ForwardDetail, ForwardReason, Forwarded, HitDetail, fields, is_negative,
};

/// A larger page shares its parts' bytes with the cache, so that slow clients cost no copy each.
const MAX_COPIED: usize = 64 << 10;

pub struct PartBody {
    json: Bytes,
    parsed: OnceLock<Value>,
    status: CacheStatus,
    visibility: Visibility,
}

pub enum PartError {
    Absent,
    /// A 401 or 403 on a route with `auth`, and its `WWW-Authenticate` lines.
    Refused(StatusCode, Vec<HeaderValue>),
    RateLimited(CacheError),
    Failed(String),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Visibility {
    Shared,
    Private,
    NoStore,
}

impl PartBody {
    pub async fn of(served: CacheResponse, route: &Route) -> Result<Self, PartError> {
        let (is_substitute, status) = (served.is_substitute(), served.status);
        let (head, body) = match served.result {
            Ok(response) => response.into_parts(),
            Err(limited @ CacheError::RateLimited { .. }) => {
                return Err(PartError::RateLimited(limited));
            }
            Err(CacheError::Origin(error)) => {
                return Err(PartError::Failed(error.to_string()));
            }
            Err(_) => return Err(PartError::Failed("the origin failed".into())),
        };
        if route.auth.is_some() && matches!(head.status.as_u16(), 401 | 403) {
            let challenges = head.headers.get_all(WWW_AUTHENTICATE).iter().cloned().collect();
            return Err(PartError::Refused(head.status, challenges));
        }
        if !head.status.is_success() {
            return Err(if is_negative(head.status) {
                PartError::Absent
            } else {
                PartError::Failed(format!("the origin answered {}", head.status))
            });
        }
        let limit = usize::try_from(route.max_object_size).unwrap_or(usize::MAX);
        let body = axum::body::to_bytes(body, limit).await;
        let body = body.map_err(|_| {
            PartError::Failed("its body was cut, or is over max_object_size".into())
        })?;
        let json = if head.status == StatusCode::NO_CONTENT {
            Bytes::from_static(b"null")
        } else {
            let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
            let json: &RawValue = serde_json::from_slice(text)
                .map_err(|_| PartError::Failed("its body is not JSON".into()))?;
            body.slice_ref(json.get().as_bytes())
        };
        let says = |directive: &[u8]| {
            fields::list(&head.headers, CACHE_CONTROL)
                .any(|said| said.eq_ignore_ascii_case(directive))
        };
        let visibility = match () {
            () if is_substitute || says(b"no-store") => Visibility::NoStore,
            () if route.scope == Scope::User || !status.is_cached() || says(b"private") => {
                Visibility::Private
            }
            () => Visibility::Shared,
        };
        Ok(Self { json, parsed: OnceLock::new(), status, visibility })
    }

    /// The string, integer or boolean at a dotted path such as `owner.id` or `tracks.0`.
    pub(super) fn field(&self, path: &str) -> Option<String> {
        let root =
            self.parsed.get_or_init(|| serde_json::from_slice(&self.json).unwrap_or_default());
        let value = path.split('.').try_fold(root, |value, step| {
            value.get(step).or_else(|| value.get(step.parse::<usize>().ok()?))
        })?;
        match value {
            Value::String(text) => Some(text.clone()),
            _ if value.is_i64() || value.is_u64() || value.is_boolean() => Some(value.to_string()),
            _ => None,
        }
    }
}

pub fn respond(parts: &[Part], pieces: &[Option<PartBody>]) -> CacheResponse {
    let mut chunks = Vec::new();
    for (part, piece) in parts.iter().zip(pieces) {
        let before = if chunks.is_empty() { '{' } else { ',' };
        chunks.push(format!("{before}{}:", Value::from(part.name.as_str())).into());
        chunks.push(piece.as_ref().map_or(Bytes::from_static(b"null"), |piece| piece.json.clone()));
    }
    chunks.push(Bytes::from_static(b"}"));
    let length: usize = chunks.iter().map(Bytes::len).sum();
    let body = if length <= MAX_COPIED {
        chunks.concat().into()
    } else {
        Body::from_stream(stream::iter(chunks).map(Ok::<_, Infallible>))
    };

    let cache_control = match pieces.iter().flatten().map(|piece| piece.visibility).max() {
        Some(Visibility::NoStore) => "no-store",
        Some(Visibility::Private) => "private, no-cache",
        Some(Visibility::Shared) | None => "no-cache",
    };
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_LENGTH, length.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static(cache_control));
    CacheResponse::new(Ok(response), status(pieces))
}

/// A hit if every part was one.
fn status(pieces: &[Option<PartBody>]) -> CacheStatus {
    let ttl = |piece: &Option<PartBody>| match piece.as_ref()?.status {
        CacheStatus::Hit { ttl, .. } => Some(ttl),
        _ => None,
    };
    match pieces.iter().map(ttl).min().flatten() {
        Some(ttl) => CacheStatus::Hit { ttl, detail: HitDetail::Composed },
        None => CacheStatus::from(Forwarded::because(ForwardReason::UriMiss))
            .or_detail(ForwardDetail::Composed),
    }
}
