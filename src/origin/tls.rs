//! Which certificates an HTTPS origin may present.

use hyper_rustls::{ConfigBuilderExt, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::{ClientConfig, RootCertStore};

use super::member::Connector;
use crate::config::values::Certificates;

/// For `http://` and, with `uses_tls`, for `https://`. `ca` takes the place of the system's roots.
pub fn connector(
    mut tcp: HttpConnector,
    uses_tls: bool,
    ca: Option<&Certificates>,
) -> Result<Connector, String> {
    tcp.enforce_http(false);
    let builder = HttpsConnectorBuilder::new().with_tls_config(client_config(uses_tls, ca)?);
    Ok(builder.https_or_http().enable_http1().wrap_connector(tcp))
}

fn client_config(uses_tls: bool, ca: Option<&Certificates>) -> Result<ClientConfig, String> {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let builder = ClientConfig::builder_with_provider(provider.into());
    let builder =
        builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
    // The system's roots cost memory, and a machine that needs none may have none.
    let builder = if uses_tls && ca.is_none() {
        builder.with_native_roots().map_err(|error| error.to_string())?
    } else {
        let mut roots = RootCertStore::empty();
        for certificate in ca.iter().flat_map(|ca| &ca.parsed) {
            roots.add(certificate.clone()).map_err(|error| format!("ca: {error}"))?;
        }
        builder.with_root_certificates(roots)
    };
    Ok(builder.with_no_client_auth())
}
