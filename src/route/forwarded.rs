//! What trusted proxies before us say about the client: `X-Forwarded-*`, or `Forwarded` (RFC 7239).

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use http::header::{FORWARDED, HeaderMap, HeaderName, HeaderValue};

use super::{Audience, Request};
use crate::config::values::Network;
use crate::policy::fields;

pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// Fills in missing `X-Forwarded-*` fields from `Forwarded`, since other code reads only those.
pub fn spell_out(headers: &mut HeaderMap, trusted: &[Network]) {
    if !headers.contains_key(FORWARDED) {
        return;
    }
    let line = fields::joined(headers, FORWARDED, ",");
    let hops: Vec<_> = fields::members(&line).collect();
    let address = |hop: &[u8]| parameter(hop, b"for").and_then(address_in);
    let is_trusted = |hop: &&[u8]| address(hop).is_some_and(|ip| Network::any_holds(trusted, ip));
    // The nearest untrusted hop may have forged everything before it.
    let nearest_untrusted = hops.iter().rposition(|hop| !is_trusted(hop)).unwrap_or(0);
    let reliable = &hops[nearest_untrusted..];
    let first =
        |name| reliable.iter().find_map(|hop| parameter(hop, name)).map(<[u8]>::to_ascii_lowercase);
    let addresses: Vec<_> =
        reliable.iter().filter_map(|hop| address(hop)).map(|ip| ip.to_string()).collect();
    let derived = [
        (FORWARDED_FOR, (!addresses.is_empty()).then(|| addresses.join(", ").into())),
        (FORWARDED_HOST, first(b"host")),
        (FORWARDED_PROTO, first(b"proto")),
    ];
    for (name, value) in derived {
        if let Some(value) = value.and_then(|value| HeaderValue::try_from(value).ok()) {
            headers.entry(name).or_insert(value);
        }
    }
}

/// Our own element of `Forwarded`.
#[cfg(feature = "cli")]
pub fn element(peer: IpAddr) -> Option<HeaderValue> {
    let node = if peer.is_ipv6() { format!("\"[{peer}]\"") } else { peer.to_string() };
    format!("for={node}").try_into().ok()
}

/// The nearest hop that is not a trusted proxy: whatever it says of earlier ones may be made up.
pub fn client(request: &Request, trusted: &[Network]) -> IpAddr {
    let mut client = request.peer.ip;
    if !Network::any_holds(trusted, client) {
        return client;
    }
    let hops: Vec<_> = fields::list(&request.headers, FORWARDED_FOR).collect();
    for hop in hops.into_iter().rev().map_while(address_in) {
        if !Network::any_holds(trusted, client) {
            break;
        }
        client = hop;
    }
    client
}

/// The kind of network that a request comes from.
pub fn audience(request: &Request, trusted: &[Network]) -> Audience {
    if !is_private(client(request, trusted)) {
        return Audience::Public;
    }
    // The origin may believe other headers and hops than we do.
    let may_be_public = |node: &[u8]| {
        address_in(node).is_none_or(|ip| !is_private(ip) && !Network::any_holds(trusted, ip))
    };
    for (name, line) in &request.headers {
        let mut hops = fields::members(line.as_bytes());
        let names_public_hop = match name.as_str() {
            "forwarded" => hops.filter_map(|hop| parameter(hop, b"for")).any(may_be_public),
            "x-forwarded-for"
            | "x-real-ip"
            | "true-client-ip"
            | "cf-connecting-ip"
            | "x-envoy-external-address" => hops.any(may_be_public),
            _ => false,
        };
        if names_public_hop {
            return Audience::Relayed;
        }
    }
    Audience::Private
}

fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            // RFC 6598, which carriers and some private networks use.
            let is_shared_space = matches!(address.octets(), [100, 64..128, ..]);
            // `CacheLayer` uses the unspecified address when it does not know the client's.
            address.is_unspecified()
                || address.is_private()
                || address.is_loopback()
                || address.is_link_local()
                || is_shared_space
        }
        IpAddr::V6(address) => {
            address.is_loopback() || address.is_unique_local() || address.is_unicast_link_local()
        }
    }
}

/// The addresses that count as one client. One subscriber usually has a whole /64.
pub fn subscriber(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

fn parameter<'a>(hop: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let mut pairs =
        fields::split_outside_quotes(hop, b';').map(|pair| fields::split_once(pair, b'='));
    let (_, value) = pairs.find(|(own, _)| own.eq_ignore_ascii_case(name))?;
    let value = value?;
    Some(value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(value))
}

fn address_in(node: &[u8]) -> Option<IpAddr> {
    let node = str::from_utf8(node).ok()?;
    if let Ok(ip) = node.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Some(ip.to_canonical());
    }
    let with_port: SocketAddr = node.parse().ok()?;
    Some(with_port.ip().to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_trusted_proxies_have_said_is_spelled_out() {
        let spelled = |lines| {
            let mut headers = fields::parse(lines);
            spell_out(&mut headers, &["10.0.0.0/8".parse().unwrap()]);
            headers.remove(FORWARDED);
            headers
        };
        assert_eq!(
            spelled(
                "forwarded: for=1.1.1.1;host=evil, For=\"[2001:db8::1]:80\";Proto=HTTPS\nforwarded: for=10.0.0.1;proto=http"
            ),
            fields::parse("x-forwarded-for: 2001:db8::1, 10.0.0.1\nx-forwarded-proto: https")
        );
        assert_eq!(
            spelled(
                "forwarded: for=_hidden;x=\";host=b\";proto=https;host=\"a:1\"\nx-forwarded-proto: http"
            ),
            fields::parse("x-forwarded-proto: http\nx-forwarded-host: a:1")
        );
    }
}
