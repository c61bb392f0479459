//! A small document from a server that is not an upstream.

use std::error::Error;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use bytes::Bytes;
use http::header::{ACCEPT, USER_AGENT};
use http::uri::Scheme;
use http::{Request, Response, StatusCode, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::time::timeout;

use super::tls::Connector;
use super::{error, tls};
use crate::config::values::Certificates;

pub struct Download {
    url: Uri,
    client: Client<Connector, Body>,
}

impl Download {
    pub fn new(url: Uri, ca: Option<&Certificates>) -> Result<Self, String> {
        let uses_tls = url.scheme() == Some(&Scheme::HTTPS);
        let connector = tls::connector(HttpConnector::new(), uses_tls, ca)?;
        // Downloads are rare, so a kept connection would only go stale.
        let client =
            Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector);
        Ok(Self { url, client })
    }

    /// Follows no redirect. An error leaves out the URL, whose query may hold a secret.
    pub async fn get(
        &self,
        max_size: usize,
        time_limit: Duration,
    ) -> Result<Response<Bytes>, String> {
        let result = timeout(time_limit, self.send(max_size)).await.map_err(|_| "it timed out")?;
        result.map_err(|cause| error::cause(&*cause))
    }

    async fn send(&self, max_size: usize) -> Result<Response<Bytes>, Box<dyn Error + Send + Sync>> {
        let request = Request::get(&self.url)
            .header(ACCEPT, "application/json, */*")
            .header(USER_AGENT, concat!("herdgate/", env!("CARGO_PKG_VERSION")))
            .body(Body::empty())?;
        let (head, body) = self.client.request(request).await?.into_parts();
        if head.status != StatusCode::OK {
            return Err(format!("it answered {}", head.status).into());
        }
        let body = to_bytes(Body::new(body), max_size).await?;
        Ok(Response::from_parts(head, body))
    }
}
