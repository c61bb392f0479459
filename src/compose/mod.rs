//! Assembles one JSON object from parts. A page is never stored, so nothing has to invalidate it.

mod part_body;

use std::borrow::Cow;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub use part_body::{PartBody, PartError, respond};

use crate::config::Part;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Starts each part as soon as the parts it needs have ended. Fails if a required part fails.
pub async fn gather<'a, 'b, F: Future<Output = Result<PartBody, PartError>>>(
    parts: &'a [Part],
    parameter: impl Fn(&str) -> Option<Cow<'b, str>>,
    fetch: impl Fn(String) -> F,
) -> Result<Vec<Option<PartBody>>, (&'a Part, PartError)> {
    let mut pieces: Vec<Option<PartBody>> = parts.iter().map(|_| None).collect();
    let mut started = vec![false; parts.len()];
    let mut ended = vec![false; parts.len()];
    let mut running = FuturesUnordered::new();
    let mut failure = None;
    loop {
        for (index, part) in parts.iter().enumerate() {
            let is_ready = !started[index] && part.needs.iter().all(|&other| ended[other]);
            if !is_ready || failure.is_some() {
                continue;
            }
            started[index] = true;
            let value = |hole: &str| match hole.split_once('.') {
                Some((name, field)) => segment(&field_of_part(parts, &pieces, name, field)?),
                None => segment(&parameter(hole)?),
            };
            let fetching = part.path.fill(value).map(&fetch);
            running.push(async move {
                let result = match fetching {
                    Some(fetching) => fetching.await,
                    None => Err(PartError::Failed(
                        "a value that its path needs is missing or unusable".into(),
                    )),
                };
                (index, result)
            });
        }
        let Some((index, result)) = running.next().await else {
            return match failure {
                Some(failure) => Err(failure),
                None => Ok(pieces),
            };
        };
        ended[index] = true;
        match result {
            Ok(piece) => pieces[index] = Some(piece),
            Err(_) if parts[index].optional => {}
            Err(error @ (PartError::Absent | PartError::Refused(..))) => {
                return Err((&parts[index], error));
            }
            // Wait for the running parts. If one of them is a 404, that is the better answer:
            // other parts of a missing resource often fail first.
            Err(error) => {
                if failure.is_none() {
                    failure = Some((&parts[index], error));
                }
            }
        }
    }
}

fn field_of_part(
    parts: &[Part],
    pieces: &[Option<PartBody>],
    name: &str,
    field: &str,
) -> Option<String> {
    let index = parts.iter().position(|part| part.name == name)?;
    pieces[index].as_ref()?.field(field)
}

/// Escapes a value so that it stays one path segment, whatever a client or an origin put in it.
fn segment<'a>(value: &str) -> Option<Cow<'a, str>> {
    if matches!(value, "" | "." | "..") {
        return None;
    }
    Some(utf8_percent_encode(value, RESERVED).to_string().into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::route::Request;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_value_cannot_leave_its_segment(value in "[./%2eEfF?#\\\\ é]{0,6}") {
            if let Some(segment) = segment(&value) {
                let target = Request::get(&format!("/users/{segment}/name"), "").target;
                let decode = |part| percent_encoding::percent_decode_str(part).decode_utf8().unwrap();
                let parts: Vec<_> = target.path().split('/').map(decode).collect();
                prop_assert_eq!(parts, ["", "users", &value, "name"]);
            }
        }
    }
}
