//! Which certificates an HTTPS origin may present.

use std::sync::Arc;

use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use crate::config::values::Certificates;

/// For HTTP clients other than an upstream's.
pub type Connector = HttpsConnector<HttpConnector>;

/// Connects to `http://` URLs and, with `uses_tls`, to `https://` ones.
pub fn connector(
    mut tcp: HttpConnector,
    uses_tls: bool,
    ca: Option<&Certificates>,
) -> Result<Connector, String> {
    tcp.enforce_http(false);
    let builder = HttpsConnectorBuilder::new().with_tls_config(client_config(uses_tls, ca)?);
    Ok(builder.https_or_http().enable_http1().wrap_connector(tcp))
}

/// `ca` takes the place of the system's roots.
pub fn client_config(uses_tls: bool, ca: Option<&Certificates>) -> Result<ClientConfig, String> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone());
    let builder =
        builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
    let builder = match ca {
        Some(ca) => {
            let verifier = OwnRoots::new(ca, provider).map_err(|error| format!("ca: {error}"))?;
            builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
        }
        None if uses_tls => builder.with_native_roots().map_err(|error| error.to_string())?,
        // The system's roots cost memory, and a machine that needs none may have none.
        None => builder.with_root_certificates(RootCertStore::empty()),
    };
    Ok(builder.with_no_client_auth())
}

/// The usual checks, but a server may also present one of the roots itself. `openssl req -x509` marks
/// a self-signed certificate as an authority, and webpki refuses that for a server.
#[derive(Debug)]
struct OwnRoots {
    roots: Vec<CertificateDer<'static>>,
    usual: Arc<WebPkiServerVerifier>,
}

impl OwnRoots {
    fn new(
        ca: &Certificates,
        provider: Arc<CryptoProvider>,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        let mut store = RootCertStore::empty();
        for certificate in &ca.parsed {
            store.add(certificate.clone())?;
        }
        let usual = WebPkiServerVerifier::builder_with_provider(store.into(), provider).build()?;
        Ok(Self { roots: ca.parsed.clone(), usual })
    }
}

fn verify_name_of_root(root: &CertificateDer, name: &ServerName) -> Result<(), Error> {
    match verify_server_name(&root.try_into()?, name) {
        // It has only a common name. Being listed in `ca` is enough to identify it.
        Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext {
            presented,
            ..
        })) if presented.is_empty() => Ok(()),
        checked => checked,
    }
}

impl ServerCertVerifier for OwnRoots {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(certificate, chain, name, ocsp, now) {
            // webpki reports these errors only after it has checked the dates.
            Err(Error::InvalidCertificate(
                CertificateError::Other(_) | CertificateError::NotValidForNameContext { .. },
            )) if self.roots.contains(certificate) => {
                verify_name_of_root(certificate, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verified => verified,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
