//! What differs in a configuration for `CacheLayer`.

use super::file::{Admin, Server, Upstream};
use super::values::AccessLog;
use super::{ConfigError, File};

/// Part of every cache key. The parentheses avoid a clash with a proxy's upstream names.
const UPSTREAM_NAME: &str = "(application)";

const SERVED_BY_APPLICATION: &str = "the application does its own serving; remove this key";
const NO_UPSTREAM: &str = "the application is the origin; remove this";
const NEEDS_OWN_REQUESTS: &str =
    "a layer can only call the handler of a client's request; remove this key, or use the proxy";

/// Refuses the keys that cannot work in a layer, and adds a stand-in for the upstream.
pub(super) fn adapt(mut file: File) -> Result<File, ConfigError> {
    let server = &file.server;
    let usual = Server::default();
    refuse_any("", NO_UPSTREAM, &[("upstreams", !file.upstreams.is_empty())])?;
    refuse_any("server.", NO_UPSTREAM, &[("default_upstream", server.default_upstream.is_some())])?;
    let serving = [
        ("server.listen", server.listen != usual.listen),
        ("server.threads", server.threads.is_some()),
        ("server.access_log", server.access_log != AccessLog::Off),
        ("server.log_format", server.log_format != usual.log_format),
        ("server.purge_from", !server.purge_from.is_empty()),
        ("telemetry.otlp_endpoint", file.telemetry.otlp_endpoint.is_some()),
        ("server.tls", server.tls.is_some()),
        ("server.max_request_body", server.max_request_body != usual.max_request_body),
        ("server.client_timeout", server.client_timeout != usual.client_timeout),
        ("server.shutdown_delay", server.shutdown_delay != usual.shutdown_delay),
        ("server.shutdown_grace", server.shutdown_grace != usual.shutdown_grace),
        ("admin.listen", file.admin.listen != Admin::default().listen),
    ];
    refuse_any("", SERVED_BY_APPLICATION, &serving)?;
    let only_in_proxy = "only the proxy records traffic; remove this";
    refuse_any("", only_in_proxy, &[("journal", file.journal.is_some())])?;
    for (index, route) in file.routes.iter().enumerate() {
        let table = format!("routes[{index}].");
        let forwarding = [
            ("upstream", route.upstream.is_some()),
            ("strip_prefix", route.strip_prefix.is_some()),
        ];
        refuse_any(&table, NO_UPSTREAM, &forwarding)?;
        let fetching = [
            ("compose", route.compose.is_some()),
            ("keep_warm", !route.keep_warm.is_empty()),
            ("write_through", route.write_through),
        ];
        refuse_any(&table, NEEDS_OWN_REQUESTS, &fetching)?;
    }
    for (name, filter) in &file.filters {
        let table = format!("filters.{name}.");
        refuse_any(&table, NEEDS_OWN_REQUESTS, &[("source", filter.source.is_some())])?;
    }
    for (name, auth) in &file.auth {
        let names_upstream = auth.check.as_ref().is_some_and(|check| check.upstream.is_some());
        refuse_any(&format!("auth.{name}.check."), NO_UPSTREAM, &[("upstream", names_upstream)])?;
    }
    file.upstreams.insert(UPSTREAM_NAME.into(), Upstream::default());
    Ok(file)
}

fn refuse_any(table: &str, message: &str, keys: &[(&str, bool)]) -> Result<(), ConfigError> {
    match keys.iter().find(|(_, is_set)| *is_set) {
        Some((key, _)) => Err(ConfigError::new(format!("{table}{key}"), message)),
        None => Ok(()),
    }
}
