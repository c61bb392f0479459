//! The dashboard's files. They hold no data, so they need no token.

use axum::Router;
use axum::routing::get;
use http::HeaderName;
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};

/// Trusted Types with no policy make it an error to turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! asset {
    ($name:literal, $media_type:expr) => {
        (concat!("/assets/", $name), $media_type, include_str!($name))
    };
}

const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    asset!("icon.svg", "image/svg+xml"),
    asset!("style.css", "text/css; charset=utf-8"),
    asset!("figures.css", "text/css; charset=utf-8"),
    asset!("forms.css", "text/css; charset=utf-8"),
    asset!("entries.css", "text/css; charset=utf-8"),
    asset!("api.js", SCRIPT),
    asset!("chart.js", SCRIPT),
    asset!("databases.js", SCRIPT),
    asset!("dom.js", SCRIPT),
    asset!("entries.js", SCRIPT),
    asset!("explain.js", SCRIPT),
    asset!("fleet.js", SCRIPT),
    asset!("flights.js", SCRIPT),
    asset!("format.js", SCRIPT),
    asset!("main.js", SCRIPT),
    asset!("overview.js", SCRIPT),
    asset!("purge.js", SCRIPT),
    asset!("routes.js", SCRIPT),
    asset!("stored.js", SCRIPT),
    asset!("token.js", SCRIPT),
    asset!("traffic.js", SCRIPT),
];

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |router, &(path, media_type, text)| {
        router.route(path, get(async move || (headers(media_type), text)))
    })
}

fn headers(media_type: &'static str) -> [(HeaderName, &'static str); 5] {
    [
        (CONTENT_TYPE, media_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        // An upgrade must not leave a browser with files of two versions.
        (CACHE_CONTROL, "no-cache"),
    ]
}
