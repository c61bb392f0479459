//! A certificate authority of the test's own, and HTTPS in front of the scripted origin.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::{Origin, ports};

/// It has signed one certificate, for `localhost` and 127.0.0.1.
pub struct Authority(TempDir);

impl Authority {
    pub fn generate() -> Self {
        let mut own = CertificateParams::default();
        own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        own.distinguished_name.push(DnType::CommonName, "herdgate lab");
        let issuer = CertifiedIssuer::self_signed(own, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let names = CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).unwrap();
        let certificate = names.signed_by(&key, &issuer).unwrap();

        Self::of([issuer.pem(), certificate.pem(), key.serialize_pem()])
    }

    /// One certificate that is also the authority, as `openssl req -x509` makes it.
    pub fn self_signed(names: &[&str], last_year: i32, is_ca: bool) -> Self {
        let mut own =
            CertificateParams::new(Vec::from_iter(names.iter().map(|&it| it.into()))).unwrap();
        own.is_ca =
            if is_ca { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::ExplicitNoCa };
        own.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let key = KeyPair::generate().unwrap();
        let certificate = own.self_signed(&key).unwrap().pem();
        Self::of([certificate.clone(), certificate, key.serialize_pem()])
    }

    fn of(files: [String; 3]) -> Self {
        let authority = Self(TempDir::new().unwrap());
        for (name, pem) in ["ca", "cert", "key"].into_iter().zip(files) {
            std::fs::write(authority.file(name), pem).unwrap();
        }
        authority
    }

    /// The `ca` setting: relative to a node's file, which lies in the same temporary folder.
    pub fn setting(&self) -> String {
        format!("ca = '{}'", Path::new(self.0.path().file_name().unwrap()).join("ca.pem").display())
    }

    /// Returns the port at which `origin` now answers HTTPS.
    pub fn front(&self, origin: &Origin) -> u16 {
        let chain = vec![CertificateDer::from_pem_file(self.file("cert")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(self.file("key")).unwrap();
        let provider = rustls::crypto::aws_lc_rs::default_provider().into();
        let builder =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = builder.unwrap().with_no_client_auth().with_single_cert(chain, key);
        let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
        let (listener, origin) = (ports::listen(), origin.address());
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            loop {
                let handshake = acceptor.accept(listener.accept().await.unwrap().0);
                tokio::spawn(async move {
                    let mut plain = TcpStream::connect(origin).await?;
                    tokio::io::copy_bidirectional(&mut handshake.await?, &mut plain).await
                });
            }
        });
        port
    }

    /// `name` is `ca`, `cert` or `key`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name).with_extension("pem")
    }
}
