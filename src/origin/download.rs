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

    /// Also returns the URL that has answered. It goes from `https` only to `https`.
    #[cfg(feature = "cli")]
    pub async fn following_redirects(
        mut url: url::Url,
        max_size: usize,
        time_limit: Duration,
    ) -> Result<(url::Url, Bytes), String> {
        const MAX_REDIRECTS: usize = 10;
        for _ in 0..=MAX_REDIRECTS {
            let download = Self::new(url.as_str().parse().map_err(|_| "not a URL")?, None)?;
            let response = download.fetch(max_size, time_limit).await?;
            let location = response
                .headers()
                .get(http::header::LOCATION)
                .filter(|_| response.status().is_redirection());
            let Some(location) = location else { return Ok((url, only_ok(response)?.into_body())) };
            let next = url
                .join(location.to_str().unwrap_or_default())
                .map_err(|_| "it redirects to no URL")?;
            if next.scheme() != "https" && next.scheme() != url.scheme() {
                return Err(format!("it redirects to {}://", next.scheme()));
            }
            url = next;
        }
        Err(format!("it redirects more than {MAX_REDIRECTS} times"))
    }

    /// Follows no redirect. An error leaves out the URL, whose query may hold a secret.
    pub async fn get(
        &self,
        max_size: usize,
        time_limit: Duration,
    ) -> Result<Response<Bytes>, String> {
        only_ok(self.fetch(max_size, time_limit).await?)
    }

    async fn fetch(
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
            return Ok(Response::from_parts(head, Bytes::new()));
        }
        let body = to_bytes(Body::new(body), max_size).await?;
        Ok(Response::from_parts(head, body))
    }
}

fn only_ok(response: Response<Bytes>) -> Result<Response<Bytes>, String> {
    if response.status() == StatusCode::OK {
        Ok(response)
    } else {
        Err(format!("it answered {}", response.status()))
    }
}
