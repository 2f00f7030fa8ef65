//! The Restate engine: an endpoint that a Restate server calls, once for each attempt.
//!
//! It is built on the state machine under the official SDKs rather than on the Rust SDK, which
//! cannot overlap steps.

mod endpoint;
mod journal;
mod manifest;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures::FutureExt;
use reqwest::Method;
use restate_sdk_shared_core::IdentityVerifier;
use serde_json::json;

use self::endpoint::Endpoint;
use crate::{
    Client, Clock, Engine, Error, Result, Retry, Running,
    app::Services,
    client::Api,
    executor::{Attempts, Outside},
    http::Listener,
    side_store::Shelves,
    variable,
};

/// About fifteen seconds, for a server that is starting at the same time.
const WAIT_FOR_SERVER: Retry = Retry::attempts(35)
    .first_delay(Duration::from_millis(20))
    .max_delay(Duration::from_millis(500));

/// The engine that keeps journals and state in Restate. Any number of processes can serve one app.
#[must_use]
pub struct Restate {
    ingress: String,
    token: Option<String>,
    admin: Option<String>,
    admin_token: Option<String>,
    endpoint: SocketAddr,
    advertised: Option<String>,
    identity_keys: Vec<String>,
    streaming: bool,
}

impl Restate {
    /// An engine on the Restate whose ingress is at `ingress_url`. It listens on 127.0.0.1:9080.
    pub fn new(ingress_url: impl Into<String>) -> Self {
        Self {
            ingress: ingress_url.into(),
            token: None,
            admin: None,
            admin_token: None,
            endpoint: ([127, 0, 0, 1], 9080).into(),
            advertised: None,
            identity_keys: Vec::new(),
            streaming: true,
        }
    }

    /// Where to listen for Restate. Beyond loopback this needs an identity key.
    pub fn endpoint(mut self, address: SocketAddr) -> Self {
        self.endpoint = address;
        self
    }

    /// Registers the endpoint with this admin API at each start, in place of what had its URL.
    pub fn register_with(mut self, admin_url: impl Into<String>) -> Self {
        self.admin = Some(admin_url.into());
        self
    }

    /// The URL to register, if Restate reaches the endpoint through a proxy or from a container.
    pub fn advertise(mut self, url: impl Into<String>) -> Self {
        self.advertised = Some(url.into());
        self
    }

    /// The bearer token for the ingress, as on Restate Cloud.
    pub fn token(mut self, token: Option<String>) -> Self {
        self.token = token;
        self
    }

    /// The bearer token for the admin API. The ingress token is used if there is none.
    pub fn admin_token(mut self, token: Option<String>) -> Self {
        self.admin_token = token;
        self
    }

    /// Answers only requests signed by this key (`publickeyv1_...`), or by another one given.
    pub fn identity_key(mut self, key: impl Into<String>) -> Self {
        self.identity_keys.push(key.into());
        self
    }

    /// Reads `RESTATE_AUTH_TOKEN`, `RESTATE_ADMIN_TOKEN` and the comma-separated `RESTATE_IDENTITY_KEYS`.
    pub fn credentials_from_env(self) -> Self {
        let keys = variable("RESTATE_IDENTITY_KEYS").unwrap_or_default();
        let keys = keys.split(',').map(str::trim).filter(|key| !key.is_empty());
        let restate =
            self.token(variable("RESTATE_AUTH_TOKEN")).admin_token(variable("RESTATE_ADMIN_TOKEN"));
        keys.fold(restate, Self::identity_key)
    }

    /// For a gateway that cannot stream both ways. Handlers replay at every wait, and signals and
    /// results reach them only once all their running steps have ended.
    pub fn request_response(mut self) -> Self {
        self.streaming = false;
        self
    }

    pub(crate) async fn start(self, services: Services) -> Result<Running> {
        if self.identity_keys.is_empty() && !self.endpoint.ip().is_loopback() {
            return Err(Error::bad_request(format!(
                "{} is open to other machines; set RESTATE_IDENTITY_KEYS, or listen on 127.0.0.1",
                self.endpoint
            )));
        }
        let keys = Vec::from_iter(self.identity_keys.iter().map(String::as_str));
        let identity = IdentityVerifier::new(&keys)
            .map_err(|error| Error::from(error).context("bad identity key"))?;
        let admin_token = self.admin_token.as_deref().or(self.token.as_deref());
        let client = match &self.admin {
            Some(admin) => Client::connect_with_admin(
                &self.ingress,
                self.token.as_deref(),
                admin,
                admin_token,
            )?,
            None => Client::connect(&self.ingress, self.token.as_deref())?,
        };

        let listener = Listener::bind("endpoint address", self.endpoint)?;
        let url =
            self.advertised.clone().unwrap_or_else(|| format!("http://{}", listener.address()));
        let attempts = Attempts::new(Clock::default());
        let endpoint = Endpoint {
            manifest: manifest::manifest(&services, self.streaming).to_string().into(),
            services,
            identity,
            attempts: attempts.clone(),
            outside: Outside { client: client.clone(), shelves: Arc::new(client.clone()) },
        };
        let server = Some(listener.serve(endpoint.router()));
        let running = Running { client, attempts, server, close: async {}.boxed() };

        if let Some(admin) = &self.admin {
            let admin = Api::new("Restate's admin API", admin, admin_token)?;
            let deployment = json!({ "uri": url, "force": true, "use_http_11": !self.streaming });
            let register = || async {
                admin.fetch(admin.request(Method::POST, ["deployments"])?.json(&deployment)).await
            };
            wait_for_server(register)
                .await
                .map_err(|error| error.context("cannot register with Restate"))?;
            // The ingress learns of a deployment a moment later.
            let probe = || {
                running
                    .client
                    .get("", "ready")
                    .map(|read| read.map_err(|error| Error::new(503, error.message())))
            };
            wait_for_server(probe)
                .await
                .map_err(|error| error.context("cannot call through Restate's ingress"))?;
        }
        Ok(running)
    }
}

/// A server whose partitions cannot start takes a call, and never answers it.
async fn wait_for_server<T, F: Future<Output = Result<T>>>(ask: impl FnMut() -> F) -> Result<T> {
    let answer = tokio::time::timeout(Duration::from_mins(1), WAIT_FOR_SERVER.run(ask)).await;
    answer.map_err(|_| Error::new(504, "no answer in a minute; see the server's log"))?
}

impl From<Restate> for Engine {
    fn from(restate: Restate) -> Self {
        Self::Restate(restate)
    }
}
