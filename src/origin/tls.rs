//! Which certificates an HTTPS origin or a database may present.

use std::sync::Arc;

use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{
    WantsClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name,
};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme, WantsVerifier,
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

/// What is checked of a server's certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Checks {
    #[cfg(feature = "database")]
    None,
    #[cfg(feature = "database")]
    Authority,
    AuthorityAndName,
}

/// `ca` takes the place of the system's roots.
pub fn client_config(uses_tls: bool, ca: Option<&Certificates>) -> Result<ClientConfig, String> {
    let builder = if uses_tls || ca.is_some() {
        checking_config(Checks::AuthorityAndName, ca)?
    } else {
        // The system's roots cost memory, and a machine that needs none may have none.
        new_config()?.with_root_certificates(RootCertStore::empty())
    };
    Ok(builder.with_no_client_auth())
}

pub fn checking_config(
    checks: Checks,
    ca: Option<&Certificates>,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, String> {
    let builder = new_config()?;
    if ca.is_none() && checks == Checks::AuthorityAndName {
        return builder.with_native_roots().map_err(|error| error.to_string());
    }
    let roots = ca.map(|ca| ca.parsed.clone()).unwrap_or_default();
    let verifier = OwnRoots::new(roots, checks, builder.crypto_provider());
    let verifier = verifier.map_err(|error| format!("ca: {error}"))?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)))
}

fn new_config() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, String> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider);
    builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())
}

/// The usual checks, but a server may also present one of the roots itself. `openssl req -x509` marks
/// a self-signed certificate as an authority, and webpki refuses that for a server.
#[derive(Debug)]
struct OwnRoots {
    roots: Vec<CertificateDer<'static>>,
    store: RootCertStore,
    checks: Checks,
    algorithms: WebPkiSupportedAlgorithms,
}

impl OwnRoots {
    fn new(
        roots: Vec<CertificateDer<'static>>,
        checks: Checks,
        provider: &CryptoProvider,
    ) -> Result<Self, Error> {
        let mut store = RootCertStore::empty();
        for certificate in &roots {
            store.add(certificate.clone())?;
        }
        Ok(Self { roots, store, checks, algorithms: provider.signature_verification_algorithms })
    }

    fn verify_authority(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), Error> {
        let parsed = certificate.try_into()?;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.store,
            chain,
            now,
            self.algorithms.all,
        ) {
            // webpki reports this error only after it has checked the dates.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if self.roots.contains(certificate) =>
            {
                Ok(())
            }
            verified => verified,
        }
    }

    fn verify_name(&self, certificate: &CertificateDer, name: &ServerName) -> Result<(), Error> {
        match verify_server_name(&certificate.try_into()?, name) {
            // It has only a common name. Being listed in `ca` is enough to identify it.
            Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext {
                presented,
                ..
            })) if presented.is_empty() && self.roots.contains(certificate) => Ok(()),
            checked => checked,
        }
    }
}

impl ServerCertVerifier for OwnRoots {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.checks {
            #[cfg(feature = "database")]
            Checks::None => {}
            #[cfg(feature = "database")]
            Checks::Authority => self.verify_authority(certificate, chain, now)?,
            Checks::AuthorityAndName => {
                self.verify_authority(certificate, chain, now)?;
                self.verify_name(certificate, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
