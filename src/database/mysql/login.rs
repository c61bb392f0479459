//! Opens a connection to MySQL or MariaDB.

use mysql_async::{ClientIdentity, Conn, DriverError, Error, IoError, OptsBuilder, SslOpts};

use super::MySqlConnection;
use crate::config::values::{DatabaseUrl, TlsMode};
use crate::database::driver::{DatabaseError, Result, connect_by};

/// The most that a server sends in one event.
const MAX_PACKET: usize = 1 << 30;

/// Too many connections, and a shutdown. Any other error at a login needs someone to mend it.
const PASSING_ERRORS: [u16; 2] = [1040, 1053];

pub(super) async fn connect(url: &DatabaseUrl) -> Result<MySqlConnection> {
    let options = OptsBuilder::default()
        .ip_or_hostname(&url.host)
        .tcp_port(url.port)
        .socket(url.is_socket().then_some(&url.host))
        .prefer_socket(false)
        .user(Some(&url.user))
        .pass(url.password.as_ref().map(|password| &password.0))
        .db_name(Some(&url.database))
        .max_allowed_packet(Some(MAX_PACKET))
        // An open transaction would pin MariaDB's snapshot position.
        .init(vec!["SET autocommit = 1"]);
    let connected = connect_by(url.tls, |with_tls| {
        let options = options.clone().ssl_opts(with_tls.then(|| tls_options(url)));
        async move {
            match Conn::new(options).await {
                Err(Error::Driver(DriverError::NoClientSslFlagFromServer))
                    if url.tls != TlsMode::Prefer =>
                {
                    let mend = "the server has no TLS; set ssl_cert and ssl_key in my.cnf, or change `ssl-mode`";
                    Err(DatabaseError::Refused(vec![mend.into()]))
                }
                Err(Error::Server(error)) if !PASSING_ERRORS.contains(&error.code) => {
                    Err(match Error::Server(error).into() {
                        DatabaseError::Unavailable(problem) => {
                            DatabaseError::Refused(vec![problem])
                        }
                        refused => refused,
                    })
                }
                connected => Ok(MySqlConnection(connected?)),
            }
        }
    });
    connected.await.map_err(|error| match error {
        DatabaseError::Refused(problems) => DatabaseError::Handshake(problems.join(". ")),
        other => other,
    })
}

fn tls_options(url: &DatabaseUrl) -> SslOpts {
    let identity = url.client_certificate.as_ref().zip(url.client_key.as_ref());
    let identity = identity.map(|(certificate, key)| {
        ClientIdentity::new(certificate.pem.clone().into(), key.pem.clone().into())
    });
    SslOpts::default()
        .with_client_identity(identity)
        .with_root_certs(url.ca.iter().map(|ca| ca.pem.clone().into()).collect())
        .with_disable_built_in_roots(url.ca.is_some())
        .with_danger_accept_invalid_certs(url.tls < TlsMode::VerifyCa)
        .with_danger_skip_domain_validation(url.tls == TlsMode::VerifyCa && url.ca.is_some())
}

impl From<Error> for DatabaseError {
    fn from(error: Error) -> Self {
        let refused = |problem| Self::Refused(vec![problem]);
        match error {
            Error::Server(error) => match error.code {
                1045 | 1130 | 1698 | 3159 => refused(format!(
                    "{}; mend the user, the password or `ssl-mode` in `url`",
                    error.message
                )),
                1044 | 1049 => refused(format!(
                    "{}; mend the database's name in `url`, or GRANT REFERENCES on it",
                    error.message
                )),
                1227 => refused(error.message),
                _ => Self::Unavailable(error.message),
            },
            Error::Io(IoError::Io(error))
                if error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()) =>
            {
                Self::of_tls(&error.to_string(), "`ssl-mode` and `ssl-ca`")
            }
            Error::Io(IoError::Io(error)) => error.into(),
            // Its message has the packet's bytes, which may be a row's.
            Error::Driver(DriverError::UnexpectedPacket { .. }) => Self::unexpected("packet"),
            other => Self::unavailable(other),
        }
    }
}
