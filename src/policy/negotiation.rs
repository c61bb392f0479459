//! Headers that origins choose a reply by, often without saying so in `Vary`. The usual clients of a
//! JSON API differ in these too, and still share an entry.

use std::borrow::Cow;

use http::header::{ACCEPT, ACCEPT_LANGUAGE, HeaderMap, HeaderName, REFERER, USER_AGENT};

use super::fields;

/// The products that browsers and stock HTTP libraries name in `User-Agent`.
#[rustfmt::skip]
const STOCK_PRODUCTS: &[&str] = &[
    // Browsers.
    "Mozilla", "AppleWebKit", "Chrome", "Safari", "Gecko", "Firefox", "Version", "Mobile", "Edg", "EdgA",
    "EdgiOS", "OPR", "CriOS", "FxiOS", "SamsungBrowser", "Chromium", "HeadlessChrome", "Ubuntu", "Vivaldi",
    // Tools.
    "curl", "libcurl", "Wget", "HTTPie", "xh", "PostmanRuntime", "insomnia", "oha", "wrk", "hey", "k6",
    "ApacheBench",
    // Libraries.
    "python-requests", "python-httpx", "Python-urllib", "python-urllib3", "Python", "aiohttp",
    "Go-http-client", "axios", "node", "node-fetch", "undici", "got", "Deno", "Bun", "okhttp", "Java",
    "Java-http-client", "Apache-HttpClient", "ReactorNetty", "ktor-client", "Ruby", "Faraday",
    "GuzzleHttp", "RestSharp", "Dart", "reqwest", "libwww-perl",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Accept {
    /// `*/*`, or no `Accept` at all.
    Anything,
    JsonFirst,
    Other,
}

impl Accept {
    pub fn of(request: &HeaderMap) -> Self {
        let mut members = fields::list(request, ACCEPT);
        let Some(first) = members.next() else { return Self::Anything };
        if first == b"*/*" && members.next().is_none() {
            return Self::Anything;
        }
        let mut parts = fields::split_outside_quotes(first, b';');
        let is_json = parts
            .next()
            .is_some_and(|media_type| media_type.eq_ignore_ascii_case(b"application/json"));
        // Any other parameter may ask for a version, or rank JSON lower.
        let changes_nothing = |parameter: &[u8]| {
            ["charset=utf-8", "q=1", "q=1.0"]
                .iter()
                .any(|harmless| parameter.eq_ignore_ascii_case(harmless.as_bytes()))
        };
        if is_json && parts.all(changes_nothing) { Self::JsonFirst } else { Self::Other }
    }
}

/// What goes into the key for one of these headers. `None` if it counts as absent.
pub fn keyed_value<'a>(name: &HeaderName, request: &'a HeaderMap) -> Option<Cow<'a, [u8]>> {
    let first_line = request.get(name)?.as_bytes();
    if name == ACCEPT && Accept::of(request) != Accept::Other {
        return None;
    }
    if name == USER_AGENT
        && request.get_all(name).iter().all(|line| is_stock_client(line.as_bytes()))
    {
        return None;
    }
    if name == REFERER {
        return Some(origin_of(first_line).into());
    }
    let mut value = Vec::from_iter(fields::list(request, name)).join(&b',');
    if name == ACCEPT_LANGUAGE {
        value.make_ascii_lowercase();
        // Node's `fetch` sends it to mean that it has no preference.
        if value == b"*" {
            return None;
        }
    }
    Some(value.into())
}

/// True for a plain browser or HTTP library. False for a crawler, or an app that adds its own name.
fn is_stock_client(user_agent: &[u8]) -> bool {
    // What libraries put in brackets. A browser describes its platform there.
    const STOCK_COMMENTS: [&[u8]; 5] = [b"(Java/", b"(dart:", b"(http", b"(+http", b"(linux"];
    let is_browser = user_agent.starts_with(b"Mozilla/");
    let mut depth: usize = 0;
    for word in user_agent.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()) {
        if depth > 0 || word.starts_with(b"(") {
            let is_stock = is_browser || STOCK_COMMENTS.iter().any(|start| word.starts_with(start));
            if word.ends_with(b"compatible;") || (depth == 0 && !is_stock) {
                return false;
            }
            let count = |sign| word.iter().filter(|&&byte| byte == sign).count();
            depth = (depth + count(b'(')).saturating_sub(count(b')'));
            continue;
        }
        let (product, _) = fields::split_once(word, b'/');
        if !STOCK_PRODUCTS.iter().any(|stock| product.eq_ignore_ascii_case(stock.as_bytes())) {
            return false;
        }
    }
    true
}

/// The scheme, host and port of a URL.
fn origin_of(url: &[u8]) -> &[u8] {
    let Some(scheme_end) = memchr::memmem::find(url, b"://") else { return url };
    let host_start = scheme_end + 3;
    match url[host_start..].iter().position(|byte| b"/?#".contains(byte)) {
        Some(length) => &url[..host_start + length],
        None => url,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keyed(line: &str) -> Option<String> {
        let request = fields::parse(line);
        let value = keyed_value(request.keys().next().unwrap(), &request)?;
        Some(String::from_utf8_lossy(&value).into())
    }

    #[test]
    fn what_the_usual_clients_send_counts_as_absent() {
        for line in [
            "accept: */*",
            "accept: Application/JSON; charset=UTF-8",
            "accept: application/json, text/javascript, */*; q=0.01",
            "accept-language: *",
            "user-agent: Python/3.12 aiohttp/3.9.5",
            "user-agent: Apache-HttpClient/4.5.14 (Java/17.0.2)",
            "user-agent: Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) AppleWebKit/605.1.15 \
             (KHTML, like Gecko) Version/17.5 Mobile/15E148 Safari/604.1",
        ] {
            assert_eq!(keyed(line), None, "{line}");
        }
    }

    #[test]
    fn anything_else_counts() {
        for line in [
            "accept: text/html, */*;q=0.8",
            "accept: */*, text/csv",
            "accept: application/json; version=2",
            "accept: application/json;q=0.5, text/csv",
            "accept: application/vnd.api+json",
            "user-agent: okhttp/4.12.0 Kites/2.1",
            "user-agent: okhttp/4.12.0 (Kites 2.1)",
            "user-agent: Mozilla/5.0 (Linux; moto g (2022)) Kites/2.1",
            "user-agent: Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)",
        ] {
            assert!(keyed(line).is_some(), "{line}");
        }
        assert_eq!(keyed("accept-language: en-GB, de").unwrap(), "en-gb,de");
        assert_eq!(keyed("referer: https://a.test:81/page?x=/").unwrap(), "https://a.test:81");
    }
}
