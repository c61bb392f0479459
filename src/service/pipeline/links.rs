//! Maps the URLs in a response's head back to those that clients use.
//!
//! It is done as each response leaves, and not as it is stored, since one entry may serve several hosts.

use http::header::{CONTENT_LOCATION, HeaderMap, HeaderValue, LINK, LOCATION};
use http::uri::Authority;

use super::Pipeline;
use crate::cache::LiveRoute;
use crate::policy::fields;
use crate::route::Request;
use crate::route::forwarded::{FORWARDED_HOST, FORWARDED_PROTO};

/// The scheme and host by which the client has reached us, through any proxies before us.
pub struct PublicAddress {
    host: HeaderValue,
    /// The `Host` that came to us, if that was another.
    own_host: Option<HeaderValue>,
    is_https: bool,
}

impl PublicAddress {
    pub fn of(request: &Request, is_from_proxy: bool) -> Self {
        let first =
            |name| if is_from_proxy { fields::list(&request.headers, name).next() } else { None };
        let forwarded = first(FORWARDED_HOST).filter(|host| Authority::try_from(*host).is_ok());
        let own = request.target.host().clone();
        let (host, own_host) = match forwarded.and_then(|host| HeaderValue::from_bytes(host).ok()) {
            Some(host) => (host, Some(own)),
            None => (own, None),
        };
        let is_https =
            first(FORWARDED_PROTO).map_or(request.peer.tls, |it| it.eq_ignore_ascii_case(b"https"));
        Self { host, own_host, is_https }
    }

    fn is_named(&self, authority: &str) -> bool {
        let mut hosts = self.own_host.iter().chain([&self.host]);
        let usual_port = if self.is_https { ":443" } else { ":80" };
        let bare = |authority: &str| authority.trim_end_matches(usual_port).to_ascii_lowercase();
        hosts.any(|host| host.to_str().is_ok_and(|host| bare(host) == bare(authority)))
    }
}

impl Pipeline {
    pub(super) fn map_links(
        &self,
        headers: &mut HeaderMap,
        route: &LiveRoute,
        public: &PublicAddress,
    ) {
        let map = |reference: &str| self.public_url(reference, route, public);
        for name in [LOCATION, CONTENT_LOCATION, LINK] {
            if !headers.contains_key(&name) {
                continue;
            }
            let is_link = name == LINK;
            let http::header::Entry::Occupied(mut lines) = headers.entry(name) else { continue };
            for line in lines.iter_mut() {
                let Ok(text) = str::from_utf8(line.as_bytes()) else { continue };
                let mapped = if is_link { Some(map_link_targets(text, map)) } else { map(text) };
                if let Some(mapped) = mapped.and_then(|mapped| mapped.try_into().ok()) {
                    *line = mapped;
                }
            }
        }
    }

    /// `None` if it is right as it is, is another site's, or names what clients cannot reach.
    fn public_url(
        &self,
        reference: &str,
        route: &LiveRoute,
        public: &PublicAddress,
    ) -> Option<String> {
        if route.origin.is_application() {
            return None;
        }
        let (start, rest) = match reference.split_once("//") {
            Some((scheme, rest))
                if ["", "http:", "https:"].iter().any(|it| it.eq_ignore_ascii_case(scheme)) =>
            {
                let (authority, rest) =
                    rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
                let start = if public.is_named(authority) {
                    format!("{scheme}//{authority}")
                } else {
                    if !route.origin.listens_at(authority, scheme.eq_ignore_ascii_case("https:")) {
                        return None;
                    }
                    let scheme = if public.is_https { "https" } else { "http" };
                    format!("{scheme}://{}", public.host.to_str().ok()?)
                };
                (start, rest)
            }
            _ if reference.starts_with('/') => (String::new(), reference),
            _ => return None,
        };
        let (path, suffix) = rest.split_at(rest.find(['?', '#']).unwrap_or(rest.len()));
        let path = self.public_path(path, route, public)?;
        // Without a host before it, `//a` would name one.
        (!start.is_empty() || !path.starts_with("//")).then(|| format!("{start}{path}{suffix}"))
    }

    fn public_path(&self, path: &str, route: &LiveRoute, public: &PublicAddress) -> Option<String> {
        let host = public.own_host.as_ref().unwrap_or(&public.host).to_str().ok()?;
        let host = host.parse::<Authority>().ok()?;
        let settings = &route.settings;
        let leads_back = |path: &str| {
            let found = self
                .settings
                .routes
                .find(host.host(), path)
                .map(|index| &self.routes[index].settings);
            found.is_some_and(|it| {
                it.upstream == settings.upstream && it.strip_prefix == settings.strip_prefix
            })
        };
        let prefix = settings.strip_prefix.as_deref();
        let below = route.origin.below_base(path);
        let base_length = below.map_or(0, |below| path.len().saturating_sub(below.len()));
        // The origin has heeded `X-Forwarded-Prefix`, unless its base path is the longer match.
        if prefix.is_some_and(|prefix| prefix.len() >= base_length) && leads_back(path) {
            return Some(path.into());
        }
        let below = below?;
        let prefixed =
            prefix.map(|prefix| format!("{prefix}{below}")).filter(|path| leads_back(path));
        Some(prefixed.unwrap_or(below.into()))
    }
}

/// Each target in a `Link` stands in angle brackets, which may also occur in its quoted parameters.
fn map_link_targets(mut rest: &str, map: impl Fn(&str) -> Option<String>) -> String {
    let mut mapped = String::with_capacity(rest.len());
    let mut is_quoted = false;
    let mut is_escaped = false;
    let mut opens_target = |character| {
        let was_escaped = std::mem::replace(&mut is_escaped, false);
        is_escaped = is_quoted && !was_escaped && character == '\\';
        is_quoted ^= character == '"' && !was_escaped;
        character == '<' && !is_quoted
    };
    while let Some((before, after)) = rest.split_once(&mut opens_target)
        && let Some((target, after)) = after.split_once('>')
    {
        mapped.extend([before, "<", map(target).as_deref().unwrap_or(target), ">"]);
        rest = after;
    }
    mapped + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_targets_of_a_link_are_mapped() {
        let line = r#"</a,b>; title="\"<c>", <d>;rel=next, <e"#;
        let mapped = map_link_targets(line, |target| Some(target.to_uppercase()));
        assert_eq!(mapped, r#"</A,B>; title="\"<c>", <D>;rel=next, <e"#);
    }
}
