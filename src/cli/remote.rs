//! Calls the admin API of a running proxy.

use std::sync::OnceLock;
use std::time::Duration;

use axum::body::Body;
use clap::Args;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request, StatusCode};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;

use super::CliError;
use crate::config::file::Admin;
use crate::config::values::OriginUrl;

const USUAL_ADDRESS: &str = "http://127.0.0.1:9090";
const TIME_LIMIT: Duration = Duration::from_secs(300);
const MAX_REPLY: usize = 16 << 20;

#[derive(Args)]
#[command(after_help = "If the admin API has a token, put it in HERDGATE_ADMIN_TOKEN.")]
pub struct Remote {
    /// The admin API [default: http://127.0.0.1:9090]
    #[arg(long, value_name = "URL", env = "HERDGATE_ADMIN")]
    admin: Option<OriginUrl>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[arg(skip = std::env::var("HERDGATE_ADMIN_TOKEN").ok())]
    token: Option<String>,
    #[arg(skip)]
    client: OnceLock<Client<HttpsConnector<HttpConnector>, Body>>,
}

/// The admin API gave no answer of its own, as while its instance restarts.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(String);

impl Remote {
    /// Takes the token from a configuration, and the address too unless the user gave one.
    pub fn aim_at(&mut self, admin: &Admin) -> Result<(), CliError> {
        self.admin.get_or_insert(format!("http://{}", admin.listen.reachable()).parse()?);
        self.token = admin.token.as_ref().map(|token| token.reveal().into());
        Ok(())
    }

    pub async fn post(
        &self,
        path: &str,
        body: &impl serde::Serialize,
    ) -> Result<(StatusCode, Value), CliError> {
        self.call(Method::POST, path, serde_json::to_vec(body)?).await
    }

    pub async fn get(&self, path: &str) -> Result<Value, CliError> {
        let (_, reply) = self.call(Method::GET, path, Vec::new()).await?;
        Ok(reply)
    }

    fn client(&self) -> Result<&Client<HttpsConnector<HttpConnector>, Body>, CliError> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let uses_tls =
            self.admin.as_ref().is_some_and(|url| url.scheme == http::uri::Scheme::HTTPS);
        let connector = crate::origin::tls::connector(HttpConnector::new(), uses_tls, None)?;
        Ok(self.client.get_or_init(|| Client::builder(TokioExecutor::new()).build(connector)))
    }

    /// A refusal is an error that carries the proxy's own words.
    async fn call(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<(StatusCode, Value), CliError> {
        let url = self.admin.as_ref().map_or(USUAL_ADDRESS.into(), OriginUrl::to_string);
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{url}{path}"))
            .header(CONTENT_TYPE, "application/json");
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {}", token.trim()));
        }
        let client = self.client()?;
        let request = request.body(Body::from(body))?;
        let exchange = async {
            let Ok(response) = client.request(request).await else {
                return Err(Unavailable(format!(
                    "cannot reach the admin API at {url}; is herdgate running? --admin names another address"
                )));
            };
            let (head, body) = response.into_parts();
            let body = axum::body::to_bytes(Body::new(body), MAX_REPLY).await;
            let body = body.map_err(|error| Unavailable(error.to_string()))?;
            Ok((head.status, body))
        };
        let (status, body) = tokio::time::timeout(TIME_LIMIT, exchange)
            .await
            .map_err(|_| Unavailable(format!("{url} did not answer")))??;
        if status.is_server_error() {
            return Err(Unavailable(format!("{url} answered {status}")).into());
        }
        let reply: Value = serde_json::from_slice(&body)
            .map_err(|_| format!("{url} answered {status}, and not as the admin API does"))?;
        if status.is_success() {
            Ok((status, reply))
        } else if status == StatusCode::UNAUTHORIZED {
            Err("the admin token is missing or wrong; set HERDGATE_ADMIN_TOKEN".into())
        } else {
            Err(format!("{status}: {}", reply["detail"].as_str().unwrap_or_default()).into())
        }
    }
}

pub fn block_on<T>(future: impl Future<Output = Result<T, CliError>>) -> Result<T, CliError> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(future)
}
