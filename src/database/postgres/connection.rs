//! PostgreSQL's wire protocol, as far as simple queries and replication need it. tokio-postgres has no replication.

use bytes::{Buf, Bytes, BytesMut};
use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::{ErrorResponseBody, Header, Message};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::database::driver::{DatabaseError, Result, in_time};

/// A row can have a gigabyte. What follows this much of a message is dropped unread.
const MAX_MESSAGE: usize = 16 << 20;

const READ_SIZE: usize = 64 << 10;

/// The type byte and the length.
const HEADER: usize = 5;

const COPY_BOTH: u8 = b'W';
const COPY_DATA: u8 = b'd';

pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

pub struct PostgresConnection {
    transport: Box<dyn Transport>,
    received: BytesMut,
    /// What is left of a message that was cut.
    to_skip: usize,
}

pub enum Incoming {
    Message(Message),
    /// The replication stream begins. postgres-protocol does not know this message.
    CopyBoth,
    CopyData {
        data: Bytes,
        is_cut: bool,
    },
}

impl PostgresConnection {
    pub fn new(transport: Box<dyn Transport>) -> Self {
        Self { transport, received: BytesMut::new(), to_skip: 0 }
    }

    pub async fn send(
        &mut self,
        encode: impl FnOnce(&mut BytesMut) -> std::io::Result<()>,
    ) -> Result<()> {
        let mut message = BytesMut::new();
        encode(&mut message)?;
        self.transport.write_all(&message).await?;
        Ok(self.transport.flush().await?)
    }

    /// Nothing is lost if it is cancelled. An error from the server is an `Err`.
    pub async fn receive(&mut self) -> Result<Incoming> {
        loop {
            match self.take_buffered()? {
                Some(Incoming::Message(Message::ErrorResponse(error))) => {
                    return Err(described(&error));
                }
                Some(incoming) => return Ok(incoming),
                None => {}
            }
            self.received.reserve(READ_SIZE);
            if self.transport.read_buf(&mut self.received).await? == 0 {
                return Err(DatabaseError::unavailable("the database has closed the connection"));
            }
        }
    }

    fn take_buffered(&mut self) -> Result<Option<Incoming>> {
        let skipped = self.to_skip.min(self.received.len());
        self.received.advance(skipped);
        self.to_skip -= skipped;

        let Some(header) = Header::parse(&self.received)? else { return Ok(None) };
        let length = 1 + header.len() as usize;
        let kept = length.min(MAX_MESSAGE);
        if kept < length && header.tag() != COPY_DATA {
            return Err(DatabaseError::unexpected("answer; is it PostgreSQL?"));
        }
        if self.received.len() < kept {
            return Ok(None);
        }
        let mut message = self.received.split_to(kept);
        self.to_skip = length - kept;
        Ok(match header.tag() {
            COPY_BOTH => Some(Incoming::CopyBoth),
            COPY_DATA => Some(Incoming::CopyData {
                data: message.freeze().slice(HEADER..),
                is_cut: kept < length,
            }),
            _ => Message::parse(&mut message)?.map(Incoming::Message),
        })
    }

    /// NULL is the empty text. It has no time limit.
    pub async fn slow_rows<const N: usize>(&mut self, query: &str) -> Result<Vec<[String; N]>> {
        self.send(|out| frontend::query(query, out)).await?;
        let mut rows = Vec::new();
        loop {
            match self.receive().await? {
                Incoming::Message(Message::ReadyForQuery(_)) => return Ok(rows),
                Incoming::Message(Message::DataRow(row)) => {
                    let cells = row.ranges().map(|range| {
                        let bytes = range.and_then(|range| row.buffer().get(range));
                        Ok(String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned())
                    });
                    let cells: Vec<_> = cells.collect()?;
                    rows.push(cells.try_into().map_err(|_| DatabaseError::unexpected("row"))?);
                }
                _ => {}
            }
        }
    }

    pub async fn rows<const N: usize>(&mut self, query: &str) -> Result<Vec<[String; N]>> {
        in_time(self.slow_rows(query)).await
    }

    pub async fn row<const N: usize>(&mut self, query: &str) -> Result<[String; N]> {
        self.rows(query).await?.pop().ok_or(DatabaseError::unexpected("empty answer"))
    }
}

/// Only the message itself, since the detail and the context may quote a row.
fn described(error: &ErrorResponseBody) -> DatabaseError {
    let field = |wanted| {
        let found = error.fields().find(|field| Ok(field.type_() == wanted)).ok().flatten();
        found
            .map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned())
            .unwrap_or_default()
    };
    let message = field(b'M');
    let refused = |mend: &str| DatabaseError::Refused(vec![format!("{message}; {mend}")]);
    match field(b'C').as_str() {
        "28P01" => refused("mend the user and password in `url`"),
        "28000" => refused("mend the user in `url`, or let it in through pg_hba.conf"),
        "3D000" => refused("mend the database's name in `url`"),
        "42501" => refused("grant that right to the user in `url`"),
        "58P01" if message.contains("test_decoding") => {
            refused("install PostgreSQL's contrib modules")
        }
        _ => DatabaseError::Unavailable(message),
    }
}
