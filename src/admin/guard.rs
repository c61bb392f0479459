//! Who may call the admin API. A web page that the operator happens to visit may not.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::header::{AUTHORIZATION, HOST, HeaderMap, HeaderValue, WWW_AUTHENTICATE};
use http::uri::Authority;
use http::{Method, StatusCode};

use crate::config::values::Token;
use crate::policy::ProblemCode;
use crate::policy::fields;
use crate::service::{Pipeline, Problem};

pub async fn guard(
    State(pipeline): State<Arc<Pipeline>>,
    request: Request,
    next: Next,
) -> Response {
    let headers = request.headers();
    match &pipeline.settings.admin.token {
        Some(token) if !presents(headers, token) => {
            let detail = "Send the admin token as `Authorization: Bearer TOKEN`.";
            let mut response =
                Problem::new(StatusCode::UNAUTHORIZED, ProblemCode::Token, detail).response();
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            return response;
        }
        // A page whose name has been pointed at 127.0.0.1 still sends that name.
        None if !names_loopback(headers) || comes_from_elsewhere(&request) => {
            let detail = "Without an admin token, Host must be localhost or a loopback address.";
            return Problem::new(StatusCode::FORBIDDEN, ProblemCode::Host, detail).response();
        }
        _ => {}
    }
    // A browser sends this type to another site only if that site agrees, and we never do.
    if request.method() == Method::POST
        && !fields::media_type(headers).eq_ignore_ascii_case(b"application/json")
    {
        let detail = "Send `Content-Type: application/json`.";
        return Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, ProblemCode::ContentType, detail)
            .response();
    }
    next.run(request).await
}

fn presents(headers: &HeaderMap, token: &Token) -> bool {
    let credentials =
        headers.get(AUTHORIZATION).map(|value| fields::split_once(value.as_bytes(), b' '));
    matches!(credentials, Some((scheme, Some(given))) if scheme.eq_ignore_ascii_case(b"bearer") && token.is(given))
}

/// The proxy refuses to listen there without a token, but an application may mount us anywhere.
fn comes_from_elsewhere(request: &Request) -> bool {
    let peer = request.extensions().get::<ConnectInfo<SocketAddr>>();
    peer.is_some_and(|ConnectInfo(peer)| !peer.ip().to_canonical().is_loopback())
}

fn names_loopback(headers: &HeaderMap) -> bool {
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.is_some_and(|host| {
        let name = host.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}
