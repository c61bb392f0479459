//! Finds the end of an HTTP/1 request body, and so the next head.
//!
//! hyper alone decodes the body. It closes the connection on chunks that are not well formed, so those
//! need no care here.

/// What is still to come of a body.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BodyFraming {
    Length(u64),
    ChunkSize {
        size: u64,
        has_ended: bool,
    },
    /// With the line break after it.
    ChunkData(u64),
    Trailers {
        is_line_empty: bool,
    },
}

impl BodyFraming {
    pub const CHUNKED: Self = Self::ChunkSize { size: 0, has_ended: false };

    pub fn is_over(self) -> bool {
        self == Self::Length(0)
    }

    /// How many bytes are sure to be data.
    pub fn data_ahead(self) -> usize {
        match self {
            Self::Length(left) | Self::ChunkData(left) => {
                usize::try_from(left).unwrap_or(usize::MAX)
            }
            Self::ChunkSize { .. } | Self::Trailers { .. } => 0,
        }
    }

    /// Returns how many of these bytes belong to the body.
    pub fn advance(&mut self, bytes: &[u8]) -> usize {
        let mut seen = 0;
        while let Some(&byte) = bytes.get(seen).filter(|_| !self.is_over()) {
            let count = self.data_ahead().clamp(1, bytes.len() - seen);
            seen += count;
            *self = match (*self, byte) {
                (Self::Length(left), _) => Self::Length(left - count as u64),
                (Self::ChunkData(left), _) if left > count as u64 => {
                    Self::ChunkData(left - count as u64)
                }
                (Self::ChunkData(_), _) => Self::CHUNKED,
                (Self::ChunkSize { size: 0, .. }, b'\n') => Self::Trailers { is_line_empty: true },
                (Self::ChunkSize { size, .. }, b'\n') => Self::ChunkData(size.saturating_add(2)),
                (Self::ChunkSize { size, has_ended }, _) => match char::from(byte).to_digit(16) {
                    Some(digit) if !has_ended => Self::ChunkSize {
                        size: size.saturating_mul(16).saturating_add(digit.into()),
                        has_ended,
                    },
                    _ => Self::ChunkSize { size, has_ended: true },
                },
                (Self::Trailers { is_line_empty: true }, b'\n') => Self::Length(0),
                (trailers @ Self::Trailers { .. }, b'\r') => trailers,
                (Self::Trailers { .. }, _) => Self::Trailers { is_line_empty: byte == b'\n' },
            };
        }
        seen
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_end_is_found_however_the_bytes_are_cut(
            chunks in prop::collection::vec(("[0a\r\n]{1,40}", "( ?;a=1)?"), 0..4),
            trailers in "(a: 0\r\n){0,2}",
            piece in 1usize..90,
        ) {
            let chunk = |(data, extension): &(String, String)| format!("0{:X}{extension}\r\n{data}\r\n", data.len());
            let body = chunks.iter().map(chunk).collect::<String>() + &format!("0\r\n{trailers}\r\n");
            for mut framing in [BodyFraming::CHUNKED, BodyFraming::Length(body.len() as u64)] {
                let stream = format!("{body}GET / HTTP/1.1\r\n\r\n");
                let length: usize = stream.as_bytes().chunks(piece).map(|it| framing.advance(it)).sum();
                prop_assert_eq!((length, framing.is_over()), (body.len(), true));
            }
        }
    }
}
