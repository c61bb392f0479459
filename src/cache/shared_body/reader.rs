//! One request's reading of a shared body.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use futures_util::stream;

use super::SharedBody;
use super::buffer::{Next, SentPrefix};
use crate::cache::read_body::{next_data, prepend};
use crate::origin::OriginError;
use crate::policy::fields;

pub struct BodyReader {
    id: u64,
    body: Arc<SharedBody>,
    /// The rest of the body, once this reader has been left behind and has fetched it again.
    own_fetch: Option<Body>,
}

impl BodyReader {
    pub fn new(id: u64, body: Arc<SharedBody>) -> Self {
        Self { id, body, own_fetch: None }
    }

    pub fn into_body(self) -> Body {
        let next = |mut reader: Self| async move {
            Ok::<_, OriginError>(reader.next().await?.map(|chunk| (chunk, reader)))
        };
        Body::from_stream(stream::try_unfold(self, next))
    }

    async fn next(&mut self) -> Result<Option<Bytes>, OriginError> {
        loop {
            if let Some(body) = &mut self.own_fetch {
                return next_data(body).await;
            }
            // Made before the look, so that it hears of any change after it.
            let writer_moved = self.body.writer_moved.notified();
            let next = self.body.buffer.lock().next_for(self.id, self.body.length);
            match next {
                Next::Wait => writer_moved.await,
                Next::Piece(chunk) => {
                    self.body.reader_moved.notify_one();
                    return Ok(Some(chunk));
                }
                Next::Resume(sent) => self.own_fetch = Some(Self::resume(&self.body, sent).await?),
                Next::End(end) => return end.map(|()| None),
            }
        }
    }

    /// Fetches the body again, and goes on after `sent` only if it begins with the very same bytes.
    async fn resume(shared: &SharedBody, sent: SentPrefix) -> Result<Body, OriginError> {
        let SharedBody { read, status, length, .. } = shared;
        let response = read.route.send(read.shared_fetch()).await?;
        let same_length = fields::content_length(response.headers()) == *length;
        if response.status() != *status || !same_length {
            return Err(OriginError::Broken);
        }
        let mut body = response.into_body();
        let mut hasher = blake3::Hasher::new();
        // The part of the latest piece that lies beyond `sent`.
        let mut surplus = Bytes::new();
        while hasher.count() < sent.length {
            surplus = next_data(&mut body).await?.ok_or(OriginError::Broken)?;
            let wanted = usize::try_from(sent.length - hasher.count()).unwrap_or(usize::MAX);
            hasher.update(&surplus.split_to(wanted.min(surplus.len())));
        }
        if hasher.finalize() != sent.digest {
            return Err(OriginError::Broken);
        }
        Ok(prepend(surplus, body))
    }
}

impl Drop for BodyReader {
    fn drop(&mut self) {
        self.body.buffer.lock().offsets.remove(&self.id);
        self.body.reader_moved.notify_one();
    }
}
