//! A stored response.

pub mod codec;
mod content;
mod encoding;
mod headers;
mod meta;
mod upgrade;

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http::header::{AGE, CONTENT_LENGTH, HeaderMap};

pub use content::{Content, Representation, on_worker};
pub use headers::PackedHeaders;
#[cfg(feature = "cli")]
pub use headers::write_lines;
pub use meta::PackedMeta;

use crate::clock::{Moment, SharedMoment};
use crate::policy::{CacheMeta, CacheStatus, HitDetail, Variant, Vary};
use crate::purge::{Label, PurgeMeta};
use crate::route::{Audience, RequestKey};

/// Long enough for a waiter on another instance to collect it, even if the wake-up is lost.
pub const MIN_RETENTION: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Entry {
    /// Random. Lets a caller tell Redis which entry it has already seen.
    pub id: u64,
    pub status: StatusCode,
    pub headers: PackedHeaders,
    pub content: Arc<Content>,
    pub vary: Vary,
    pub variant: Variant,
    pub meta: PackedMeta,
    pub purge_meta: PurgeMeta,
    /// For display only. Purges use the labels in `purge_meta`.
    pub tags: Vec<String>,
    /// For display only. Never sent to Redis, since a query may hold a secret.
    pub url: Box<str>,
    /// From the route's `version_header`. Wide enough for signed and unsigned 64-bit ones,
    /// and boxed since few entries have one.
    pub version: Option<Box<i128>>,
    /// When its age was zero, by this process's clock.
    pub generated: Moment,
    /// No hit starts another refresh before then.
    pub next_refresh: SharedMoment,
}

impl Entry {
    /// Wraps bytes that are not a response, so that the fleet can share them like one.
    pub fn of_bytes(bytes: bytes::Bytes, meta: CacheMeta, purge_meta: PurgeMeta) -> Self {
        Self {
            id: fastrand::u64(..),
            status: StatusCode::OK,
            headers: PackedHeaders::default(),
            content: Content::new(bytes, None).into(),
            vary: Vary::default(),
            variant: Variant::default(),
            meta: PackedMeta::of(&meta),
            purge_meta,
            tags: Vec::new(),
            url: Box::default(),
            version: None,
            generated: Moment::now(),
            next_refresh: SharedMoment::default(),
        }
    }

    pub fn meta(&self) -> CacheMeta {
        self.meta.unpack()
    }

    /// Whether this response may go to that request. The store, local waiters and waiters on
    /// other instances all ask here, and nowhere else.
    pub fn suits(&self, keyed: &RequestKey, request: &HeaderMap) -> bool {
        if !keyed.credentials.may_have(&self.meta()) {
            return false;
        }
        let private_variant = self.vary.variant(&keyed.key.0, request);
        if keyed.audience != Audience::Everyone
            && self.variant == keyed.audience.shift(private_variant)
        {
            return true;
        }
        self.variant == private_variant && self.purge_meta.labels.contains(&Label::WARMED)
    }

    pub fn age(&self, now: Moment) -> Duration {
        now.since(self.generated)
    }

    /// When its head arrived from the origin.
    pub fn received(&self) -> Moment {
        self.generated + self.meta().age_on_arrival
    }

    pub fn expires(&self) -> Moment {
        self.generated + self.meta().lifetime
    }

    /// The moment when only `share` is left of the freshness that it arrived with.
    pub fn refresh_time(&self, share: f64) -> Moment {
        let expires = self.expires();
        let fresh_for = expires.since(self.received());
        expires - fresh_for.mul_f64(share)
    }

    /// In whole seconds, and negative once it has expired.
    pub fn ttl(&self, now: Moment) -> i64 {
        self.meta().lifetime.as_secs().cast_signed() - self.age(now).as_secs().cast_signed()
    }

    pub fn hit(&self, detail: HitDetail, now: Moment) -> CacheStatus {
        let ttl = self.ttl(now);
        // A soft purge makes an entry stale before its time.
        let ttl = if detail.is_stale() { ttl.min(0) } else { ttl };
        CacheStatus::Hit { ttl, detail }
    }

    /// How much longer it is worth keeping.
    pub fn retention(&self, now: Moment) -> Duration {
        let kept_until = self.expires() + self.meta().kept_for;
        kept_until.since(now).max(MIN_RETENTION)
    }

    /// An estimate of its size in memory, in bytes.
    pub fn weight(&self) -> usize {
        self.head_weight() + self.content.weight()
    }

    /// `weight` without the body.
    pub fn head_weight(&self) -> usize {
        let tags: usize = self.tags.iter().map(|tag| size_of::<String>() + tag.len()).sum();
        size_of::<Self>()
            + size_of_val(&*self.purge_meta.labels)
            + tags
            + self.url.len()
            + size_of::<Content>()
            + self.headers.weight()
    }
}

pub fn storable_headers(received: &HeaderMap, withheld: &[http::HeaderName]) -> HeaderMap {
    let mut headers = received.clone();
    for name in [AGE, CONTENT_LENGTH].iter().chain(withheld) {
        headers.remove(name);
    }
    headers
}

#[cfg(test)]
impl Entry {
    /// A 200 that is fresh for a minute from `generated`.
    pub fn example(lines: &str, body: &[u8], generated: Moment) -> Self {
        let headers = crate::policy::fields::parse(lines);
        Self {
            id: 7,
            purge_meta: PurgeMeta::new(
                [crate::purge::Label::tag("menu")].into(),
                crate::purge::Checkpoint {
                    position: crate::purge::LogPosition { epoch: 3, counter: 4 },
                    ..Default::default()
                },
            ),
            tags: vec!["menu".into()],
            url: Box::default(),
            version: Some(Box::new(5)),
            status: StatusCode::OK,
            vary: Vary::of(&headers).unwrap(),
            variant: Variant::default(),
            headers: PackedHeaders::of(&headers),
            content: Content::new(
                body.to_vec().into(),
                Some(Representation { coding: crate::policy::Coding::Identity, decoded_length: 4 }),
            )
            .into(),
            next_refresh: SharedMoment::default(),
            meta: PackedMeta::of(&CacheMeta {
                lifetime: Duration::from_secs(60),
                ..CacheMeta::default()
            }),
            generated,
        }
    }
}
