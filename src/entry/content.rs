//! A stored body in the coding that the origin sent, and in each other one that has been asked for.

use std::io::{self, Read};
use std::sync::{Arc, LazyLock, OnceLock};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Semaphore};

use crate::policy::Coding;

/// Compression may take half the cores. The rest are for requests.
static WORKERS: LazyLock<Semaphore> = LazyLock::new(|| {
    Semaphore::new(std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2)))
});

#[derive(Debug, Default)]
pub struct Content {
    pub bytes: Bytes,
    /// `None` if it goes to everyone as it is.
    pub form: Option<Representation>,
    /// By position in `Coding::OFFERED`. `None` inside means that it could not be made.
    others: [OnceLock<Option<Bytes>>; 3],
    making: Mutex<()>,
}

/// Part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Representation {
    pub coding: Coding,
    pub decoded_length: u64,
}

impl Content {
    pub fn new(bytes: Bytes, form: Option<Representation>) -> Self {
        Self { bytes, form, ..Self::default() }
    }

    /// Decodes it now, to learn whether it can be. If that fails or exceeds `limit`, it is left as it is.
    pub async fn coded(bytes: Bytes, coding: Coding, limit: u64) -> Self {
        let coded = bytes.clone();
        let Some(plain) = off_thread(move || decode(&coded, coding, limit)).await else {
            return Self::new(bytes, None);
        };
        let content =
            Self::new(bytes, Some(Representation { coding, decoded_length: plain.len() as u64 }));
        content.others[Coding::Identity as usize].get_or_init(|| Some(plain));
        content
    }

    /// The body in one of our codings. The outer `None` means that it has yet to be made.
    pub fn get(&self, coding: Coding) -> Option<Option<&Bytes>> {
        match self.form {
            Some(form) if form.coding != coding => {
                self.others.get(coding as usize)?.get().map(Option::as_ref)
            }
            _ => Some(Some(&self.bytes)),
        }
    }

    /// Makes that coding, unless another request has. Returns how many codings it had to make.
    pub async fn make(self: Arc<Self>, wanted: Coding) -> u64 {
        let _one_at_a_time = self.making.lock().await;
        let mut made = 0;
        for coding in [Coding::Identity, wanted] {
            let (None, Some(form), Some(slot)) =
                (self.get(coding), self.form, self.others.get(coding as usize))
            else {
                continue;
            };
            let (stored, plain) =
                (self.bytes.clone(), self.get(Coding::Identity).flatten().cloned());
            let result = off_thread(move || match coding {
                Coding::Identity => decode(&stored, form.coding, form.decoded_length),
                _ => encode(&plain?, coding),
            });
            let result = result.await;
            slot.get_or_init(|| result);
            made += 1;
        }
        made
    }

    pub fn weight(&self) -> usize {
        let others = self.others.iter().filter_map(|other| other.get()?.as_ref());
        size_of::<Self>() + self.bytes.len() + others.map(Bytes::len).sum::<usize>()
    }
}

async fn off_thread(work: impl FnOnce() -> Option<Bytes> + Send + 'static) -> Option<Bytes> {
    let _worker = WORKERS.acquire().await.ok()?;
    tokio::task::spawn_blocking(work).await.ok()?
}

fn decode(coded: &[u8], coding: Coding, limit: u64) -> Option<Bytes> {
    let reader: Box<dyn Read> = match coding {
        Coding::Identity => Box::new(coded),
        Coding::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(coded)),
        Coding::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(coded)),
        Coding::Brotli => Box::new(brotli::Decompressor::new(coded, 8192)),
    };
    read_all(reader.take(limit.saturating_add(1))).ok().filter(|plain| plain.len() as u64 <= limit)
}

fn encode(plain: &[u8], coding: Coding) -> Option<Bytes> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decoding_stops_at_the_limit() {
        for coding in [Coding::Gzip, Coding::Brotli] {
            let coded = encode(&[b'a'; 10_000], coding).unwrap();
            assert_eq!(decode(&coded, coding, 10_000).unwrap(), [b'a'; 10_000].as_slice());
            assert_eq!(decode(&coded, coding, 9_999), None);
            assert_eq!(decode(&coded[..coded.len() - 1], coding, 10_000), None);
        }
    }
}
