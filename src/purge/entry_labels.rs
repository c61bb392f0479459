//! The labels by which a purge can find one response.

use std::sync::Arc;

use http::StatusCode;

use super::label::USUAL_PER_ENTRY;
use super::{Hosts, Label, tags};
use crate::config::file::Scope;
use crate::config::{PurgeRules, Route};
use crate::policy::is_negative;
use crate::route::{Audience, FilledTags, Request, RequestKey, params, query};

/// `request` has been through `key_read`, which removes what the key leaves out.
pub fn entry_labels(
    route: &Route,
    rules: PurgeRules,
    (request, keyed): (&Request, &RequestKey),
    filled: &FilledTags,
    status: StatusCode,
    is_lifetime_ours: bool,
) -> Arc<[Label]> {
    let target = &request.target;
    let forwarded: Vec<_> = request.forwarded_host_names().map(str::to_lowercase).collect();
    let names = forwarded.iter().map(String::as_str).filter(|name| *name != target.host_name());
    let hosts = if route.preserve_host {
        names.chain([target.host_name()]).map(Hosts::One).collect()
    } else {
        vec![Hosts::Unkeyed]
    };
    let query = query::normal_form(target.query().unwrap_or_default());
    let canonical = route.canonical_path(target.path());
    let mut labels = Vec::with_capacity(USUAL_PER_ENTRY);
    for path in std::iter::once(target.path()).chain(canonical.as_deref()) {
        for path in Label::spellings(path, route.key.ignore_case) {
            labels.extend(Label::of_entry(&hosts, &path, &query));
            if is_lifetime_ours {
                labels.push(Label::path(Hosts::OurLifetime, &path));
            }
        }
    }
    if is_negative(status)
        && let Some(id) = Label::id_in(route, target.path())
    {
        labels.push(id);
    }
    labels.extend(tags::entry_labels(filled, route));
    if is_lifetime_ours {
        labels.push(Label::WIDE);
    }
    if let Some(known) = &route.known_query
        && params::names_in_query(target).any(|name| !known.contains(&*name))
    {
        labels.push(Label::ANY_CHANGE);
    }
    if route.verify > 0.0 {
        labels.push(Label::route(route));
    }
    if route.scope == Scope::User {
        labels.push(Label::key(&keyed.key));
    }
    if keyed.audience == Audience::Everyone {
        labels.push(Label::WARMED);
    }
    labels.extend([Label::entry_rules(rules), Label::SHARING_RULES]);
    labels.into()
}
