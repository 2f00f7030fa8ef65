//! The files of the web UI, which are built into the binary.

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use sha2::{Digest, Sha256};

/// The page never makes HTML from text. Should a fault let some in, it can still run no script and
/// reach no other host.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

struct Asset {
    route: &'static str,
    content: &'static [u8],
}

macro_rules! asset {
    ($route:literal) => {
        Asset {
            route: $route,
            content: include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/web", $route)),
        }
    };
}

const ASSETS: &[Asset] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

pub(crate) fn routes() -> Router {
    ASSETS.iter().fold(Router::new(), |router, asset| {
        let route = asset.route.trim_end_matches("index.html");
        router.route(route, get(async |request: HeaderMap| asset.respond(&request)))
    })
}

impl Asset {
    fn respond(&self, request: &HeaderMap) -> Response {
        let content = self.current();
        let tag = format!("\"{}\"", BASE64_STANDARD.encode(Sha256::digest(&content)));
        let headers = [
            (header::CONTENT_TYPE, self.media_type()),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::CACHE_CONTROL, "no-cache"),
            (header::ETAG, &tag),
        ];
        match request.get(header::IF_NONE_MATCH).is_some_and(|known| *known == tag) {
            true => (StatusCode::NOT_MODIFIED, headers).into_response(),
            false => (headers, content).into_response(),
        }
    }

    /// A debug build prefers the source tree, so that an edit needs only a reload.
    fn current(&self) -> Bytes {
        #[cfg(debug_assertions)]
        if let Ok(edited) = std::fs::read([env!("CARGO_MANIFEST_DIR"), "/web", self.route].concat())
        {
            return edited.into();
        }
        self.content.into()
    }

    fn media_type(&self) -> &'static str {
        match self.route.rsplit('.').next() {
            Some("css") => "text/css; charset=utf-8",
            Some("html") => "text/html; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/plain; charset=utf-8",
        }
    }
}
