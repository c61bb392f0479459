//! Opens a connection to PostgreSQL: the socket, TLS and the password.

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{
    ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};

use super::connection::{Incoming, PostgresConnection};
use super::tls;
use crate::config::values::{DatabaseUrl, TlsMode};
use crate::database::driver::{DatabaseError, Result, connect_by};

pub const APPLICATION_NAME: &str = "herdgate";

#[derive(Clone, Copy)]
pub enum Purpose {
    Queries,
    Log,
}

impl Purpose {
    /// These outrank what the role or the database sets.
    fn settings(self) -> &'static [(&'static str, &'static str)] {
        match self {
            // A barrier's commit is flushed at once, and waits for no standby.
            Self::Queries => &[
                ("synchronous_commit", "local"),
                ("statement_timeout", "15s"),
                ("search_path", "pg_catalog"),
                ("jit", "off"),
            ],
            // If this process hangs, the server drops the slot and frees its part of the log.
            Self::Log => &[
                ("replication", "database"),
                ("wal_sender_timeout", "30s"),
                ("statement_timeout", "0"),
                ("DateStyle", "ISO"),
                ("extra_float_digits", "3"),
                ("quote_all_identifiers", "off"),
            ],
        }
    }
}

pub async fn connect(url: &DatabaseUrl, purpose: Purpose) -> Result<PostgresConnection> {
    connect_by(url.tls, |with_tls| async move {
        let (mut connection, end_point) = open(url, with_tls).await?;
        let identity = [
            ("user", url.user.as_str()),
            ("database", &url.database),
            ("application_name", APPLICATION_NAME),
        ];
        let parameters = identity.into_iter().chain(purpose.settings().iter().copied());
        connection.send(|out| frontend::startup_message(parameters, out)).await?;
        log_in(&mut connection, url, end_point).await?;
        Ok(connection)
    })
    .await
}

/// With TLS, it also returns the digest of the server's certificate, for channel binding.
async fn open(url: &DatabaseUrl, with_tls: bool) -> Result<(PostgresConnection, Option<Vec<u8>>)> {
    if url.is_socket() {
        let socket = UnixStream::connect(format!("{}/.s.PGSQL.{}", url.host, url.port)).await?;
        return Ok((PostgresConnection::new(Box::new(socket)), None));
    }
    let mut socket = TcpStream::connect((url.host.as_str(), url.port)).await?;
    socket.set_nodelay(true)?;
    if with_tls {
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        socket.write_all(&request).await?;
        if socket.read_u8().await? == b'S' {
            let (stream, end_point) = tls::handshake(socket, url).await?;
            return Ok((PostgresConnection::new(Box::new(stream)), end_point));
        }
        if url.tls != TlsMode::Prefer {
            return Err(refused(
                "the server has no TLS; run: ALTER SYSTEM SET ssl = on; or change `sslmode`",
            ));
        }
    }
    Ok((PostgresConnection::new(Box::new(socket)), None))
}

async fn log_in(
    connection: &mut PostgresConnection,
    url: &DatabaseUrl,
    end_point: Option<Vec<u8>>,
) -> Result<()> {
    let password = || match &url.password {
        Some(password) => Ok(password.0.as_bytes()),
        None => Err(refused("the server wants a password; add it to `url`")),
    };
    let request = next(connection).await?;
    let mut mechanisms = Vec::new();
    if let Message::AuthenticationSasl(offer) = &request {
        mechanisms = offer.mechanisms().collect()?;
    }
    let end_point = end_point.filter(|_| url.channel_binding != Some(false));
    let binds = end_point.is_some() && mechanisms.contains(&SCRAM_SHA_256_PLUS);
    if url.channel_binding == Some(true) && !binds {
        return Err(refused(
            "`channel_binding` needs TLS and a SCRAM password, and the server offers no such login",
        ));
    }

    match &request {
        Message::AuthenticationOk => {}
        Message::AuthenticationCleartextPassword => {
            let password = password()?;
            connection.send(|out| frontend::password_message(password, out)).await?;
        }
        Message::AuthenticationMd5Password(body) => {
            let hash = md5_hash(url.user.as_bytes(), password()?, body.salt());
            connection.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
        }
        Message::AuthenticationSasl(_) if mechanisms.contains(&SCRAM_SHA_256) => {
            let (mechanism, binding) = match end_point {
                Some(digest) if binds => {
                    (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(digest))
                }
                Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
                None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
            };
            scram(connection, mechanism, ScramSha256::new(password()?, binding)).await?;
        }
        _ => {
            return Err(refused(
                "the server wants a kind of login that herdgate lacks; use scram-sha-256 in pg_hba.conf",
            ));
        }
    }
    while !matches!(next(connection).await?, Message::ReadyForQuery(_)) {}
    Ok(())
}

async fn scram(
    connection: &mut PostgresConnection,
    mechanism: &str,
    mut exchange: ScramSha256,
) -> Result<()> {
    connection
        .send(|out| frontend::sasl_initial_response(mechanism, exchange.message(), out))
        .await?;
    let Message::AuthenticationSaslContinue(challenge) = next(connection).await? else {
        return Err(DatabaseError::unexpected("step in the login"));
    };
    exchange.update(challenge.data())?;
    connection.send(|out| frontend::sasl_response(exchange.message(), out)).await?;
    let Message::AuthenticationSaslFinal(proof) = next(connection).await? else {
        return Err(DatabaseError::unexpected("step in the login"));
    };
    Ok(exchange.finish(proof.data())?)
}

async fn next(connection: &mut PostgresConnection) -> Result<Message> {
    match connection.receive().await? {
        Incoming::Message(message) => Ok(message),
        _ => Err(DatabaseError::unexpected("step in the login")),
    }
}

fn refused(problem: &str) -> DatabaseError {
    DatabaseError::Refused(vec![problem.into()])
}
