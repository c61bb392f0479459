//! Addresses and URLs.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use http::Uri;
use http::uri::{Authority, Scheme};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::pattern::normal;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Address(pub SocketAddr);

impl Address {
    pub fn loopback(port: u16) -> Self {
        Self((Ipv4Addr::LOCALHOST, port).into())
    }

    /// The address to connect to: loopback in place of `0.0.0.0` or `::`.
    pub fn reachable(self) -> SocketAddr {
        match self.0.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, self.0.port()).into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, self.0.port()).into(),
            _ => self.0,
        }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_lowercase().replace("localhost:", "127.0.0.1:").parse().map(Self).map_err(|_| {
            let port = text.rsplit(':').next().and_then(|port| port.parse().ok()).unwrap_or(8080u16);
            format!(
                "`{text}` is not an IP address and port; write \"127.0.0.1:{port}\" for this machine \
                 only, or \"0.0.0.0:{port}\" for all"
            )
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Network(pub ipnet::IpNet);

impl Network {
    pub fn any_holds(networks: &[Self], address: IpAddr) -> bool {
        networks.iter().any(|network| network.0.contains(&address))
    }
}

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(Into::into));
        network
            .map(Self)
            .map_err(|_| format!("`{text}` is not a network; write it like \"10.0.0.0/8\""))
    }
}

/// In lower case, without a port. `*.example.com` stands for every name below `example.com`.
#[derive(Clone, Debug, PartialEq)]
pub struct HostName(pub String);

impl FromStr for HostName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.strip_prefix("*.").unwrap_or(text);
        match name.parse::<Authority>() {
            Ok(authority) if authority.host() == name && !name.contains(['*', ',']) => {
                Ok(Self(text.trim_end_matches('.').to_lowercase()))
            }
            _ => Err(format!(
                "`{text}` is not a host name; write it like \"api.example.com\" or \"*.example.com\", without scheme or port"
            )),
        }
    }
}

impl HostName {
    /// A name that it matches.
    pub fn example(&self) -> String {
        self.0.replace('*', "www")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct OriginUrl {
    pub scheme: Scheme,
    /// `localhost` for a Unix socket.
    pub authority: Authority,
    /// Empty, or a path without a slash at its end.
    pub base: String,
    pub socket: Option<PathBuf>,
}

impl FromStr for OriginUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some((scheme, path)) = text.split_once(':')
            && scheme.eq_ignore_ascii_case("unix")
        {
            return Self::of_socket(path.strip_prefix("//").unwrap_or(path));
        }
        if text.contains('@') {
            return Err("the URL holds credentials; leave out the part before `@`".into());
        }
        if text.contains(['?', '#']) {
            return Err("an upstream URL has no query; leave out `?` and what follows".into());
        }
        if !text.contains("://") {
            return Err(format!("the URL needs a scheme; write \"http://{text}\""));
        }
        Self::of_http_url(text).ok_or_else(|| {
            format!("`{text}` is not an HTTP URL; write it like \"http://127.0.0.1:3000\"")
        })
    }
}

/// Stricter than `Authority`, which accepts user names, empty hosts and ports that are not numbers.
pub fn is_host_and_port(authority: &Authority) -> bool {
    let port = authority.as_str().strip_prefix(authority.host());
    !authority.host().is_empty()
        && !authority.as_str().contains('@')
        && (port == Some("") || authority.port_u16().is_some())
}

impl OriginUrl {
    fn of_http_url(text: &str) -> Option<Self> {
        let url: Uri = text.parse().ok()?;
        let scheme = url.scheme()?.clone();
        let authority = url.authority()?.clone();
        if ![Scheme::HTTP, Scheme::HTTPS].contains(&scheme) || !is_host_and_port(&authority) {
            return None;
        }
        let base = normal::path(url.path())?.trim_end_matches('/').to_owned();
        Some(Self { scheme, authority, base, socket: None })
    }

    fn of_socket(path: &str) -> Result<Self, String> {
        if !path.starts_with('/') {
            return Err(
                "a socket needs its whole path; write it like \"unix:/run/app.sock\"".into()
            );
        }
        std::os::unix::net::SocketAddr::from_pathname(path).map_err(|error| error.to_string())?;
        let authority = Authority::from_static("localhost");
        Ok(Self { scheme: Scheme::HTTP, authority, base: String::new(), socket: Some(path.into()) })
    }

    /// Without the brackets of an IPv6 address.
    pub fn bare_host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    pub fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(default_port(self.scheme == Scheme::HTTPS))
    }
}

pub fn default_port(is_https: bool) -> u16 {
    if is_https { 443 } else { 80 }
}

/// As a browser sends it in `Origin`, or `*`.
#[derive(Clone, Debug, PartialEq)]
pub struct WebOrigin(pub String);

impl FromStr for WebOrigin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "*" {
            return Ok(Self(text.into()));
        }
        if let Ok(url) = text.parse::<url::Url>()
            && let Some(host) = url.host_str()
            && url.path().len() <= 1
            && url.query().is_none()
            && !text.contains(['*', '@', '#'])
        {
            let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
            return Ok(Self(format!("{}://{host}{port}", url.scheme())));
        }
        Err(format!(
            "`{text}` is not a web origin; write it like \"https://app.example.com\", without a path, or \"*\" for all"
        ))
    }
}

impl fmt::Display for OriginUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.socket {
            Some(path) => write!(out, "unix:{}", path.display()),
            None => write!(out, "{}://{}{}", self.scheme, self.authority, self.base),
        }
    }
}

/// May hold a password, so it shows only its address.
#[derive(Clone)]
pub struct RedisUrl {
    text: String,
    pub info: redis::ConnectionInfo,
}

impl FromStr for RedisUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let hint = "not a Redis URL; write it like \"redis://127.0.0.1:6379\", \
                    \"rediss://user:password@host\" or \"unix:///run/redis.sock\", \
                    with `/`, `#` and `?` in a password percent-encoded";
        Ok(Self { text: text.into(), info: text.parse().map_err(|_| hint)? })
    }
}

impl PartialEq for RedisUrl {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Debug for RedisUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.info.addr())
    }
}

/// A path or a full URL, as a client would ask for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Url(pub Uri);

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        /// What people leave unescaped and `Uri` refuses.
        const UNSAFE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');
        let text = text.trim();
        // Entries are listed as `host/path`, so that form is accepted too.
        let scheme = if starts_with_host(text) { "http://" } else { "" };
        match format!("{scheme}{}", utf8_percent_encode(text, UNSAFE)).parse() {
            Ok(uri) if is_path_or_http_url(&uri) => Ok(Self(uri)),
            _ => Err(Self::EXPECTED.into()),
        }
    }
}

/// True for `example.com/a`. False for `albums/1`, which is more likely a path without its slash.
fn starts_with_host(text: &str) -> bool {
    let Some((first, _)) = text.split_once('/') else { return false };
    first == "localhost" || first.trim_matches(['.', ':']).contains(['.', ':'])
}

fn is_path_or_http_url(uri: &Uri) -> bool {
    let has_valid_start = match (uri.scheme_str(), uri.authority()) {
        (Some("http" | "https"), Some(authority)) => is_host_and_port(authority),
        (None, None) => true,
        _ => false,
    };
    has_valid_start && normal::path(uri.path()).is_some()
}

impl Url {
    pub const EXPECTED: &str =
        "expected a path like /albums/1, or a URL like https://example.com/albums/1";
}
