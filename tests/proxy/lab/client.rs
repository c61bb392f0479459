//! An HTTP client. Each request has a connection of its own, as each member of a herd would.

use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::Body;
use bytes::Bytes;
use http::header::HOST;
use http::{HeaderName, HeaderValue, Version};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::AbortHandle;
use tokio_util::task::AbortOnDropHandle;

use super::Response;
use super::wait::within_deadline;

pub fn get(target: &str) -> Request {
    request("GET", target)
}

pub fn request(method: &str, target: &str) -> Request {
    // Host is part of the key, so all nodes must be asked under one name, as behind a balancer.
    let head = http::Request::builder().method(method).uri(target).header(HOST, "api.test");
    Request(head.body(Full::default()).unwrap())
}

#[derive(Clone)]
pub struct Request(http::Request<Full<Bytes>>);

#[derive(Clone)]
struct WithoutLength;

impl Request {
    /// Sets a header, replacing any of that name.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.0
            .headers_mut()
            .insert(HeaderName::try_from(name).unwrap(), HeaderValue::try_from(value).unwrap());
        self
    }

    /// Adds a header, beside any of that name.
    pub fn line(mut self, name: &'static str, value: &str) -> Self {
        self.0.headers_mut().append(
            HeaderName::try_from(name).unwrap(),
            HeaderValue::from_bytes(value.as_bytes()).unwrap(),
        );
        self
    }

    pub fn version(mut self, version: Version) -> Self {
        *self.0.version_mut() = version;
        self
    }

    /// Sends the body in chunks, or in HTTP/2 frames alone.
    pub fn without_length(mut self) -> Self {
        self.0.extensions_mut().insert(WithoutLength);
        self
    }

    pub fn body(mut self, body: impl AsRef<[u8]>) -> Self {
        *self.0.body_mut() = Bytes::copy_from_slice(body.as_ref()).into();
        self
    }

    pub(super) async fn open(self, address: SocketAddr) -> Download {
        within_deadline(&self.description(), self.start(address)).await
    }

    pub async fn send(self, address: SocketAddr) -> Response {
        self.open(address).await.finish().await
    }

    pub fn spawn(self, address: SocketAddr) -> Pending {
        let what = self.description();
        let task = tokio::spawn(async move { self.start(address).await.finish().await });
        Pending {
            task: task.abort_handle(),
            // The deadline runs from the await: until then the test may be holding the reply back.
            response: Box::pin(async move {
                within_deadline(&what, task).await.expect("the request failed")
            }),
        }
    }

    async fn start(self, address: SocketAddr) -> Download {
        let what = self.description();
        let stream = TokioIo::new(connect(address).await);
        let mut request = match self.0.extensions().get::<WithoutLength>() {
            Some(_) => self.0.map(|body| Body::from_stream(body.into_data_stream())),
            None => self.0.map(Body::new),
        };
        let (connection, reply) = if request.version() == Version::HTTP_2 {
            let host = request.headers_mut().remove(HOST).unwrap();
            *request.uri_mut() =
                format!("http://{}{}", host.to_str().unwrap(), request.uri()).parse().unwrap();
            let (mut sender, connection) =
                http2::handshake(TokioExecutor::new(), stream).await.unwrap();
            (AbortOnDropHandle::new(tokio::spawn(connection)), sender.send_request(request).await)
        } else {
            let (mut sender, connection) = http1::handshake(stream).await.unwrap();
            (AbortOnDropHandle::new(tokio::spawn(connection)), sender.send_request(request).await)
        };
        let (head, body) =
            reply.unwrap_or_else(|error| panic!("{what} did not come: {error:?}")).into_parts();
        Download { response: Response { head, body: Vec::new() }, body, _connection: connection }
    }

    fn description(&self) -> String {
        format!("the reply to {} {}", self.0.method(), self.0.uri())
    }
}

/// A request under way in the background. Await it for the response.
pub struct Pending {
    task: AbortHandle,
    response: Pin<Box<dyn Future<Output = Response>>>,
}

impl Pending {
    pub fn is_answered(&self) -> bool {
        self.task.is_finished()
    }

    /// Closes the connection without waiting for the response.
    pub async fn disconnect(self) {
        self.task.abort();
        while !self.task.is_finished() {
            tokio::task::yield_now().await;
        }
    }
}

impl Future for Pending {
    type Output = Response;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Response> {
        self.response.as_mut().poll(context)
    }
}

/// A response whose head has arrived. Its body is read only when the test asks.
pub struct Download {
    response: Response,
    body: Incoming,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

impl Download {
    /// Reads until the body so far is as long as `expected`, and compares them.
    pub async fn expect_so_far(&mut self, expected: impl AsRef<[u8]>) {
        while self.response.body.len() < expected.as_ref().len() {
            assert!(self.read_more().await.unwrap(), "the body ended early");
        }
        self.response.expect_body(expected);
    }

    pub async fn finish(mut self) -> Response {
        while self.read_more().await.expect("the body was cut") {}
        self.response
    }

    /// The client must be able to tell that it did not get the whole body.
    pub async fn expect_aborted(mut self) {
        while let Ok(more) = self.read_more().await {
            assert!(more, "the body looked complete: {}", self.response);
        }
    }

    async fn read_more(&mut self) -> hyper::Result<bool> {
        let Some(frame) = within_deadline("more of the body", self.body.frame()).await else {
            return Ok(false);
        };
        if let Some(data) = frame?.data_ref() {
            self.response.body.extend_from_slice(data);
        }
        Ok(true)
    }
}

/// Sends `bytes` as they are, and returns all that comes back until the server closes.
pub async fn send_raw(address: SocketAddr, bytes: &[u8]) -> String {
    let mut stream = connect(address).await;
    stream.write_all(bytes).await.unwrap();
    let mut reply = Vec::new();
    within_deadline("the server to close", stream.read_to_end(&mut reply)).await.unwrap();
    String::from_utf8_lossy(&reply).into_owned()
}

async fn connect(address: SocketAddr) -> TcpStream {
    let stream = within_deadline("a connection", TcpStream::connect(address)).await.unwrap();
    stream.set_nodelay(true).unwrap();
    // A few runs' worth of connections in TIME_WAIT would use up the machine's ports.
    stream.set_zero_linger().unwrap();
    stream
}
