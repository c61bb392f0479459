//! Makes an entry out of an origin's response.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, HeaderMap, HeaderValue, VARY};
use http::{Response, StatusCode};

use super::ReadRequest;
use crate::body::BodyReading;
use crate::cache::Cache;
use crate::clock::Moment;
use crate::config::Check;
use crate::config::file::Scope;
use crate::entry::{Content, Entry, PackedHeaders, PackedMeta, Representation, storable_headers};
use crate::policy::{CacheMeta, Coding, Reason, Terms, coding, fields};
use crate::purge::{Checkpoint, Label, PurgeMeta, entry_labels, tags};
use crate::route::{BodyValues, Claims, FilledTags};

/// An entry that still lacks its body, and so counts as having any tag that a body could give.
pub struct Draft {
    entry: Entry,
    /// Not yet packed into the entry, since the body may add to `Vary`.
    headers: HeaderMap,
}

impl ReadRequest {
    /// `earlier_tags` are those of an entry that it renews.
    pub fn draft(
        &self,
        response: &Response<Body>,
        terms: &Terms,
        checkpoint: Checkpoint,
        earlier_tags: &[String],
    ) -> Draft {
        let status = response.status();
        let received = response.headers();
        let route = &self.route.settings;
        let version = if let Some(name) = &route.version_header
            && let Some(value) = received.get(name)
            && let Ok(text) = value.to_str()
        {
            text.trim_matches('"').parse().ok()
        } else {
            None
        };
        let mut entry = Entry {
            id: fastrand::u64(..),
            status,
            headers: PackedHeaders::default(),
            content: Arc::default(),
            vary: route.unkeyed(&terms.vary),
            variant: Default::default(),
            generated: Moment::now() - terms.meta.age_on_arrival,
            meta: PackedMeta::of(&terms.meta),
            purge_meta: PurgeMeta::new(Arc::default(), checkpoint),
            tags: Vec::new(),
            url: self.shown_url().into(),
            version: version.map(Box::new),
            next_refresh: Default::default(),
        };
        self.tag(&mut entry, (received, terms), earlier_tags, &BodyValues::default());
        let mut headers = storable_headers(received, &terms.withheld);
        // A response with such fields gets this far only under `set_cookie = "strip"`.
        fields::remove_where(&mut headers, |name| route.rules.hands_out_credential(name));
        Draft { entry, headers }
    }

    /// The head of a response that is sent while its body arrives. `length` is the stated one.
    pub fn streaming_head(&self, draft: &Draft, length: Option<u64>) -> Entry {
        let mut entry = draft.entry.clone();
        let will_compress = is_compressible(entry.status, &draft.headers, length);
        self.set_headers(&mut entry, draft.headers.clone(), will_compress);
        entry
    }

    /// Gives an entry that now has its body the tags from that. Its checkpoint stays, so a purge of
    /// one of them during the fetch still counts.
    pub async fn tag_by_body(
        &self,
        entry: &mut Entry,
        (received, terms): (&HeaderMap, &Terms),
        earlier_tags: &[String],
        cache: &Cache,
    ) {
        if let Some(reading) = BodyReading::for_tags(entry.status, received, &self.route.settings) {
            let found = Box::pin(reading.read(entry.content.bytes.clone(), &cache.memory)).await;
            self.tag(entry, (received, terms), earlier_tags, &found);
        }
    }

    fn tag(
        &self,
        entry: &mut Entry,
        (received, terms): (&HeaderMap, &Terms),
        earlier_tags: &[String],
        found: &BodyValues,
    ) {
        let claims = self.caller.as_ref().map(|caller| &*caller.claims);
        let mut filled =
            FilledTags::of_read(&self.route.settings, &self.request.target, claims, found);
        filled.tags.extend(tags::of_response(received));
        filled.tags.extend_from_slice(earlier_tags);
        filled.tags.sort_unstable();
        filled.tags.dedup();
        let labels = self.labels(&filled, entry.status, terms.is_lifetime_ours);
        entry.purge_meta = PurgeMeta::new(labels, entry.purge_meta.checkpoint);
        entry.tags = filled.into_texts();
        self.tie_to_credentials(entry);
    }

    /// The answer of a check. It holds the claims that are needed, and nothing else of the response.
    pub fn new_check_entry(
        &self,
        check: &Check,
        claims: &Claims,
        checkpoint: Checkpoint,
    ) -> Result<Entry, Reason> {
        let route = &self.route.settings;
        let filled =
            FilledTags::of_read(route, &self.request.target, Some(claims), &BodyValues::default());
        // Some origins answer a stranger with 200 and an empty object.
        let has_none =
            !check.claims.is_empty() && check.claims.iter().all(|name| claims.json(name).is_none());
        if has_none || !filled.unfilled.is_empty() {
            return Err(Reason::ClaimMissing);
        }
        let meta = CacheMeta {
            lifetime: check.ttl,
            stale_if_error: route.rules.stale_if_error,
            ..CacheMeta::default()
        };
        let purge_meta = PurgeMeta::new(self.labels(&filled, StatusCode::OK, true), checkpoint);
        let mut entry = Entry::of_bytes(claims.encode().into(), meta, purge_meta);
        entry.tags = filled.tags;
        entry.url = self.shown_url().into();
        self.tie_to_credentials(&mut entry);
        Ok(entry)
    }

    fn labels(
        &self,
        filled: &FilledTags,
        status: StatusCode,
        is_lifetime_ours: bool,
    ) -> Arc<[Label]> {
        let read = (&self.request, &self.keyed);
        entry_labels(
            &self.route.settings,
            self.route.purge_rules,
            read,
            filled,
            status,
            is_lifetime_ours,
        )
    }

    pub async fn with_body(&self, draft: Draft, body: Bytes, cache: &Cache) -> Entry {
        let Draft { mut entry, headers } = draft;
        let length = body.len() as u64;
        let content = match Coding::of_response(&headers) {
            Some(Coding::Identity) if is_compressible(entry.status, &headers, Some(length)) => {
                let form = Representation { coding: Coding::Identity, decoded_length: length };
                Content::new(body, Some(form))
            }
            Some(Coding::Identity) => Content::new(body, None),
            Some(coding) if coding::may_transform(&headers) => {
                cache.metrics.transcodings.inc();
                let limit = self.route.settings.rules.max_object_size;
                Box::pin(Content::coded(body, coding, limit, &cache.memory)).await
            }
            _ => Content::new(body, None),
        };
        entry.content = Arc::new(content);
        let recodable = entry.content.form.is_some();
        self.set_headers(&mut entry, headers, recodable);
        entry
    }

    /// For an entry that a 304 has renewed. It keeps the codings that were made for the old one.
    pub async fn with_body_of(&self, draft: Draft, earlier: &Entry, cache: &Cache) -> Entry {
        if earlier.content.form.is_some() && !coding::may_transform(&draft.headers) {
            return self.with_body(draft, earlier.content.bytes.clone(), cache).await;
        }
        let Draft { mut entry, headers } = draft;
        entry.content = earlier.content.clone();
        self.set_headers(&mut entry, headers, earlier.content.form.is_some());
        entry
    }

    /// A body that anyone can read, or that we can recode, suits every `Accept-Encoding`, whatever
    /// the origin's `Vary` says. Any other suits only clients like the one that fetched it.
    fn set_headers(&self, entry: &mut Entry, mut headers: HeaderMap, recodable: bool) {
        let suits_all = recodable || Coding::of_response(&headers) == Some(Coding::Identity);
        entry.vary = entry.vary.with(ACCEPT_ENCODING, !suits_all);
        entry.variant = self.keyed.variant(&entry.vary, &self.request.headers);
        if recodable || !suits_all {
            announce_vary(&mut headers);
        }
        entry.headers = PackedHeaders::of(&headers);
        self.prepare_for_hits(entry);
    }

    pub fn prepare_for_hits(&self, entry: &mut Entry) {
        if self.route.settings.scope == Scope::User {
            entry.headers.add_private_form();
        }
    }
}

fn is_compressible(status: StatusCode, headers: &HeaderMap, length: Option<u64>) -> bool {
    status == StatusCode::OK
        && Coding::of_response(headers) == Some(Coding::Identity)
        && coding::is_worth_compressing(headers, length)
        && coding::may_transform(headers)
}

fn announce_vary(headers: &mut HeaderMap) {
    if !fields::list(headers, VARY).any(|name| name.eq_ignore_ascii_case(b"accept-encoding")) {
        fields::extend_list(headers, VARY, &HeaderValue::from_static("Accept-Encoding"));
    }
}
