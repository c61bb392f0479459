//! What a client has sent, on its way to hyper: one request at a time, each head checked first.

use bytes::{Buf, BytesMut};
use tokio::io::ReadBuf;

use super::body_framing::BodyFraming;
use super::head::{self, Head, Refusal};

/// hyper gets this request in place of a refused one, so that the refusal goes out in its turn.
pub const REFUSED_METHOD: &str = "REFUSED";
const REFUSED: &[u8] = b"REFUSED / HTTP/1.1\r\nConnection: close\r\n\r\n";

pub struct Inbound {
    pub unread: BytesMut,
    /// So many bytes at the start of `unread` may go to hyper.
    cleared: usize,
    /// The length of `unread` when its head was last found to be partial.
    partial: usize,
    had_body: bool,
    state: State,
}

/// What follows the bytes that are cleared.
#[derive(Clone, Copy, PartialEq)]
enum State {
    Head,
    Body(BodyFraming),
    /// HTTP/2, or a tunnel.
    Opaque,
    Refused,
}

impl Inbound {
    pub fn new() -> Self {
        Self {
            unread: BytesMut::new(),
            cleared: 0,
            partial: 0,
            had_body: false,
            state: State::Head,
        }
    }

    pub fn stop_parsing(&mut self) {
        self.state = State::Opaque;
    }

    pub fn is_between_requests(&self) -> bool {
        self.state == State::Head && self.cleared == 0
    }

    /// Whether `unread` starts with a request that has not been looked at, and hyper is done with the
    /// one before. After a body, hyper may read on while it has yet to send the response.
    pub fn has_new_request(&self) -> bool {
        self.is_between_requests() && self.partial == 0 && !self.had_body && !self.unread.is_empty()
    }

    /// Whether the client may still be sending something that hyper will not read.
    pub fn is_unfinished(&self) -> bool {
        self.state != State::Opaque && !(self.state == State::Head && self.unread.is_empty())
    }

    /// So many bytes can go from the socket to hyper unseen.
    pub fn data_ahead(&self) -> usize {
        match self.state {
            _ if !self.unread.is_empty() => 0,
            State::Body(body) => body.data_ahead(),
            State::Opaque => usize::MAX,
            State::Head | State::Refused => 0,
        }
    }

    /// Returns how many of these bytes may go to hyper.
    pub fn note_body(&mut self, bytes: &[u8]) -> usize {
        self.state.advance(bytes)
    }

    /// Clears as much as it can of the current request, or else the next head.
    pub fn clear(&mut self) -> Result<(), Refusal> {
        if self.is_between_requests() {
            self.clear_head().inspect_err(|_| self.refuse())?;
        }
        self.cleared += self.state.advance(&self.unread[self.cleared..]);
        Ok(())
    }

    fn clear_head(&mut self) -> Result<(), Refusal> {
        self.unread.advance(self.unread.iter().take_while(|byte| b"\r\n".contains(byte)).count());
        // A head that trickles in is parsed again only for each line.
        let news = self.unread.get(self.partial..).unwrap_or_default();
        if self.unread.is_empty()
            || (self.partial > 0 && !news.contains(&b'\n') && self.unread.len() < head::MAX_HEAD)
        {
            return Ok(());
        }
        match head::parse(&self.unread) {
            Head::Partial => self.partial = self.unread.len(),
            Head::Refused(refusal) => return Err(refusal),
            Head::Whole { length, mended, body } => {
                self.cleared = mended.as_ref().map_or(length, Vec::len);
                self.partial = 0;
                self.had_body = !body.is_over();
                self.state = if body.is_over() { State::Head } else { State::Body(body) };
                if let Some(mended) = mended {
                    self.unread = [&mended, &self.unread[length..]].concat().as_slice().into();
                }
            }
        }
        Ok(())
    }

    pub fn refuse(&mut self) {
        self.unread = REFUSED.into();
        self.cleared = REFUSED.len();
        self.state = State::Refused;
    }

    /// Moves at most `room` bytes. `false` if nothing is cleared.
    pub fn hand_over(&mut self, buffer: &mut ReadBuf, room: usize) -> bool {
        let count = self.cleared.min(room);
        buffer.put_slice(&self.unread[..count]);
        self.unread.advance(count);
        self.cleared -= count;
        count > 0
    }
}

impl State {
    fn advance(&mut self, bytes: &[u8]) -> usize {
        match self {
            Self::Body(body) => {
                let count = body.advance(bytes);
                if body.is_over() {
                    *self = Self::Head;
                }
                count
            }
            Self::Opaque => bytes.len(),
            Self::Head | Self::Refused => 0,
        }
    }
}
