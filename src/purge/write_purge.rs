//! What one write purges.

use http::{Method, StatusCode};

use super::{Hosts, Label, tags};
use crate::config::Route;
use crate::pattern::{Hole, Template};
use crate::route::{Claims, FilledTags, Request, credentials};

/// The proxy, `explain` and `replay` all work it out here.
#[derive(Default)]
pub struct WritePurge {
    pub tags: FilledTags,
    /// Each with every query.
    pub paths: Vec<String>,
    others: Vec<Label>,
}

/// A gateway behind us that gave up cannot know either.
pub fn may_have_taken_effect(status: StatusCode) -> bool {
    matches!(status.as_u16(), 200..400 | 502 | 504)
}

impl WritePurge {
    /// For a write that may have taken effect. `locations` are the paths that its reply names.
    pub fn of(
        route: &Route,
        request: &Request,
        claims: Option<&Claims>,
        locations: &[String],
    ) -> Self {
        let (path, lists) = (request.target.path(), request.invalidates_on(route));
        let tags = FilledTags::of(&lists.concat(), route, &request.target, claims);
        let mut paths = Vec::new();
        if route.invalidate_on_write {
            if !tags.unfilled.is_empty()
                || !lists.iter().all(|list| list.iter().any(|it| confines_to_caller(it, route)))
            {
                paths.push(path.to_owned());
                paths.extend(route.canonical_path(path));
            }
            paths.extend(locations.iter().filter(|other| *other != path).cloned());
            paths.dedup();
        }
        let mut others = Vec::new();
        if route.logout {
            let ended = credentials::identifying(&route.globals, request);
            others.extend(ended.iter().map(|value| Label::credential(value)));
        }
        if request.meant_method() == Method::DELETE && route.version_header.is_some() {
            others.push(Label::deleted(path));
        }
        Self { tags, paths, others }
    }

    pub fn labels(&self, route: &Route) -> Vec<Label> {
        // Where the route names no host, the origin is known by many, and all have been written to.
        let hosts = match route.exact_hosts() {
            Some(names) => names.map(Hosts::One).chain([Hosts::Unkeyed]).collect(),
            None => vec![Hosts::Every],
        };
        let mut labels = tags::purge_labels(&self.tags, &route.globals);
        let any_case = route.globals.ignores_case;
        for path in self.paths.iter().flat_map(|path| Label::spellings(path, any_case)) {
            labels.extend(hosts.iter().map(|&hosts| Label::path(hosts, &path)));
        }
        labels.extend(&self.others);
        labels
    }
}

/// A route that sets and purges one tag with a claim in it has said whose entries its writes change.
/// That tag covers the path for those callers, and the same path is another resource to the rest.
fn confines_to_caller(template: &Template, route: &Route) -> bool {
    template.claims().next().is_some()
        && template.names().all(|name| !matches!(Hole::of(name), Hole::Query(_)))
        && route.tags.contains(template)
}
