//! Assembles one JSON object from parts. A page is never stored, so nothing has to invalidate it.

mod part_body;

use std::borrow::Cow;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub use part_body::{PartBody, PartError, respond};

use crate::config::Part;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Starts each part as soon as those that it needs have ended. Fails with a required part.
pub async fn gather<'a, 'b, F: Future<Output = Result<PartBody, PartError>>>(
    parts: &'a [Part],
    parameter: impl Fn(&str) -> Option<Cow<'b, str>>,
    fetch: impl Fn(String) -> F,
) -> Result<Vec<Option<PartBody>>, (&'a Part, PartError)> {
    let mut pieces: Vec<Option<PartBody>> = parts.iter().map(|_| None).collect();
    let (mut started, mut ended) = (vec![false; parts.len()], vec![false; parts.len()]);
    let (mut running, mut failure) = (FuturesUnordered::new(), None);
    loop {
        for (index, part) in parts.iter().enumerate() {
            if failure.is_none() && !started[index] && part.needs.iter().all(|&other| ended[other])
            {
                started[index] = true;
                let value = |hole: &str| match hole.split_once('.') {
                    Some((name, field)) => {
                        let other = parts.iter().position(|part| part.name == name)?;
                        segment(&pieces[other].as_ref()?.field(field)?)
                    }
                    None => segment(&parameter(hole)?),
                };
                let fetching = part.path.fill(value).map(&fetch);
                running.push(async move {
                    match fetching {
                        Some(fetching) => (index, fetching.await),
                        None => (
                            index,
                            Err(PartError::Failed(
                                "a value that its path needs is missing or unusable".into(),
                            )),
                        ),
                    }
                });
            }
        }
        let Some((index, result)) = running.next().await else {
            return failure.map_or(Ok(pieces), Err);
        };
        ended[index] = true;
        match result {
            Ok(piece) => pieces[index] = Some(piece),
            Err(_) if parts[index].optional => {}
            Err(error @ (PartError::Absent | PartError::Refused(..))) => {
                return Err((&parts[index], error));
            }
            // The rest are awaited: parts of a thing that does not exist often fail before its 404 is in.
            Err(error) => _ = failure.get_or_insert((&parts[index], error)),
        }
    }
}

/// Whatever a client or an origin has put in it, a value stays one segment.
fn segment<'a>(value: &str) -> Option<Cow<'a, str>> {
    (!matches!(value, "" | "." | ".."))
        .then(|| utf8_percent_encode(value, RESERVED).to_string().into())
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
