//! `Set-Cookie` (RFC 6265).

use cookie::Cookie;
use cookie::time::OffsetDateTime;
use http::header::{HeaderMap, HeaderValue, SET_COOKIE};

/// The names of the cookies that a reply deletes or empties.
pub fn cleared(reply: &HeaderMap) -> impl Iterator<Item = String> {
    reply.get_all(SET_COOKIE).into_iter().filter_map(name_if_cleared)
}

fn name_if_cleared(line: &HeaderValue) -> Option<String> {
    let line = line.to_str().ok()?;
    let cookie = Cookie::parse(line).ok()?;
    is_cleared(&cookie, line).then(|| cookie.name().to_owned())
}

fn is_cleared(cookie: &Cookie, line: &str) -> bool {
    let has_expired = match (cookie.max_age(), cookie.expires_datetime()) {
        (Some(time), _) => !time.is_positive(),
        (None, Some(expires)) => expires <= OffsetDateTime::now_utc(),
        (None, None) => may_have_expired(line),
    };
    has_expired || cookie.value_trimmed().is_empty()
}

/// Browsers read more date formats than the parser does. So an `Expires` that it cannot read counts
/// as past, unless it names a future year.
fn may_have_expired(line: &str) -> bool {
    let line = line.to_ascii_lowercase();
    let mut attributes = line.split(';').skip(1);
    let Some(date) = attributes.find_map(|text| text.trim().strip_prefix("expires=")) else {
        return false;
    };
    let mut numbers = date.split([' ', '-']).filter_map(|word| word.parse::<i32>().ok());
    !numbers.any(|number| number > OffsetDateTime::now_utc().year())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::fields;

    #[test]
    fn frameworks_clear_a_cookie_in_many_ways() {
        for (line, is_cleared) in [
            ("a=; Max-Age=0", true),
            ("a=\"\"; Path=/", true),
            ("a=deleted; expires=Thu, 01-Jan-1970 00:00:01 GMT", true),
            ("a=x; Expires=Thu, 01 Jan 1970 00:00:00 GMT", true),
            ("a=x; Expires=Thu, 1 Jan 1970 00:00:00 UTC", true),
            ("a=x; Expires=Fri, 01 Jan 2100 00:00:00 GMT", false),
            ("a=x; Expires=Fri, 1 Jan 2100 00:00:00 UTC", false),
            ("a=expires=soon", false),
            ("a=x; max-age=-1", true),
            ("a=x; Max-Age=60; Expires=Thu, 01 Jan 1970 00:00:00 GMT", false),
            ("a=x", false),
        ] {
            let reply = fields::parse(&format!("set-cookie: {line}"));
            assert_eq!(cleared(&reply).next().is_some(), is_cleared, "{line}");
        }
    }
}
