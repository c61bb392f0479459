//! PEM files. They are read with the configuration, so `check` finds their faults too.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use jsonwebtoken::DecodingKey;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

#[derive(Clone, Debug, PartialEq)]
pub struct Certificates {
    path: PathBuf,
    /// `pem` and `parsed` are empty until `load` is called.
    pub pem: Vec<u8>,
    pub parsed: Vec<CertificateDer<'static>>,
}

impl FromStr for Certificates {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self { path: text.into(), pem: Vec::new(), parsed: Vec::new() })
    }
}

impl Certificates {
    pub fn load(&mut self, folder: &Path) -> Result<(), String> {
        self.pem = read(&folder.join(&self.path))?;
        self.parsed =
            CertificateDer::pem_slice_iter(&self.pem).collect::<Result<_, _>>().unwrap_or_default();
        if self.parsed.is_empty() {
            let path = self.path.display();
            return Err(format!(
                "{path} holds no readable certificate; it should have a -----BEGIN CERTIFICATE----- line"
            ));
        }
        Ok(())
    }
}

#[derive(Clone, PartialEq)]
pub struct PrivateKey {
    path: PathBuf,
    /// Empty until `load` is called.
    pub pem: Vec<u8>,
}

impl FromStr for PrivateKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self { path: text.into(), pem: Vec::new() })
    }
}

impl std::fmt::Debug for PrivateKey {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.fmt(out)
    }
}

impl PrivateKey {
    pub fn load(&mut self, folder: &Path) -> Result<(), String> {
        self.pem = read(&folder.join(&self.path))?;
        self.parsed().map(drop)
    }

    pub fn parsed(&self) -> Result<PrivateKeyDer<'static>, String> {
        PrivateKeyDer::from_pem_slice(&self.pem).map_err(|_| {
            let path = self.path.display();
            format!("{path} holds no private key that is in PEM and not encrypted")
        })
    }
}

/// A file's name, or PEM text. The latter may be a private key by mistake, so it is never shown.
#[derive(Clone, PartialEq)]
pub struct PublicKey(String);

impl FromStr for PublicKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(text.into()))
    }
}

impl std::fmt::Debug for PublicKey {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("(key)")
    }
}

impl PublicKey {
    pub fn load(&self, folder: &Path) -> Result<DecodingKey, String> {
        let pem = if self.0.contains("-----BEGIN") {
            self.0.clone().into_bytes()
        } else {
            read(&folder.join(&self.0))?
        };
        if memchr::memmem::find(&pem, b"PRIVATE KEY-----").is_some() {
            return Err("this is a private key; give the public one".into());
        }
        let kinds = [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
        kinds.into_iter().find_map(|parse| parse(&pem).ok()).ok_or_else(|| {
            "holds no RSA, EC or Ed25519 key; it should have a -----BEGIN PUBLIC KEY----- line"
                .into()
        })
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let pem = std::fs::read(path)
        .map_err(|error| format!("{} cannot be read: {error}", path.display()))?;
    Ok(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem).into())
}

/// A certificate chain and its key, as `server.tls` names them.
#[derive(Clone, Debug, serde::Deserialize, schemars::JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "a table, like { cert = \"cert.pem\", key = \"key.pem\" }"
)]
pub struct Tls {
    /// The certificate, followed by its chain.
    cert: Certificates,
    /// Its private key, not encrypted.
    key: PrivateKey,
}

impl Tls {
    /// An error is the key to change, and the message.
    pub fn load(&mut self, folder: &Path) -> Result<ServerConfig, (&'static str, String)> {
        self.cert.load(folder).map_err(|message| ("cert", message))?;
        let key = self.key.load(folder).and_then(|()| self.key.parsed());
        let key = key.map_err(|message| ("key", message))?;
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let builder = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions();
        let config = builder.and_then(|builder| {
            builder.with_no_client_auth().with_single_cert(self.cert.parsed.clone(), key)
        });
        let mut config = config
            .map_err(|error| ("key", format!("cannot be used with this certificate: {error}")))?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        Ok(config)
    }
}
