//! The headers in which two copies of one reply usually differ.

use super::fields;

const NAMES: &[&str] = &[
    // Times, and lifetimes that count down.
    "age",
    "date",
    "expires",
    "last-modified",
    "pragma",
    "retry-after",
    "surrogate-control",
    // How the body was sent. Its validators and digests may depend on that.
    "accept-ranges",
    "content-digest",
    "content-encoding",
    "content-length",
    "content-md5",
    "digest",
    "etag",
    "repr-digest",
    "trailer",
    "vary",
    // Who has answered, and by which way.
    "alt-svc",
    "cache-status",
    "host",
    "nel",
    "report-to",
    "reporting-endpoints",
    "server",
    "via",
    "x-powered-by",
    "x-served-by",
    "x-timer",
    "x-varnish",
    // It has a nonce.
    "content-security-policy",
    "content-security-policy-report-only",
];

const PARTS: &[&str] = &[
    "cache-control",
    "correlation",
    "duration",
    "elapsed",
    "latency",
    "process-time",
    "rate-limit",
    "ratelimit",
    "request-id",
    "requestid",
    "response-time",
    "runtime",
    "service-time",
    "set-cookie",
    "timing",
    "trace",
];

const PREFIXES: &[&str] = &["cf-", "x-amz-cf-", "x-b3-", "x-cache", "x-debug-"];

/// `name` is in lower case.
pub fn is_volatile_header(name: &str) -> bool {
    fields::is_hop_by_hop(name)
        || NAMES.contains(&name)
        || PARTS.iter().any(|part| name.contains(part))
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
