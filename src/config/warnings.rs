//! Settings that work, and are probably not what was meant.

use std::net::IpAddr;

use http::header::AUTHORIZATION;

use super::ConfigError;
use super::file::{self, File, Scope};
use super::route_check::is_credential;

/// RFC 7518, section 3.2.
const LEAST_SECRET_BYTES: usize = 32;

#[derive(Debug)]
pub struct Warning {
    pub finding: ConfigError,
    /// `herdgate check` refuses it. `serve` does not, because an earlier version ran with it.
    pub fails_check: bool,
}

pub(super) fn of(file: &File) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut warn = |field, message, fails_check| {
        warnings.push(Warning { finding: ConfigError::new(field, message), fails_check });
    };
    for (index, route) in file.routes.iter().enumerate() {
        if route.scope == Scope::User
            && route.key.ignore_headers.iter().any(|name| name.0 == AUTHORIZATION)
        {
            let message = "without `Authorization`, users who differ only in it share entries, \
                           and the origin never sees it; remove it from this list, or share with \
                           `auth` and `share_by`";
            warn(format!("routes[{index}].key.ignore_headers"), message.into(), true);
        }
        let mut added = route.request_headers.set.keys().filter(|_| route.compose.is_none());
        if let Some(name) = added.find(|name| is_credential(&name.0, route)) {
            let message = format!(
                "`{}` is added to every request here, so it also signs writes from anyone who can \
                 reach the proxy; make sure that it only allows reading",
                name.0
            );
            warn(format!("routes[{index}].request_headers"), message, false);
        }
    }
    for (name, auth) in &file.auth {
        if let Some((key, message)) = auth.jwt.as_ref().and_then(weakness) {
            warn(format!("auth.{name}.jwt.{key}"), message.into(), false);
        }
    }
    warnings
}

fn weakness(jwt: &file::Jwt) -> Option<(&'static str, &'static str)> {
    if jwt.secret.as_ref().is_some_and(|secret| secret.0.len() < LEAST_SECRET_BYTES) {
        return Some(("secret", "a secret of under 32 bytes can be guessed from a token"));
    }
    let url = &jwt.jwks_url.as_ref()?.0;
    let host = url.host()?.trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    (url.scheme_str() == Some("http") && !is_local)
        .then_some(("jwks_url", "whoever can change this reply can forge tokens; use https://"))
}
