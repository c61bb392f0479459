//! Checks a read against its route's `params`.

use std::borrow::Cow;

use super::Target;
use crate::config::Route;

/// An error is a sentence that names the parameter and the rule.
pub fn check(route: &Route, target: &Target) -> Result<(), String> {
    for (name, param) in &route.params {
        let checked = match route.pattern.capture(target.path(), name) {
            Some(value) => param.admit(&value),
            None if param.required && in_query(target, name).next().is_none() => {
                Err("is required".into())
            }
            // Origins differ on which of several they read.
            None => in_query(target, name).try_for_each(|value| param.admit(&value)),
        };
        checked.map_err(|rule| format!("The parameter `{name}` {rule}."))?;
    }
    Ok(())
}

/// From the path or, failing that, the query.
pub fn value<'a>(route: &Route, target: &'a Target, name: &str) -> Option<Cow<'a, str>> {
    route.parameter(target.path(), name).or_else(|| in_query(target, name).next())
}

pub fn names_in_query(target: &Target) -> impl Iterator<Item = Cow<'_, str>> {
    url::form_urlencoded::parse(target.query().unwrap_or_default().as_bytes()).map(|(name, _)| name)
}

pub(super) fn in_query<'a>(target: &'a Target, name: &str) -> impl Iterator<Item = Cow<'a, str>> {
    let pairs = url::form_urlencoded::parse(target.query().unwrap_or_default().as_bytes());
    pairs.filter(move |(own, _)| own == name).map(|(_, value)| value)
}
