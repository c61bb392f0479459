//! `Range` (RFC 9110, section 14).

use std::ops::Range;

use http::header::{HeaderMap, HeaderName, HeaderValue, IF_RANGE, RANGE};

use super::fields;

#[derive(Debug, PartialEq)]
pub enum RangePart {
    /// Also for several ranges and for what cannot be read, since a server may ignore `Range`.
    Whole,
    Bytes(Range<usize>),
    Unsatisfiable,
}

/// An API may page by `Range: items=0-9`, or `Range: 0-9`. That is part of what is asked for,
/// and so is its `If-Range`.
pub fn is_in_other_unit(name: &HeaderName, request: &HeaderMap) -> bool {
    let is_in_bytes = |line: &HeaderValue| {
        fields::split_once(line.as_bytes(), b'=').0.eq_ignore_ascii_case(b"bytes")
    };
    (name == RANGE || name == IF_RANGE) && !request.get_all(RANGE).iter().all(is_in_bytes)
}

pub fn part(range: &[u8], length: usize) -> RangePart {
    read(range, length).unwrap_or(RangePart::Whole)
}

fn read(range: &[u8], length: usize) -> Option<RangePart> {
    let (unit, ranges) = fields::split_once(range, b'=');
    let mut ranges = fields::members(ranges?);
    let only = ranges.next()?;
    if ranges.next().is_some() || !unit.eq_ignore_ascii_case(b"bytes") || length == 0 {
        return None;
    }
    let offset =
        |text| fields::number(text).map(|number| usize::try_from(number).unwrap_or(usize::MAX));
    let bytes = match fields::split_once(only, b'-') {
        (b"", suffix) => length.saturating_sub(offset(suffix?)?)..length,
        (first, Some(b"")) => offset(first)?..length,
        (first, last) => {
            let first = offset(first)?;
            let last = offset(last?)?;
            if first > last {
                return None;
            }
            first..last.saturating_add(1).min(length)
        }
    };
    Some(if bytes.is_empty() { RangePart::Unsatisfiable } else { RangePart::Bytes(bytes) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_form_of_range_is_read() {
        for (range, expected) in [
            ("bytes=2-4", RangePart::Bytes(2..5)),
            ("BYTES=8-99999999999999999999999", RangePart::Bytes(8..10)),
            ("bytes=7-", RangePart::Bytes(7..10)),
            ("bytes=-3", RangePart::Bytes(7..10)),
            ("bytes=-30", RangePart::Bytes(0..10)),
            ("bytes=10-", RangePart::Unsatisfiable),
            ("bytes=-0", RangePart::Unsatisfiable),
            ("bytes=4-2", RangePart::Whole),
            ("bytes=0-1,3-4", RangePart::Whole),
            ("items=0-1", RangePart::Whole),
        ] {
            assert_eq!(part(range.as_bytes(), 10), expected, "{range}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_part_lies_within_the_body(range in "bytes=[0-9]{0,2}[-, ]{0,2}[0-9]{0,22}", length in 0usize..50) {
            if let RangePart::Bytes(bytes) = part(range.as_bytes(), length) {
                prop_assert!(bytes.start < bytes.end && bytes.end <= length);
            }
        }
    }
}
