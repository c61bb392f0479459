//! How long a response is fresh, and how old it is on arrival (RFC 9111, section 4.2).

use std::time::{Duration, SystemTime};

use http::header::{AGE, DATE, EXPIRES, HeaderMap, LAST_MODIFIED, RETRY_AFTER};

use super::directives::{Directives, seconds};
use super::fields;

pub const LONGEST_GUESS: Duration = Duration::from_secs(24 * 3600);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug)]
pub struct ResponseTiming {
    /// When the response head arrived.
    pub received: SystemTime,
    /// From sending the request until then.
    pub delay: Duration,
}

/// The lifetime that the origin states, if it states one.
pub fn stated_lifetime(
    directives: &Directives,
    headers: &HeaderMap,
    timing: ResponseTiming,
) -> Option<Duration> {
    if directives.no_cache {
        return Some(Duration::ZERO);
    }
    if let Some(lifetime) = directives.s_maxage.or(directives.max_age) {
        return Some(lifetime);
    }
    if directives.targeted || !headers.contains_key(EXPIRES) {
        return None;
    }
    // An unreadable `Expires` lies in the past.
    let expires = fields::date(headers, EXPIRES).unwrap_or(SystemTime::UNIX_EPOCH);
    let date = fields::date(headers, DATE).unwrap_or(timing.received);
    Some(expires.duration_since(date).unwrap_or_default())
}

/// A tenth of the time for which it has not changed, and a day at most (section 4.2.2).
pub fn heuristic_lifetime(headers: &HeaderMap, timing: ResponseTiming) -> Option<Duration> {
    let date = fields::date(headers, DATE).unwrap_or(timing.received);
    let unchanged = date.duration_since(fields::date(headers, LAST_MODIFIED)?).ok()?;
    Some((unchanged / 10).min(LONGEST_GUESS))
}

/// The pause that `Retry-After` asks for, up to `LONGEST_PAUSE`. `None` if it is zero.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let pause = stated_pause(headers)?;
    if pause.is_zero() { None } else { Some(pause.min(LONGEST_PAUSE)) }
}

fn stated_pause(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?;
    if let Some(seconds) = fields::number(value.as_bytes()) {
        return Some(Duration::from_secs(seconds));
    }
    // Some origins send a fraction, which the RFC does not allow.
    if let Ok(text) = value.to_str()
        && let Ok(seconds) = text.parse()
        && let Ok(pause) = Duration::try_from_secs_f64(seconds)
    {
        return Some(pause);
    }
    let until = fields::date(headers, RETRY_AFTER)?;
    let now = fields::date(headers, DATE)?;
    until.duration_since(now).ok()
}

/// The origin's own slowness is not counted as age unless a cache before us sent `Age`:
/// otherwise an answer that takes longer than its `max-age` could never be shared.
pub fn age_on_arrival(headers: &HeaderMap, timing: ResponseTiming) -> Duration {
    let reported = fields::list(headers, AGE).next().and_then(seconds);
    let corrected = reported.map_or(Duration::ZERO, |age| age + timing.delay);
    let apparent = fields::date(headers, DATE)
        .and_then(|date| timing.received.duration_since(date).ok())
        .unwrap_or_default();
    // `Date` is rounded down to the second, and servers refresh it only once a second.
    corrected.max(apparent.saturating_sub(Duration::from_secs(2)))
}
