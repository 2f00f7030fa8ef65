//! Who may use a listener.
//!
//! Binding to loopback is not enough: any web page that the user has open can send requests there,
//! and can read the answers by pointing its own name at 127.0.0.1.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Router,
    extract::{Request, State},
    http::header::{AUTHORIZATION, HOST, ORIGIN},
    middleware,
};
use subtle::ConstantTimeEq;
use url::Url;

use super::{Proxy, is_loopback};
use crate::{Error, Result};

/// With no token, only programs and pages of this machine get in. With one, whoever shows it does.
#[derive(Clone)]
pub struct Access {
    token: Option<Arc<str>>,
    proxy: Option<Arc<Proxy>>,
}

impl Access {
    /// The rule for a listener on `address`, which must be loopback unless there is a token.
    pub fn new(address: SocketAddr, token: Option<&str>) -> Result<Self> {
        let token = token.filter(|token| !token.is_empty());
        if token.is_none() && !address.ip().is_loopback() {
            return Err(Error::bad_request(format!(
                "{address} is open to other machines; set OUTLAST_TOKEN, or listen on 127.0.0.1"
            )));
        }
        Ok(Self { token: token.map(Arc::from), proxy: None })
    }

    /// Lets in what comes through `proxy` too. Then no other `Host` gets in, even with the token.
    #[must_use]
    pub fn behind(self, proxy: Option<Proxy>) -> Self {
        Self { proxy: proxy.map(Arc::new), ..self }
    }

    /// Puts the rule in front of all that `router` has so far.
    pub fn guard(self, router: Router) -> Router {
        let check = async |State(access): State<Self>, request: Request| {
            access.check(&request).map(|()| request)
        };
        router.layer(middleware::map_request_with_state(self, check))
    }

    fn check(&self, request: &Request) -> Result<()> {
        let header =
            |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
        // HTTP/2 has the host in the URI.
        let host = header(HOST.as_str())
            .or(request.uri().authority().map(|host| host.as_str()))
            .unwrap_or("");

        let url = Url::parse(&format!("http://{host}"));
        let is_local = url.is_ok_and(|url| url.host().is_some_and(|host| is_loopback(&host)));
        let is_known = match &self.proxy {
            Some(proxy) => proxy.has_host(host),
            // Nothing says what this machine is called, and a page cannot know the token.
            None => self.token.is_some(),
        };
        if !is_local && !is_known {
            let why = "the Host is not loopback, nor in APP_PUBLIC_URL or APP_ALLOWED_HOSTS";
            return Err(Error::new(403, why));
        }

        let is_ours = |origin: &str| {
            let is_same = origin.split_once("://").is_some_and(|(_, origin)| origin == host);
            self.proxy.as_ref().map_or(is_same, |it| it.has_origin(origin) || is_same && is_local)
        };
        let foreign_page = match header(ORIGIN.as_str()) {
            Some(origin) => !is_ours(origin),
            // A page's links and images come with no Origin.
            None => matches!(header("sec-fetch-site"), Some("cross-site" | "same-site")),
        };
        if foreign_page {
            return Err(Error::new(403, "the request comes from a page of another origin"));
        }

        let Some(token) = &self.token else { return Ok(()) };
        let shown = header(AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
        let right = shown.is_some_and(|(scheme, shown)| {
            scheme.eq_ignore_ascii_case("bearer") && shown.as_bytes().ct_eq(token.as_bytes()).into()
        });
        right
            .then_some(())
            .ok_or_else(|| Error::new(401, "send the token, as `Authorization: Bearer ...`"))
    }
}
