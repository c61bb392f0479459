//! Looks into bodies for GraphQL, whatever their coding.

use crate::entry::Entry;
use crate::entry::codec::with_plain;
use crate::policy::graphql::{self, Operation};
use crate::route::Request;

/// A POST or QUERY with a larger body is not cached.
pub const MAX_KEYED_BODY: u64 = 256 << 10;

/// `None` if it is not GraphQL.
pub fn operation_in(request: &Request, body: &[u8]) -> Option<Operation> {
    let query = request.target.query().unwrap_or_default();
    let otherwise = graphql::is_endpoint(request.target.path()).then_some(Operation::Unknown);
    let inspect = |plain: &[u8]| graphql::in_body(query, plain).or(otherwise);
    with_plain(&request.headers, body, MAX_KEYED_BODY, inspect).unwrap_or(Some(Operation::Unknown))
}

pub fn has_errors(entry: &Entry) -> bool {
    let limit = entry.content.form.map_or(MAX_KEYED_BODY, |form| form.decoded_length);
    with_plain(&entry.headers.unpack(), &entry.content.bytes, limit, graphql::has_errors)
        .unwrap_or(true)
}
