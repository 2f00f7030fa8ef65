//! HTTP with safe defaults, for the engines and for the programs built on them.

mod guard;
mod proxy;
mod server;

use std::time::Duration;

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use url::{Host, Url};

pub use self::{
    guard::Access,
    proxy::Proxy,
    server::{Listener, Server},
};
use crate::{Error, Result};

/// Parses the `http` or `https` address that a service's routes start from.
pub fn base_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    // The text is not repeated, since it may hold a password.
    url.ok_or_else(|| Error::bad_request("not a URL that starts with http:// or https://"))
}

/// The address of a route under `base`. Each segment stays one segment, whatever it holds.
pub fn route<'a>(base: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    let mut path = base.path().trim_end_matches('/').to_owned();
    for segment in segments {
        path.push('/');
        path.extend(percent_encoding::utf8_percent_encode(segment, RESERVED));
    }
    url.set_path(&path);
    url
}

const RESERVED: &percent_encoding::AsciiSet =
    &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A client for the one service at `base`. It follows no redirect, so credentials go nowhere else.
pub fn client(base: &Url) -> Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder()
        .connect_timeout(Duration::from_secs(10))
        .redirect(reqwest::redirect::Policy::none());
    if base.host().is_some_and(|host| is_loopback(&host)) {
        builder = builder.no_proxy();
        if base.scheme() == "http" {
            // Reading the system's certificates would be most of the start-up time.
            builder = builder.tls_certs_only([]);
        }
    }
    Ok(builder.build()?)
}

/// All of a response's body, or `None` as soon as it is over `limit` bytes.
pub async fn body(
    mut response: reqwest::Response,
    limit: usize,
) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > limit {
            return Ok(None);
        }
    }
    Ok(Some(body))
}

fn is_loopback(host: &Host<impl AsRef<str>>) -> bool {
    match host {
        Host::Domain(name) => name.as_ref() == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    }
}

impl Error {
    pub(crate) fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.code()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (self.status(), Json(self)).into_response()
    }
}
