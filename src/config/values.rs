//! Single values as people type them, in the file or in a flag. Each error shows a right spelling.

use std::fmt;
use std::marker::PhantomData;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use http::uri::{Authority, Scheme};
use http::{HeaderName, HeaderValue, Method, Uri};
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer};

use crate::pattern::{Pattern, Template, normal};

/// Reads a value through `FromStr`. Numbers go the same way, so `ttl = 60` is told its spelling.
struct Typed<T>(&'static str, PhantomData<T>);

impl<T: FromStr<Err = String>> de::Visitor<'_> for Typed<T> {
    type Value = T;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.0)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.trim().parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

macro_rules! typed {
    ($($type:ty: $expected:literal,)*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input.deserialize_any(Typed($expected, PhantomData))
            }
        }
    )*};
}

typed! {
    Span: "a duration, like \"60s\"",
    Size: "a size, like \"8MiB\"",
    Share: "a number from 0 to 1",
    Address: "an address, like \"127.0.0.1:8080\"",
    Network: "a network, like \"10.0.0.0/8\"",
    HostName: "a host, like \"api.example.com\"",
    OriginUrl: "a URL, like \"http://127.0.0.1:3000\"",
    RedisUrl: "a URL, like \"redis://127.0.0.1:6379\"",
    Namespace: "a name, like \"herdgate\"",
    Identity: "\"header:NAME\" or \"cookie:NAME\"",
    Pattern: "a path, like \"/albums/{id}\"",
    Template: "text, like \"album:{id}\"",
    Name: "a header name, like \"X-Version\"",
    Token: "a token in quotes",
    Text: "text in quotes",
    Glob: "a name, like \"utm_*\"",
    Prefix: "a path, like \"/v1\"",
    ReadMethod: "a method, like \"GET\"",
}

/// One string, or a list of them.
#[derive(Clone, Debug, PartialEq)]
pub struct OneOrMore<T>(pub Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMore<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Either<T> {
            type Value = Vec<T>;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("a string or a list of strings")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
                T::deserialize(text.into_deserializer()).map(|one| vec![one])
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(list))
            }
        }

        input.deserialize_any(Either(PhantomData)).map(Self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span(pub Duration);

impl Span {
    const MAX: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.parse::<f64>().is_ok_and(|number| number > 0.0) {
            return Err(format!("a duration needs a unit; write \"{text}s\" for seconds"));
        }
        if let Some(number) = text.strip_suffix('M').filter(|n| n.trim().parse::<f64>().is_ok()) {
            return Err(format!(
                "`M` could be minutes or months; write \"{number}min\" or \"{number}months\""
            ));
        }
        match humantime::parse_duration(&text.to_lowercase().replace(", ", " ")) {
            Ok(duration) if duration <= Self::MAX => Ok(Self(duration)),
            Ok(_) => Err("too long; the most is \"10 years\"".into()),
            Err(_) => Err(format!(
                "`{text}` is not a duration; write it like \"90s\", \"1m 30s\" or \"500ms\""
            )),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(pub u64);

impl Size {
    pub const fn mebibytes(count: u64) -> Self {
        Self(count << 20)
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.parse::<f64>().is_ok_and(|number| number > 0.0) {
            return Err(format!(
                "a size needs a unit; write \"{text}MiB\", \"{text}KiB\" or \"{text}B\""
            ));
        }
        let size = text.parse::<bytesize::ByteSize>().map(|size| Self(size.as_u64()));
        size.map_err(|_| format!("`{text}` is not a size; write it like \"512KiB\" or \"8MiB\""))
    }
}

/// From 0 up to, but not including, 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share(pub f64);

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let share = match text.strip_suffix('%') {
            Some(percent) => percent.trim().parse().map(|percent: f64| percent / 100.0),
            None => text.parse(),
        };
        let share = share.ok().filter(|share| (0.0..1.0).contains(share)).map(Self);
        share.ok_or_else(|| format!("`{text}` is not a share below 1; write 0.1 for a tenth"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Address(pub SocketAddr);

impl Address {
    pub fn loopback(port: u16) -> Self {
        Self((Ipv4Addr::LOCALHOST, port).into())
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

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(Into::into));
        network
            .map(Self)
            .map_err(|_| format!("`{text}` is not a network; write it like \"10.0.0.0/8\""))
    }
}

/// In lower case, without a port.
#[derive(Clone, Debug, PartialEq)]
pub struct HostName(pub String);

impl FromStr for HostName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<Authority>() {
            Ok(authority) if authority.host() == text && !text.contains('*') => {
                Ok(Self(text.trim_end_matches('.').to_lowercase()))
            }
            _ => Err(format!(
                "`{text}` is not a host name; write it like \"api.example.com\", without scheme, port or wildcard"
            )),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct OriginUrl {
    pub scheme: Scheme,
    pub authority: Authority,
    /// Empty, or a path without a slash at its end.
    pub base: String,
}

impl FromStr for OriginUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains('@') {
            return Err("the URL holds credentials; leave out the part before `@`".into());
        }
        if text.contains(['?', '#']) {
            return Err("an upstream URL has no query; leave out `?` and what follows".into());
        }
        if !text.contains("://") {
            return Err(format!("the URL needs a scheme; write \"http://{text}\""));
        }
        let parse = || {
            let url: Uri = text.parse().ok()?;
            let scheme =
                url.scheme().filter(|s| [Scheme::HTTP, Scheme::HTTPS].contains(s))?.clone();
            let authority =
                url.authority().filter(|authority| is_host_and_port(authority))?.clone();
            let base = normal::path(url.path())?.trim_end_matches('/').to_owned();
            Some(Self { scheme, authority, base })
        };
        parse().ok_or_else(|| {
            format!("`{text}` is not an HTTP URL; write it like \"http://127.0.0.1:3000\"")
        })
    }
}

/// `Authority` also accepts user names, empty hosts and ports that are not numbers.
pub fn is_host_and_port(authority: &Authority) -> bool {
    let port = authority.as_str().strip_prefix(authority.host());
    !authority.host().is_empty()
        && !authority.as_str().contains('@')
        && (port == Some("") || authority.port_u16().is_some())
}

impl fmt::Display for OriginUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}://{}{}", self.scheme, self.authority, self.base)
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
        let mend = "not a Redis URL; write it like \"redis://127.0.0.1:6379\", \
                    \"rediss://user:password@host\" or \"unix:///run/redis.sock\", \
                    with `/`, `#` and `?` in a password percent-encoded";
        Ok(Self { text: text.into(), info: text.parse().map_err(|_| mend)? })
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

/// Braces are ruled out because they would decide a key's Cluster slot.
#[derive(Clone, Debug, PartialEq)]
pub struct Namespace(pub String);

impl Default for Namespace {
    fn default() -> Self {
        Self("herdgate".into())
    }
}

impl FromStr for Namespace {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.:".contains(&b));
        let valid = plain && (1..=64).contains(&text.len());
        valid
            .then(|| Self(text.into()))
            .ok_or_else(|| "use 1 to 64 letters, digits and `-_.:`".into())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Identity {
    Header(HeaderName),
    Cookie(String),
}

impl FromStr for Identity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once(':').unwrap_or(("", text));
        let name = name.trim();
        match (kind.trim().to_lowercase().as_str(), name.parse()) {
            ("header", Ok(header)) => Ok(Self::Header(header)),
            ("cookie", Ok(_)) => Ok(Self::Cookie(name.into())),
            (_, Ok(_)) => {
                Err(format!("say what it is; write \"header:{name}\" or \"cookie:{name}\""))
            }
            (_, Err(_)) => Err(format!("`{name}` cannot be the name of a header or cookie")),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name(pub HeaderName);

impl Ord for Name {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.as_str().cmp(other.0.as_str())
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self).map_err(|_| format!("`{text}` cannot be the name of a header"))
    }
}

/// Kept as a digest, which cannot be logged by mistake and compares in constant time.
#[derive(Clone, Debug)]
pub struct Token(blake3::Hash);

impl Token {
    pub fn is(&self, given: &[u8]) -> bool {
        self.0 == blake3::hash(given)
    }
}

impl FromStr for Token {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Err("the token is empty; set one, or remove this key".into());
        }
        Ok(Self(blake3::hash(text.as_bytes())))
    }
}

/// A header's value. It may be a secret, so it is never shown.
#[derive(Clone, Debug)]
pub struct Text(pub HeaderValue);

impl FromStr for Text {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut value: HeaderValue =
            text.parse().map_err(|_| "a header cannot hold line breaks or control characters")?;
        value.set_sensitive(true);
        Ok(Self(value))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Glob(pub wildmatch::WildMatch);

impl FromStr for Glob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(wildmatch::WildMatch::new(text)))
    }
}

/// A normal path without a slash at its end.
#[derive(Clone, Debug)]
pub struct Prefix(pub String);

impl FromStr for Prefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let prefix = normal::path(text.trim_end_matches('/')).map(|path| Self(path.into()));
        prefix.ok_or_else(|| format!("`{text}` is not a prefix; write it like \"/v1\""))
    }
}

#[derive(Clone, Debug)]
pub struct ReadMethod(pub Method);

impl FromStr for ReadMethod {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = [Method::GET, Method::HEAD, Method::POST, Method::QUERY];
        let method = known.into_iter().find(|method| text.eq_ignore_ascii_case(method.as_str()));
        method.map(Self).ok_or_else(|| {
            format!("`{text}` cannot be cached; choose from GET, HEAD, POST and QUERY")
        })
    }
}
