//! TLS and HTTP/2.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::lab::{Authority, Call, Lab, ok, until};

fn serving(certificate: &Authority, key: &Authority) -> String {
    format!("server.tls = {{ cert = {:?}, key = {:?} }}", certificate.file("cert"), key.file("key"))
}

async fn connect(
    lab: &Lab,
    authority: &Authority,
    protocol: &str,
) -> std::io::Result<TlsStream<TcpStream>> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(authority.file("ca")).unwrap()).unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let builder =
        rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let mut config = builder.unwrap().with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![protocol.into()];
    let stream = TcpStream::connect(lab.first().proxy_address()).await?;
    TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), stream).await
}

async fn speak_http2(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> SendRequest<Full<Bytes>> {
    let (sender, connection) =
        http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    sender
}

async fn exchange(
    mut sender: SendRequest<Full<Bytes>>,
    request: http::request::Builder,
    body: &'static str,
) -> (String, Bytes) {
    let (head, body) =
        sender.send_request(request.body(body.into()).unwrap()).await.unwrap().into_parts();
    (
        head.headers["cache-status"].to_str().unwrap().into(),
        body.collect().await.unwrap().to_bytes(),
    )
}

#[tokio::test]
async fn both_versions_share_entries_over_tls_and_a_reload_brings_a_new_certificate() {
    let (old, new) = (Authority::generate(), Authority::generate());
    let lab = Lab::builder().without_redis().config(&serving(&old, &old)).start().await;
    lab.origin.on("/menu", |call: &Call| ok(call.header("X-Forwarded-Proto").unwrap()).max_age(60));
    let stream = connect(&lab, &old, "h2").await.unwrap();
    assert_eq!(stream.get_ref().1.alpn_protocol(), Some(b"h2".as_slice()));
    let (sender, read) =
        (speak_http2(stream).await, || http::Request::get("https://api.test/menu"));
    assert_eq!(exchange(sender.clone(), read(), "").await.1, "https");

    let mismatched = lab.first().reload(&serving(&new, &old)).await;
    assert!(mismatched.expect_admin_problem(400).text().contains("server.tls.key"));
    lab.first().reload(&serving(&new, &new)).await.expect_status(200);
    assert!(connect(&lab, &old, "h2").await.is_err());
    assert!(connect(&lab, &new, "http/1.0").await.is_ok());
    assert!(exchange(sender, read(), "").await.0.contains("hit"));

    let (mut stream, mut reply) = (connect(&lab, &new, "http/1.1").await.unwrap(), String::new());
    stream
        .write_all(b"GET /menu HTTP/1.1\r\nHost: api.test\r\nConnection: close\r\n\r\n")
        .await
        .unwrap();
    stream.read_to_string(&mut reply).await.unwrap();
    assert!(reply.contains("herdgate; hit") && reply.ends_with("https"), "{reply}");
}

#[tokio::test]
async fn streams_without_tls_share_a_fetch_and_reach_the_origin_as_http1() {
    let lab = Lab::builder().without_redis().start().await;
    let sender = speak_http2(TcpStream::connect(lab.first().proxy_address()).await.unwrap()).await;
    let gate = lab.origin.hold("/menu", ok("soup").max_age(60));
    let read =
        |_| tokio::spawn(exchange(sender.clone(), http::Request::get("http://api.test/menu"), ""));
    let streams: Vec<_> = (0..20).map(read).collect();
    lab.first().until_waiting(20).await;
    gate.open();
    for stream in streams {
        assert_eq!(stream.await.unwrap().1, "soup");
    }
    lab.origin.expect_calls(1);

    let write =
        http::Request::put("http://api.test/menu").header("cookie", "a=1").header("cookie", "b=2");
    exchange(sender, write, "stew").await;
    let call = lab.origin.last_call();
    assert_eq!(
        (call.header("Cookie").unwrap(), call.header("Host").unwrap()),
        ("a=1; b=2".into(), "api.test".into())
    );
    assert_eq!(call.body, b"stew");
}

#[tokio::test]
async fn an_http2_client_is_dropped_for_not_reading_and_not_for_a_slow_origin() {
    let lab = Lab::builder().without_redis().config("server.client_timeout = '1s'").start().await;
    let connect =
        async || speak_http2(TcpStream::connect(lab.first().proxy_address()).await.unwrap()).await;
    let gate = lab.origin.hold("/slow", ok("stew"));
    let patient =
        tokio::spawn(exchange(connect().await, http::Request::get("http://api.test/slow"), ""));
    gate.reached().await;

    lab.origin.on("/large", ok(vec![0; 16 << 20]));
    let mut stalling = connect().await;
    let _unread = stalling
        .send_request(http::Request::get("http://api.test/large").body("".into()).unwrap())
        .await
        .unwrap();
    until("the connection to be closed", async || stalling.is_closed()).await;
    gate.open();
    assert_eq!(patient.await.unwrap().1, "stew");
}

#[tokio::test]
async fn a_stalled_stream_gives_its_slot_back_while_its_connection_is_in_use() {
    let config = "server.client_timeout = '1s'\nupstreams.origin.max_concurrent = 1";
    let lab = Lab::builder().without_redis().config(config).start().await;
    lab.origin.on("/hit", ok("soup").max_age(600));
    lab.origin.on("/large", ok(vec![0; 16 << 20]));
    let mut sender =
        speak_http2(TcpStream::connect(lab.first().proxy_address()).await.unwrap()).await;
    lab.first().get("/hit").await.expect_stored();
    let large = http::Request::get("http://api.test/large").body("".into()).unwrap();
    let _unread = sender.send_request(large).await.unwrap();

    lab.origin.on("/miss", ok("stew"));
    let miss = lab.first().spawn_get("/miss");
    until("the miss to get its turn", async || {
        exchange(sender.clone(), http::Request::get("http://api.test/hit"), "").await;
        miss.is_answered()
    })
    .await;
    miss.await.expect_body("stew");
}
