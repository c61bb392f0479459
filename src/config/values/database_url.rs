//! A database's URL, as libpq, MySQL's clients and the usual frameworks spell it.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::{Certificates, PrivateKey, Secret};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Postgres,
    /// MariaDB too.
    MySql,
}

/// libpq's `sslmode`, and MySQL's `ssl-mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TlsMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DatabaseUrl {
    pub engine: Engine,
    /// A name, an address, or the path of a unix socket. For PostgreSQL that is the socket's folder.
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<Secret>,
    pub database: String,
    pub tls: TlsMode,
    /// Replaces the system's roots.
    pub ca: Option<Certificates>,
    pub client_certificate: Option<Certificates>,
    pub client_key: Option<PrivateKey>,
    /// PostgreSQL's `channel_binding`: `None` uses it where it is offered.
    pub channel_binding: Option<bool>,
    /// The parameters that mean nothing here, such as a framework's own.
    pub ignored: Vec<String>,
}

const EXAMPLE: &str = "write it like \"postgres://user:password@host/database\" or \"mysql://…\", \
                       with `/`, `#`, `?` and `@` in a name or password percent-encoded";

impl FromStr for DatabaseUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if has_unescaped_password(text) {
            return Err(format!("not a database URL; {EXAMPLE}"));
        }
        // libpq allows a user without a host, which a URL does not.
        let text = text.replacen("@/", "@localhost/", 1);
        let url = url::Url::parse(&text).map_err(|_| format!("not a database URL; {EXAMPLE}"))?;
        // SQLAlchemy adds its driver's name after a plus.
        let (engine, port) = match url.scheme().split('+').next() {
            Some("postgres" | "postgresql" | "postgis") => (Engine::Postgres, 5432),
            Some("mysql" | "mysql2" | "mariadb") => (Engine::MySql, 3306),
            _ => {
                return Err(format!(
                    "only PostgreSQL, MySQL and MariaDB can be followed; {EXAMPLE}"
                ));
            }
        };
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut parsed = Self {
            engine,
            host: decode(url.host_str().unwrap_or("localhost").trim_matches(['[', ']'])),
            port: url.port().unwrap_or(port),
            user: decode(url.username()),
            password: url.password().map(|password| Secret(decode(password))),
            database: decode(url.path().trim_start_matches('/')),
            tls: TlsMode::Prefer,
            ca: None,
            client_certificate: None,
            client_key: None,
            channel_binding: None,
            ignored: Vec::new(),
        };
        let mut tls_modes = Vec::new();
        for pair in url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            parsed.set(&decode(name), decode(value), &mut tls_modes)?;
        }
        // The strictest counts, so that a later `ssl=true` does not undo `verify-full`.
        parsed.tls = tls_modes.into_iter().max().unwrap_or(TlsMode::Prefer);
        parsed.complete()
    }
}

impl DatabaseUrl {
    fn set(
        &mut self,
        name: &str,
        value: String,
        tls_modes: &mut Vec<TlsMode>,
    ) -> Result<(), String> {
        match plain(name).as_str() {
            "host" | "socket" | "unixsocket" => self.host = value,
            "port" => self.port = value.parse().map_err(|_| "`port` is not a port's number")?,
            "user" => self.user = value,
            "password" => self.password = Some(Secret(value)),
            "dbname" => self.database = value,
            "sslmode" | "ssl" => tls_modes.push(value.parse()?),
            "sslrootcert" if value == "system" => tls_modes.push(TlsMode::VerifyFull),
            "sslrootcert" | "sslca" => self.ca = Some(value.parse()?),
            "sslcert" => self.client_certificate = Some(value.parse()?),
            "sslkey" => self.client_key = Some(value.parse()?),
            "channelbinding" => {
                self.channel_binding = match plain(&value).as_str() {
                    "disable" => Some(false),
                    "prefer" => None,
                    "require" => Some(true),
                    _ => return Err("`channel_binding` is disable, prefer or require".into()),
                };
            }
            // To pass over one of these could mean less protection than was asked for.
            other
                if ["ssl", "tls", "verify", "require"].iter().any(|word| other.contains(word)) =>
            {
                return Err(format!(
                    "the parameter `{name}` is not known; TLS takes `sslmode`, `sslrootcert`, `sslcert` and `sslkey`"
                ));
            }
            _ => self.ignored.push(name.into()),
        }
        Ok(())
    }

    fn complete(mut self) -> Result<Self, String> {
        if self.user.is_empty() {
            return Err(format!("it names no user; {EXAMPLE}"));
        }
        if self.database.is_empty() {
            return Err(format!("it names no database; {EXAMPLE}"));
        }
        if self.host.contains(',') {
            return Err(
                "it names several hosts; give the one address that leads to the primary".into()
            );
        }
        if self.client_certificate.is_some() != self.client_key.is_some() {
            return Err("`sslcert` and `sslkey` go together; give both".into());
        }
        // Whoever names an authority wants it checked.
        if self.ca.is_some() && matches!(self.tls, TlsMode::Prefer | TlsMode::Require) {
            self.tls = TlsMode::VerifyCa;
        }
        if self.is_socket() {
            self.tls = TlsMode::Disable;
        }
        Ok(self)
    }

    /// Reads the files that it names.
    pub fn load(&mut self, folder: &Path) -> Result<(), String> {
        for certificates in [&mut self.ca, &mut self.client_certificate].into_iter().flatten() {
            certificates.load(folder)?;
        }
        match &mut self.client_key {
            Some(key) => key.load(folder),
            None => Ok(()),
        }
    }

    pub fn is_socket(&self) -> bool {
        self.host.starts_with('/')
    }
}

/// A `/`, `?` or `#` in a password ends the host early, and the password's rest would be shown as a name.
fn has_unescaped_password(url: &str) -> bool {
    let after_scheme = url.split_once("://").map_or(url, |(_, rest)| rest);
    after_scheme.rsplit_once('@').is_some_and(|(before, _)| before.contains(['/', '?', '#']))
}

/// `ssl-mode`, `ssl_mode` and `sslMode` are one name.
fn plain(word: &str) -> String {
    word.to_ascii_lowercase().replace(['-', '_'], "")
}

impl FromStr for TlsMode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match plain(text).as_str() {
            "disable" | "disabled" | "false" => Ok(Self::Disable),
            "allow" | "prefer" | "preferred" => Ok(Self::Prefer),
            "require" | "required" | "true" => Ok(Self::Require),
            "verifyca" => Ok(Self::VerifyCa),
            "verifyfull" | "verifyidentity" => Ok(Self::VerifyFull),
            _ => Err("`sslmode` is disable, prefer, require, verify-ca or verify-full".into()),
        }
    }
}

/// Where it leads, without its credentials.
impl fmt::Display for DatabaseUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}/{}", self.host, self.port, self.database)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_usual_spellings_lead_to_the_same_place() {
        for (text, place, tls) in [
            ("postgres://u:p%2F@h/d", "h:5432/d", TlsMode::Prefer),
            ("POSTGRESQL+psycopg://u:p%2F@h:1/d?sslmode=require", "h:1/d", TlsMode::Require),
            ("postgres://u:p%2F@/d?host=/run/pg", "/run/pg:5432/d", TlsMode::Disable),
            (
                "postgres:///d?user=u&password=p/&sslrootcert=a",
                "localhost:5432/d",
                TlsMode::VerifyCa,
            ),
            ("mysql://u:p%2F@[::1]/d?ssl-mode=VERIFY_IDENTITY", "::1:3306/d", TlsMode::VerifyFull),
            ("mariadb://u:p%2F@h/d?sslMode=DISABLED&charset=utf8", "h:3306/d", TlsMode::Disable),
        ] {
            let url: DatabaseUrl = text.parse().unwrap();
            assert_eq!((url.to_string().as_str(), url.tls), (place, tls), "{text}");
            assert_eq!((url.user.as_str(), url.password.unwrap().0.as_str()), ("u", "p/"));
        }
    }

    #[test]
    fn a_later_parameter_does_not_weaken_tls() {
        for query in ["sslmode=verify-full&ssl=true", "sslrootcert=system&sslmode=require"] {
            let url: DatabaseUrl = format!("postgres://u@h/d?{query}").parse().unwrap();
            assert_eq!(url.tls, TlsMode::VerifyFull, "{query}");
        }
    }

    #[test]
    fn a_misspelt_protection_is_refused() {
        for query in ["sslmod=require", "sslmode=verify", "useSSL=true", "sslcert=a"] {
            assert!(format!("mysql://u@h/d?{query}").parse::<DatabaseUrl>().is_err(), "{query}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_password_is_never_shown(before in "[0-9/?#@:=&]{0,3}", after in "[/?#@:=&]{0,2}") {
            let text = format!("postgres://u:{before}hunter{after}@h/d");
            let shown = format!("{:?}", text.parse::<DatabaseUrl>());
            prop_assert!(!shown.contains("hunter"), "{text}: {shown}");
        }
    }
}
