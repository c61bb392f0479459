//! Which certificates an HTTPS origin may present.

use hyper_rustls::ConfigBuilderExt;
use rustls::{ClientConfig, RootCertStore};

use crate::config::values::OriginUrl;

pub fn client_config(url: &OriginUrl) -> Result<ClientConfig, String> {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let builder = ClientConfig::builder_with_provider(provider.into());
    let builder =
        builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
    // The system's roots cost memory, and a machine that needs none may have none.
    let builder = if url.scheme == http::uri::Scheme::HTTPS {
        builder.with_native_roots().map_err(|error| error.to_string())?
    } else {
        builder.with_root_certificates(RootCertStore::empty())
    };
    Ok(builder.with_no_client_auth())
}
