//! A request that the cache may answer, and the fetch and the entry that follow from it.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::Method;
use http::response::Parts;

use super::LiveRoute;
use crate::clock::Moment;
use crate::entry::{Entry, storable_headers};
use crate::fleet::Subject;
use crate::origin::Outgoing;
use crate::policy::{Reason, Terms, Vary, fields};
use crate::purge::{Birth, Hosts, Label, Pedigree, Stamp, tags};
use crate::route::{Keyed, Request, Role, query, role};

pub struct Read {
    pub(super) route: Arc<LiveRoute>,
    pub(super) request: Request,
    pub(super) keyed: Keyed,
    /// The purges that had been applied when it arrived. Every confirmed one is among them.
    pub(super) arrived: Stamp,
}

impl Read {
    pub fn new(route: Arc<LiveRoute>, request: Request, keyed: Keyed) -> Self {
        Self { route, request, keyed, arrived: Stamp::default() }
    }
    pub(super) fn may_have(&self, entry: &Entry) -> bool {
        entry.suits(&self.keyed, &self.request.headers)
    }

    pub(super) fn subject(&self, vary: Vary) -> Subject {
        let variant = vary.variant(&self.keyed.key.0, &self.request.headers);
        Subject { keyed: self.keyed, vary, variant }
    }

    pub(super) fn plain_fetch(&self) -> Outgoing {
        let mut headers = self.request.headers.clone();
        fields::remove_where(&mut headers, |name| role(name.as_str()) == Role::Personal);
        Outgoing { method: Method::GET, headers, body: Body::empty() }
    }

    /// An entry that still lacks its body.
    pub(super) fn entry(&self, head: &Parts, terms: Terms, born: Birth) -> Result<Entry, Reason> {
        let (route, target) = (&self.route.settings, &self.request.target);
        let mut tags: Vec<_> = route
            .fill(&route.tags, target.path())
            .chain(tags::of_response(&head.headers))
            .collect();
        tags.sort_unstable();
        tags.dedup();
        if tags.len() > tags::MAX_TAGS {
            return Err(Reason::TooManyTags);
        }
        let host =
            if route.preserve_host { Hosts::One(target.host_name()) } else { Hosts::Unkeyed };
        let mut labels = Label::of_entry(
            host,
            target.path(),
            &query::normal_form(target.query().unwrap_or_default()),
        );
        labels.extend(tags.iter().map(|tag| Label::tag(tag)));

        let version = |name| head.headers.get(name)?.to_str().ok()?.trim_matches('"').parse().ok();
        let vary = Vary::of(&head.headers)?;
        Ok(Entry {
            id: fastrand::u64(..),
            status: head.status,
            headers: storable_headers(&head.headers),
            body: Bytes::new(),
            variant: vary.variant(&self.keyed.key.0, &self.request.headers),
            vary,
            generated: Moment::now() - terms.age_on_arrival,
            terms,
            pedigree: Pedigree::new(labels.into(), born),
            tags,
            version: route.version_header.as_ref().and_then(version),
        })
    }
}
