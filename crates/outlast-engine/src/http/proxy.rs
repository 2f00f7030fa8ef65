//! The names by which a listener is reached through a reverse proxy.

use url::{Origin, Url};

use super::base_url;
use crate::{Error, Result};

/// A public address, and any other `Host` that the proxy sends in its place.
#[derive(Clone, Debug)]
pub struct Proxy {
    public: Url,
    others: Vec<Origin>,
}

impl Proxy {
    /// One that people reach at `public_url`, such as `https://agents.example.com`.
    pub fn new(public_url: &str) -> Result<Self> {
        Ok(Self { public: base_url(public_url)?, others: Vec::new() })
    }

    /// Takes this `Host` too, such as `outlast.internal:3000`.
    pub fn allow(mut self, host: &str) -> Result<Self> {
        let origin = self.origin_of(host.trim()).ok_or_else(|| {
            Error::bad_request("write each host like outlast.internal:3000, with no scheme or `*`")
        })?;
        self.others.push(origin);
        Ok(self)
    }

    pub(super) fn has_host(&self, host: &str) -> bool {
        self.origin_of(host)
            .is_some_and(|it| it == self.public.origin() || self.others.contains(&it))
    }

    pub(super) fn has_origin(&self, origin: &str) -> bool {
        origin == self.public.origin().ascii_serialization()
    }

    /// Parsing makes case, and a default port, count for nothing.
    fn origin_of(&self, host: &str) -> Option<Origin> {
        let url = Url::parse(&format!("{}://{host}", self.public.scheme())).ok()?;
        (!host.contains(['/', '\\', '@', '?', '#', '*'])).then(|| url.origin())
    }
}
