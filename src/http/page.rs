//! The live page's files, which are part of the binary. They hold no data, so they need no token.

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// No markup can be made from text, and nothing is loaded from another host or sent to one.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../page/src/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "address.js",
    "api.js",
    "charts/cursor.js",
    "charts/marks.js",
    "charts/scales.js",
    "charts/timeline.js",
    "controls.js",
    "dom.js",
    "events.js",
    "health.js",
    "icon.svg",
    "index.html",
    "live.js",
    "main.js",
    "numbers.js",
    "parts.js",
    "polling.js",
    "redraw.js",
    "results.js",
    "styles/charts.css",
    "styles/layout.css",
    "styles/lists.css",
    "styles/parts.css",
    "styles/theme.css",
    "times.js",
    "views/alerts.js",
    "views/analyzers.js",
    "views/frame.js",
    "views/lateness.js",
    "views/left-out.js",
    "views/overview.js",
    "views/series.js",
    "views/stream.js",
    "views/window-chart.js",
    "views/windows.js",
];

pub fn routes<State: Clone + Send + Sync + 'static>() -> Router<State> {
    FILES.iter().fold(Router::new(), |router, &(name, text)| {
        let (path, content_type) = match name.rsplit('.').next() {
            Some("html") => ("/".into(), "text/html; charset=utf-8"),
            Some("css") => (format!("/page/{name}"), "text/css; charset=utf-8"),
            Some("svg") => (format!("/page/{name}"), "image/svg+xml"),
            _ => (format!("/page/{name}"), "text/javascript; charset=utf-8"),
        };
        let headers = [
            (header::CONTENT_TYPE, content_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(&path, get((headers, text)))
    })
}
