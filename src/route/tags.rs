//! Fills in a route's `tags` or `invalidates` for one request.

use std::borrow::Cow;

use super::{Claims, Target, params};
use crate::config::Route;
use crate::pattern::{Hole, Shape, Template};

#[derive(Default)]
pub struct FilledTags {
    pub tags: Vec<String>,
    /// The templates for which the request has no single value. Each stands for any tag of its shape.
    pub unfilled: Vec<Shape>,
}

impl FilledTags {
    pub fn of(
        templates: &[Template],
        route: &Route,
        target: &Target,
        claims: Option<&Claims>,
    ) -> Self {
        let value = |name: &str| {
            let value = match Hole::of(name) {
                Hole::Path(name) => return route.parameter(target.path(), name),
                Hole::Claim(name) => claims?.text(name)?,
                Hole::Query(name) => route.canonical(name, only_in_query(target, name)?),
            };
            // Origins take `?kind=` to mean any kind.
            (!value.is_empty()).then_some(value)
        };
        let mut filled = Self::default();
        for template in templates {
            match template.fill(value) {
                Some(tag) => filled.tags.push(tag),
                None => filled.unfilled.push(template.shape()),
            }
        }
        filled
    }
}

fn only_in_query<'a>(target: &'a Target, name: &str) -> Option<Cow<'a, str>> {
    let mut values = params::in_query(target, name);
    let first = values.next()?;
    values.all(|other| other == first).then_some(first)
}
