//! Watches HTTP/1 request heads go by, for two things that hyper does not tell.
//!
//! hyper drops a `Content-Length` that comes with `Transfer-Encoding`, and we want to refuse the
//! pair. It closes on a timeout in silence, and a client halfway through a head deserves a 408.
//! A head is taken to start after each response, so a pipelined one goes unseen. hyper's own
//! handling of that is safe: it goes by `Transfer-Encoding` and closes the connection.

use smallvec::SmallVec;

const LENGTH: &[u8] = b"content-length:";
const ENCODING: &[u8] = b"transfer-encoding:";

#[derive(Default)]
pub struct HeadScanner {
    begun: bool,
    ended: bool,
    /// The start of a line whose end has not arrived.
    line: SmallVec<[u8; 24]>,
    has_length: bool,
    has_encoding: bool,
}

impl HeadScanner {
    pub fn is_partway(&self) -> bool {
        self.begun && !self.ended
    }

    pub fn is_ambiguous(&self) -> bool {
        self.has_length && self.has_encoding
    }

    pub fn see(&mut self, mut bytes: &[u8]) {
        while !self.ended && !bytes.is_empty() {
            let Some(end) = memchr::memchr(b'\n', bytes) else {
                self.begun = true;
                return self.remember(bytes);
            };
            if self.line.is_empty() {
                self.see_line(&bytes[..end]);
            } else {
                self.remember(&bytes[..end]);
                let line = std::mem::take(&mut self.line);
                self.see_line(&line);
            }
            bytes = &bytes[end + 1..];
        }
    }

    fn remember(&mut self, bytes: &[u8]) {
        self.line.extend(bytes.iter().copied().take(ENCODING.len() - self.line.len()));
    }

    fn see_line(&mut self, line: &[u8]) {
        let starts_with = |name: &[u8]| {
            line.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name))
        };
        match line {
            b"" | b"\r" => self.ended = self.begun,
            _ => {
                self.begun = true;
                self.has_length |= starts_with(LENGTH);
                self.has_encoding |= starts_with(ENCODING);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_sees_the_same_however_the_bytes_are_cut(piece in 1usize..90, in_head: bool) {
            let gap = if in_head { "" } else { "\r\n" };
            let request = format!("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n{gap}content-LENGTH: 1\r\n\r\n");
            let mut watch = HeadScanner::default();
            request.as_bytes().chunks(piece).for_each(|bytes| watch.see(bytes));
            prop_assert_eq!((watch.is_ambiguous(), watch.is_partway()), (in_head, false));
        }
    }
}
