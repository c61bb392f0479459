//! TLS to PostgreSQL, with as much checking as `sslmode` asks for.

use std::sync::Arc;

use rustls::pki_types::{CertificateDer, ServerName};
use sha2::{Digest, Sha256, Sha384, Sha512};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc5912;

use crate::config::values::{DatabaseUrl, TlsMode};
use crate::database::driver::{DatabaseError, Result};
use crate::origin::tls::{Checks, checking_config};

/// Also returns the certificate's digest for channel binding, if it has one.
pub async fn handshake(
    socket: TcpStream,
    url: &DatabaseUrl,
) -> Result<(TlsStream<TcpStream>, Option<Vec<u8>>)> {
    let refused = |cause: String| DatabaseError::of_tls(&cause, "`sslmode` and `sslrootcert`");
    let checks = match url.tls {
        TlsMode::VerifyFull => Checks::AuthorityAndName,
        // A public authority vouches for anyone, under some name.
        TlsMode::VerifyCa if url.ca.is_none() => Checks::AuthorityAndName,
        TlsMode::VerifyCa => Checks::Authority,
        TlsMode::Disable | TlsMode::Prefer | TlsMode::Require => Checks::None,
    };
    let builder = checking_config(checks, url.ca.as_ref()).map_err(refused)?;
    let config = match url.client_certificate.as_ref().zip(url.client_key.as_ref()) {
        Some((certificate, key)) => builder
            .with_client_auth_cert(certificate.parsed.clone(), key.parsed().map_err(refused)?)
            .map_err(|error| refused(error.to_string()))?,
        None => builder.with_no_client_auth(),
    };
    let name =
        ServerName::try_from(url.host.clone()).map_err(|error| refused(error.to_string()))?;
    let stream =
        TlsConnector::from(Arc::new(config)).connect(name, socket).await.map_err(|error| {
            let is_about_tls = error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>());
            if is_about_tls { refused(error.to_string()) } else { error.into() }
        })?;
    let end_point =
        stream.get_ref().1.peer_certificates().and_then(<[_]>::first).and_then(end_point);
    Ok((stream, end_point))
}

/// RFC 5929, section 4.1: the certificate's digest, by the hash of its own signature.
fn end_point(certificate: &CertificateDer) -> Option<Vec<u8>> {
    match Certificate::from_der(certificate).ok()?.signature_algorithm().oid {
        rfc5912::SHA_1_WITH_RSA_ENCRYPTION
        | rfc5912::SHA_256_WITH_RSA_ENCRYPTION
        | rfc5912::ECDSA_WITH_SHA_256 => Some(Sha256::digest(certificate).to_vec()),
        rfc5912::SHA_384_WITH_RSA_ENCRYPTION | rfc5912::ECDSA_WITH_SHA_384 => {
            Some(Sha384::digest(certificate).to_vec())
        }
        rfc5912::SHA_512_WITH_RSA_ENCRYPTION | rfc5912::ECDSA_WITH_SHA_512 => {
            Some(Sha512::digest(certificate).to_vec())
        }
        _ => None,
    }
}
