//! What its body makes of a request whose method is cached.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::Method;
use http_body::Body as _;

use crate::cache::{Buffered, MAX_KEYED_BODY, buffer, operation_in};
use crate::memory::Memory;
use crate::origin::OriginError;
use crate::policy::Reason;
use crate::policy::graphql::Operation;
use crate::route::Request;

pub enum ReadBody {
    /// It goes into the key. `None` for a GET or HEAD.
    Keyed(Option<Bytes>),
    Uncached(Body, Reason),
    /// A GraphQL mutation.
    Mutation(Body),
    /// For this reason it cannot be told from a mutation.
    PossibleWrite(Body, Reason),
}

pub async fn read_body(
    request: &Request,
    body: Body,
    memory: &Arc<Memory>,
) -> Result<ReadBody, OriginError> {
    if matches!(request.method, Method::GET | Method::HEAD) {
        return Ok(if body.is_end_stream() {
            ReadBody::Keyed(None)
        } else {
            ReadBody::Uncached(body, Reason::RequestBody)
        });
    }
    let Buffered { whole, body } = Box::pin(buffer(body, MAX_KEYED_BODY, None, memory)).await?;
    let Ok(whole) = whole else {
        return Ok(match request.method {
            Method::POST => ReadBody::PossibleWrite(body, Reason::RequestBody),
            _ => ReadBody::Uncached(body, Reason::RequestBody),
        });
    };
    if request.method == Method::OPTIONS {
        return Ok(ReadBody::Keyed(Some(whole)));
    }
    Ok(match operation_in(request, &whole) {
        None | Some(Operation::Query) => ReadBody::Keyed(Some(whole)),
        Some(Operation::Uncacheable) => ReadBody::Uncached(body, Reason::GraphqlOperation),
        Some(Operation::Unknown) => ReadBody::PossibleWrite(body, Reason::GraphqlOperation),
        Some(Operation::Mutation) => ReadBody::Mutation(body),
    })
}
