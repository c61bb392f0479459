//! The cookies of a request.

use http::header::{COOKIE, HeaderMap, HeaderValue};

use crate::config::values::Field;
use crate::policy::{fields, secrets};

/// Analytics: scripts in the browser set and read these, so an origin's reply cannot depend on them.
const NAMES: &[&str] = &[
    "_ga",
    "_gid",
    "_gat",
    "_fbp",
    "_fbc",
    "_clck",
    "_clsk",
    "_uetsid",
    "_uetvid",
    "_ttp",
    "__hstc",
    "__hssc",
    "__hssrc",
    "hubspotutk",
    "ajs_anonymous_id",
    "__gads",
    "__gpi",
];
const PREFIXES: &[&str] =
    &["_ga_", "_gat_", "_gac_", "_gcl_", "__utm", "_hj", "_pk_", "_ym_", "AMP_"];

fn is_analytics(cookie: &[u8], identity: &[Field]) -> bool {
    let (name, _) = fields::split_once(cookie, b'=');
    let known = NAMES.iter().any(|known| known.as_bytes() == name)
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
    known && !is_listed(name, identity)
}

fn is_listed(name: &[u8], identity: &[Field]) -> bool {
    identity.iter().any(|field| matches!(field, Field::Cookie(own) if own.as_bytes() == name))
}

/// Each as `name=value`.
pub fn all(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let cookies =
        headers.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    cookies.map(<[u8]>::trim_ascii).filter(|cookie| !cookie.is_empty())
}

fn value_if_named<'a>(cookie: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let (own_name, value) = fields::split_once(cookie, b'=');
    if own_name == name.as_bytes() { value } else { None }
}

/// The values of the cookies with this name.
pub fn named<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a [u8]> {
    all(headers).filter_map(move |cookie| value_if_named(cookie, name))
}

/// All the cookies but those with this name, each as `name=value`.
pub fn except<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a [u8]> {
    all(headers).filter(move |cookie| value_if_named(cookie, name).is_none())
}

/// The values of the cookies whose names suggest a session.
pub fn sessions(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    all(headers).filter_map(|cookie| {
        let (name, value) = fields::split_once(cookie, b'=');
        value.filter(|value| secrets::holds_session(&String::from_utf8_lossy(name), value))
    })
}

/// The values of the cookies that may tell this visitor from the next.
pub fn naming_caller<'a>(
    headers: &'a HeaderMap,
    identity: &'a [Field],
) -> impl Iterator<Item = &'a [u8]> {
    all(headers).filter(|cookie| !is_analytics(cookie, identity)).filter_map(|cookie| {
        let (name, value) = fields::split_once(cookie, b'=');
        let value = value?;
        let names_caller = (is_listed(name, identity) && !secrets::is_placeholder(value))
            || secrets::cookie_names_caller(&String::from_utf8_lossy(name), value);
        names_caller.then_some(value)
    })
}

pub fn has_analytics(headers: &HeaderMap, identity: &[Field]) -> bool {
    all(headers).any(|cookie| is_analytics(cookie, identity))
}

pub fn has_others(headers: &HeaderMap, identity: &[Field]) -> bool {
    all(headers).any(|cookie| !is_analytics(cookie, identity))
}

pub fn line_without_analytics(headers: &HeaderMap, identity: &[Field]) -> Vec<u8> {
    line(all(headers).filter(|cookie| !is_analytics(cookie, identity)))
}

/// Leaves one `Cookie` line with the other cookies, or none.
pub fn drop_analytics(headers: &mut HeaderMap, identity: &[Field]) {
    replace(headers, &line_without_analytics(headers, identity));
}

pub fn keep_only(headers: &mut HeaderMap, name: &str) {
    let kept = line(all(headers).filter(|cookie| value_if_named(cookie, name).is_some()));
    replace(headers, &kept);
}

fn line<'a>(cookies: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    cookies.collect::<Vec<_>>().join(b"; ".as_slice())
}

fn replace(headers: &mut HeaderMap, line: &[u8]) {
    match HeaderValue::from_bytes(line) {
        Ok(line) if !line.is_empty() => headers.insert(COOKIE, line),
        _ => headers.remove(COOKIE),
    };
}
