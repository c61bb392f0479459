//! What the scripted origin sends, well-formed or not.

use std::io;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::Gate;

const DRIP_INTERVAL: Duration = Duration::from_millis(50);

pub fn ok(body: impl AsRef<[u8]>) -> Reply {
    status(200).body(body)
}

pub fn status(code: u16) -> Reply {
    let status = StatusCode::from_u16(code).unwrap();
    Reply { head: Some(format!("HTTP/1.1 {status}\r\n")), ..Reply::default() }
}

/// Sends exactly these bytes, then closes.
pub fn raw(bytes: impl AsRef<[u8]>) -> Reply {
    Reply::default().body(bytes).cut()
}

/// Resets the connection without a word.
pub fn reset() -> Reply {
    Reply { ending: Ending::Reset, ..Reply::default() }
}

#[derive(Clone, Default)]
pub struct Reply {
    /// The status line and headers, less the framing.
    head: Option<String>,
    delay: Duration,
    steps: Vec<Step>,
    chunked: bool,
    ending: Ending,
}

#[derive(Clone)]
enum Step {
    Send(Bytes),
    Wait(Gate),
    Drip(Gate),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Ending {
    #[default]
    Complete,
    Cut,
    Reset,
}

impl Reply {
    pub fn header(mut self, name: &str, value: &str) -> Self {
        *self.head.as_mut().expect("this reply has no head") += &format!("{name}: {value}\r\n");
        self
    }

    pub fn cache_control(self, directives: &str) -> Self {
        self.header("Cache-Control", directives)
    }

    pub fn max_age(self, seconds: u32) -> Self {
        self.cache_control(&format!("max-age={seconds}"))
    }

    /// Appends to the body.
    pub fn body(mut self, bytes: impl AsRef<[u8]>) -> Self {
        if !bytes.as_ref().is_empty() {
            self.steps.push(Step::Send(Bytes::copy_from_slice(bytes.as_ref())));
        }
        self
    }

    /// Sends nothing for this long. It widens races; to order steps, use a gate.
    pub fn delayed(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    /// Stalls at this point of the body until `gate` opens.
    pub fn wait_at(mut self, gate: &Gate) -> Self {
        self.steps.push(Step::Wait(gate.clone()));
        self
    }

    /// Sends one space after another until `gate` opens: a body that is slow but never stalls.
    pub fn drip_until(mut self, gate: &Gate) -> Self {
        self.steps.push(Step::Drip(gate.clone()));
        self.chunked()
    }

    pub fn chunked(mut self) -> Self {
        self.chunked = true;
        self
    }

    /// Closes before the body's end: one byte short of `Content-Length`, or with no last chunk.
    pub fn cut(mut self) -> Self {
        self.ending = Ending::Cut;
        self
    }

    /// Returns whether the connection may carry another request.
    pub(super) async fn send(&self, stream: &mut TcpStream, with_body: bool) -> io::Result<bool> {
        if !self.delay.is_zero() {
            sleep(self.delay).await;
        }
        // Head and body leave together unless a gate parts them: a proxy streams a body that lags,
        // and scheduling must not decide whether it does.
        let mut out = BufWriter::new(&mut *stream);
        if let Some(head) = &self.head {
            out.write_all(format!("{head}{}\r\n\r\n", self.framing()).as_bytes()).await?;
        }
        if with_body {
            self.send_body(&mut out).await?;
        }
        out.flush().await?;
        if self.ending == Ending::Cut {
            // Dropping the stream resets it, which could overtake what was sent.
            stream.shutdown().await?;
            tokio::io::copy(stream, &mut tokio::io::sink()).await?;
        }
        Ok(self.ending == Ending::Complete)
    }

    fn framing(&self) -> String {
        if self.chunked {
            return "Transfer-Encoding: chunked".to_owned();
        }
        let sizes = self.steps.iter().map(|step| match step {
            Step::Send(bytes) => bytes.len(),
            Step::Wait(_) | Step::Drip(_) => 0,
        });
        let withheld = usize::from(self.ending == Ending::Cut);
        format!("Content-Length: {}", sizes.sum::<usize>() + withheld)
    }

    async fn send_body(&self, out: &mut BufWriter<&mut TcpStream>) -> io::Result<()> {
        for step in &self.steps {
            match step {
                Step::Send(bytes) if self.chunked => out.write_all(&chunk(bytes)).await?,
                Step::Send(bytes) => out.write_all(bytes).await?,
                Step::Wait(gate) => {
                    out.flush().await?;
                    gate.pass().await;
                }
                Step::Drip(gate) => {
                    let mut opened = pin!(gate.pass());
                    while timeout(DRIP_INTERVAL, &mut opened).await.is_err() {
                        out.write_all(&chunk(b" ")).await?;
                        out.flush().await?;
                    }
                }
            }
        }
        if self.chunked && self.ending == Ending::Complete {
            out.write_all(&chunk(b"")).await?;
        }
        Ok(())
    }
}

fn chunk(bytes: &[u8]) -> Vec<u8> {
    [format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
}
