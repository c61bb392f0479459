//! The forms of a query that go into keys and labels.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::config::rules::KeyRules;
use crate::pattern::normal;

/// A parameter's name as the origin will read it.
fn name_of(pair: &str) -> Cow<'_, [u8]> {
    let name = pair.split('=').next().unwrap_or_default();
    if name.contains('+') {
        return Cow::Owned(percent_decode_str(&name.replace('+', " ")).collect());
    }
    percent_decode_str(name).into()
}

/// The parameters that a route's key keeps, as they were sent.
pub fn filtered(query: &str, rules: &KeyRules) -> String {
    let kept: Vec<_> = query
        .split('&')
        .filter(|pair| rules.keeps_parameter(&String::from_utf8_lossy(&name_of(pair))))
        .collect();
    kept.join("&")
}

/// With normal escapes.
pub fn spell(text: &str) -> Cow<'_, str> {
    normal::escapes(text).unwrap_or(Cow::Borrowed(text))
}

/// Sorted by name, so that a purge of a URL covers every order. Repeated names keep their order.
pub fn normal_form(query: &str) -> Cow<'_, str> {
    if !query.contains('&') {
        return spell(query);
    }
    let mut pairs: Vec<_> = query.split('&').map(|pair| (name_of(pair), spell(pair))).collect();
    pairs.sort_by(|a, b| a.0.cmp(&b.0));
    let pairs: Vec<_> = pairs.into_iter().map(|(_, pair)| pair).collect();
    Cow::Owned(pairs.join("&"))
}
