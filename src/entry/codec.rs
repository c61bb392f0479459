//! Compresses and decompresses.

use std::io::{self, BufRead, Cursor, Read};

use bytes::Bytes;

use super::Representation;
use crate::memory::SMALL_BODY;
use crate::policy::Coding;

fn decoder<'a>(coded: impl BufRead + Send + 'a, coding: Coding) -> Box<dyn Read + Send + 'a> {
    match coding {
        Coding::Identity => Box::new(coded),
        Coding::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(coded)),
        Coding::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(coded)),
        Coding::Brotli => Box::new(brotli::Decompressor::new(coded, 8192)),
    }
}

/// About what a decoder holds while it works. Brotli's window can be as large as the body.
pub fn decoder_size(form: Representation) -> usize {
    const LARGEST_WINDOW: u64 = 16 << 20;
    match form.coding {
        Coding::Brotli => form.decoded_length.min(LARGEST_WINDOW) as usize,
        _ => SMALL_BODY,
    }
}

pub fn decode(coded: &[u8], coding: Coding, limit: u64) -> Option<Bytes> {
    let plain = read_all(decoder(coded, coding).take(limit.saturating_add(1))).ok()?;
    (plain.len() as u64 <= limit).then_some(plain)
}

pub fn decoded_length(coded: &[u8], coding: Coding, limit: u64) -> Option<u64> {
    let mut plain = decoder(coded, coding).take(limit.saturating_add(1));
    let length = io::copy(&mut plain, &mut io::sink()).ok()?;
    (length <= limit).then_some(length)
}

pub fn decode_in_pieces(coded: Bytes, coding: Coding) -> impl Iterator<Item = io::Result<Bytes>> {
    let mut decoder = decoder(Cursor::new(coded), coding);
    std::iter::repeat_with(move || read_all(decoder.by_ref().take(SMALL_BODY as u64)))
        .take_while(|piece| !piece.as_ref().is_ok_and(Bytes::is_empty))
}

pub fn encode(plain: &[u8], coding: Coding) -> Option<Bytes> {
    const BROTLI_QUALITY: u32 = 5;
    const BROTLI_WINDOW_BITS: u32 = 20;
    match coding {
        Coding::Gzip => {
            read_all(flate2::bufread::GzEncoder::new(plain, flate2::Compression::default())).ok()
        }
        Coding::Brotli => {
            read_all(brotli::CompressorReader::new(plain, 8192, BROTLI_QUALITY, BROTLI_WINDOW_BITS))
                .ok()
        }
        Coding::Identity | Coding::Deflate => None,
    }
}

fn read_all(mut reader: impl Read) -> io::Result<Bytes> {
    let mut all = Vec::new();
    reader.read_to_end(&mut all)?;
    Ok(all.into_boxed_slice().into())
}

/// Calls `inspect` with the decoded body. `None` if it cannot be decoded within `limit`.
pub fn with_plain<T>(
    headers: &http::HeaderMap,
    body: &[u8],
    limit: u64,
    inspect: impl Fn(&[u8]) -> T,
) -> Option<T> {
    match Coding::of_response(headers)? {
        Coding::Identity => Some(inspect(body)),
        coding => Some(inspect(&decode(body, coding, limit)?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decoding_stops_at_the_limit() {
        for coding in [Coding::Gzip, Coding::Brotli] {
            let coded = encode(&[b'a'; 10_000], coding).unwrap();
            assert_eq!(decode(&coded, coding, 10_000).unwrap(), [b'a'; 10_000].as_slice());
            assert_eq!(decode(&coded, coding, 9_999), None);
            let lengths = [10_000, 9_999].map(|limit| decoded_length(&coded, coding, limit));
            assert_eq!(lengths, [Some(10_000), None]);
            assert_eq!(decode(&coded[..coded.len() - 1], coding, 10_000), None);
        }
    }
}
