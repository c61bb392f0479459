//! One spelling for each JSON number. It works on the digits, so no two numbers are rounded into one.

/// Beyond this, writing the zeros out would take more room than the text did.
const MAX_EXPONENT: i64 = 64;

/// `7` for `7.0` and for `0.7e1`. `None` if the JSON is not a number, or its exponent is too large.
pub fn plain(json: &str) -> Option<String> {
    let unsigned = json.strip_prefix('-').unwrap_or(json);
    if !unsigned.starts_with(|first: char| first.is_ascii_digit()) {
        return None;
    }
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let exponent: i64 = exponent.parse().ok()?;
    if !(-MAX_EXPONENT..=MAX_EXPONENT).contains(&exponent) {
        return None;
    }
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));

    // With zeros on both sides, the point can move without running off the digits.
    let zeros = "0".repeat(exponent.unsigned_abs() as usize);
    let digits = [&zeros, whole, fraction, &zeros].concat();
    let point = (zeros.len() + whole.len()).checked_add_signed(exponent as isize)?;
    let (whole, fraction) = digits.split_at_checked(point)?;

    let sign = if json.starts_with('-') { "-" } else { "" };
    Some(match (whole.trim_start_matches('0'), fraction.trim_end_matches('0')) {
        ("", "") => "0".into(),
        (whole, "") => format!("{sign}{whole}"),
        ("", fraction) => format!("{sign}0.{fraction}"),
        (whole, fraction) => format!("{sign}{whole}.{fraction}"),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn equal_numbers_are_spelled_alike() {
        for (json, expected) in [
            ("1.0", Some("1")),
            ("100", Some("100")),
            ("1E+2", Some("100")),
            ("-12.50e-2", Some("-0.125")),
            ("-0.0", Some("0")),
            ("9007199254740993.00", Some("9007199254740993")),
            ("1e999999", None),
            ("\"1.0\"", None),
        ] {
            assert_eq!(plain(json).as_deref(), expected, "{json}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_value_is_kept(json in "-?(0|[1-9][0-9]{0,5})(\\.[0-9]{1,4})?([eE][+-]?[0-9])?") {
            let spelled = plain(&json).unwrap();
            prop_assert_eq!(spelled.parse::<f64>(), json.parse::<f64>());
            prop_assert_eq!(plain(&spelled), Some(spelled));
        }
    }
}
