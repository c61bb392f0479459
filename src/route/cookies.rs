//! Analytics cookies: scripts in the browser set and read them, so an origin's reply cannot depend on them.

use http::header::{COOKIE, HeaderMap, HeaderValue};

use crate::config::values::Identity;
use crate::policy::fields;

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

fn is_analytics(cookie: &[u8], identity: &[Identity]) -> bool {
    let (name, _) = fields::split_once(cookie, b'=');
    let known = NAMES.iter().any(|known| known.as_bytes() == name)
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
    known
        && !identity
            .iter()
            .any(|id| matches!(id, Identity::Cookie(kept) if kept.as_bytes() == name))
}

fn others<'a>(headers: &'a HeaderMap, identity: &'a [Identity]) -> impl Iterator<Item = &'a [u8]> {
    let cookies =
        headers.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    cookies
        .map(<[u8]>::trim_ascii)
        .filter(|cookie| !cookie.is_empty() && !is_analytics(cookie, identity))
}

pub fn has_others(headers: &HeaderMap, identity: &[Identity]) -> bool {
    others(headers, identity).next().is_some()
}

/// Leaves one `Cookie` line with the other cookies, or none.
pub fn drop_analytics(headers: &mut HeaderMap, identity: &[Identity]) {
    let kept: Vec<_> = others(headers, identity).collect();
    if kept.is_empty() {
        headers.remove(COOKIE);
    } else if let Ok(line) = HeaderValue::from_bytes(&kept.join(b"; ".as_slice())) {
        headers.insert(COOKIE, line);
    }
}
