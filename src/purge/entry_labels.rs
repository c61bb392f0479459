//! The labels by which a purge can find one response.

use std::sync::Arc;

use http::StatusCode;

use super::{Hosts, Label, tags};
use crate::config::file::Scope;
use crate::config::{PurgeRules, Route};
use crate::policy::is_negative;
use crate::route::{Audience, FilledTags, Request, RequestKey, query};

/// `request` is as its key has left it.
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
    let (mut labels, canonical) = (Vec::new(), route.canonical_path(target.path()));
    for path in std::iter::once(target.path()).chain(canonical.as_deref()) {
        for path in Label::spellings(path, route.key.ignore_case) {
            labels.extend(Label::of_entry(&hosts, &path, &query));
            labels.extend(is_lifetime_ours.then(|| Label::path(Hosts::OurLifetime, &path)));
        }
    }
    labels.extend(Label::id_in(route, target.path()).filter(|_| is_negative(status)));
    labels.extend(tags::entry_labels(filled, route));
    labels.extend(is_lifetime_ours.then_some(Label::WIDE));
    labels.extend((route.scope == Scope::User).then(|| Label::key(&keyed.key)));
    labels.extend((keyed.audience == Audience::Everyone).then_some(Label::WARMED));
    labels.extend([Label::entry_rules(rules), Label::SHARING_RULES]);
    labels.into()
}
