//! Sends spans to a receiver of OTLP over HTTP. The SDK reads most `OTEL_*` variables itself.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use opentelemetry::KeyValue;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tokio::runtime::{Builder, Runtime};

use super::CliError;
use crate::config::file::Telemetry;

const TIME_LIMIT: Duration = Duration::from_secs(10);
const MAX_REPLY: usize = 1 << 20;

/// `None` if no receiver is named, or the variables turn traces off.
pub fn provider(telemetry: &Telemetry) -> Result<Option<SdkTracerProvider>, CliError> {
    let configured = telemetry
        .otlp_endpoint
        .as_ref()
        .map(|url| format!("{}/v1/traces", url.to_string().trim_end_matches("/v1/traces")));
    let Some(endpoint) = configured.clone().or_else(|| for_traces("ENDPOINT")) else {
        return Ok(None);
    };
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value == "true")
        || variable("OTEL_TRACES_EXPORTER").is_some_and(|names| !names.contains("otlp"))
    {
        return Ok(None);
    }
    if for_traces("PROTOCOL").is_some_and(|protocol| protocol != "http/protobuf") {
        return Err("OTEL_EXPORTER_OTLP_PROTOCOL: herdgate sends only http/protobuf".into());
    }
    let mut exporter =
        SpanExporter::builder().with_http().with_http_client(Sender::new(&endpoint)?);
    if let Some(configured) = configured {
        exporter = exporter.with_endpoint(configured);
    }
    let exporter = exporter.build()?;
    let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
    let mut resource = Resource::builder().with_attribute(version);
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|list| list.contains("service.name="));
    if !is_named {
        resource = resource.with_service_name("herdgate");
    }
    let provider = SdkTracerProvider::builder().with_resource(resource.build());
    Ok(Some(provider.with_batch_exporter(exporter).build()))
}

fn for_traces(setting: &str) -> Option<String> {
    let own = variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{setting}"));
    own.or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{setting}")))
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?.trim().to_lowercase();
    if value.is_empty() { None } else { Some(value) }
}

/// The SDK exports from a thread of its own, outside tokio, so this brings its own runtime.
#[derive(Debug)]
struct Sender {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    runtime: Runtime,
}

impl Sender {
    fn new(endpoint: &str) -> Result<Self, CliError> {
        let uses_tls = endpoint.starts_with("https");
        let connector = crate::origin::tls::connector(HttpConnector::new(), uses_tls, None)?;
        // No idle connections: between two exports, nothing runs that could notice a closed one.
        let client =
            Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector);
        Ok(Self { client, runtime: Builder::new_current_thread().enable_all().build()? })
    }
}

#[async_trait::async_trait]
impl HttpClient for Sender {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let exchange = async {
            let (head, body) = self.client.request(request.map(Full::new)).await?.into_parts();
            let body = Limited::new(body, MAX_REPLY).collect().await?.to_bytes();
            Ok(Response::from_parts(head, body))
        };
        self.runtime.block_on(async { tokio::time::timeout(TIME_LIMIT, exchange).await })?
    }
}
