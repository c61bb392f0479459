//! PEM files. They are read with the configuration, so `check` finds their faults too.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

#[derive(Clone, Debug, PartialEq)]
pub struct Certificates {
    path: PathBuf,
    /// Both are empty until `load`.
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

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let pem = std::fs::read(path)
        .map_err(|error| format!("{} cannot be read: {error}", path.display()))?;
    Ok(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem).into())
}
