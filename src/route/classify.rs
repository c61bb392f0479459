//! Sorts a read's headers by what its route's key does with each.

use http::Method;
use http::header::{COOKIE, HeaderName};
use smallvec::SmallVec;

use super::{Request, Role, cookies, role};
use crate::config::Route;
use crate::config::file::Scope;
use crate::config::values::Name;
use crate::policy::{Reason, negotiation, range};

pub(super) type Names = SmallVec<[HeaderName; 2]>;

#[derive(Default)]
pub(super) struct ClassifiedHeaders {
    /// In the key with their whole values.
    pub keyed: Names,
    /// In the key as `negotiation::keyed_value` reduces them.
    pub negotiated: Names,
    pub credentials: Names,
    pub dropped: Names,
    pub personal: bool,
}

pub(super) fn classify_headers(
    route: &Route,
    request: &Request,
    has_body: bool,
) -> Result<ClassifiedHeaders, Reason> {
    let headers = &request.headers;
    let mut classified = ClassifiedHeaders::default();
    for name in headers.keys() {
        let among = |names: &[Name]| names.iter().any(|listed| listed.0 == name);
        let list = match role_on(route, name) {
            _ if route.auth.as_ref().is_some_and(|auth| auth.from.header() == name) => {
                &mut classified.credentials
            }
            _ if among(&route.key.ignore_headers) => &mut classified.dropped,
            Role::Credential
                if name == COOKIE && !cookies::has_others(headers, &route.identity.fields) =>
            {
                &mut classified.dropped
            }
            Role::Credential => {
                if route.scope == Scope::Auto && among(&route.key.headers) {
                    classified.keyed.push(name.clone());
                }
                &mut classified.credentials
            }
            Role::Precondition => return Err(Reason::Precondition),
            Role::Personal if range::is_in_other_unit(name, headers) => &mut classified.keyed,
            Role::Personal => {
                classified.personal = true;
                continue;
            }
            Role::Address => &mut classified.keyed,
            Role::Unknown
                if route.keys_unknown_headers()
                    || request.method == Method::OPTIONS
                    || (has_body && name.as_str().starts_with("content-")) =>
            {
                &mut classified.keyed
            }
            _ if among(&route.key.headers) => &mut classified.keyed,
            Role::Negotiation
                if route.distrusts_vary() && negotiation::keyed_value(name, headers).is_some() =>
            {
                &mut classified.negotiated
            }
            Role::Unknown | Role::Negotiation | Role::Harmless => continue,
        };
        list.push(name.clone());
    }
    Ok(classified)
}

pub fn role_on(route: &Route, name: &HeaderName) -> Role {
    if route.rules.credential_headers.contains(name) {
        return Role::Credential;
    }
    match role(name.as_str()) {
        Role::Address if !route.preserve_host && names_client_host(name) => Role::Personal,
        role => role,
    }
}

pub(super) fn ignores_cookies(route: &Route) -> bool {
    route.key.ignore_headers.iter().any(|ignored| ignored.0 == COOKIE)
}

fn names_client_host(name: &HeaderName) -> bool {
    matches!(name.as_str(), "x-forwarded-host" | "x-forwarded-port" | "forwarded")
}
