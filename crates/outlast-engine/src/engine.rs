//! Choosing an engine, and stopping one.

use std::{env, net::SocketAddr, time::Duration};

use futures::future::BoxFuture;

#[cfg(feature = "embedded")]
use crate::Embedded;
#[cfg(feature = "restate")]
use crate::Restate;
use crate::{Client, Error, Result, executor::Attempts, http::Server};

/// How long a shutdown waits for running steps. Docker sends SIGKILL after ten seconds.
const DRAIN: Duration = Duration::from_secs(8);

/// Where an [`App`](crate::App) keeps its journals.
#[non_exhaustive]
pub enum Engine {
    /// This process, and a SQLite file.
    #[cfg(feature = "embedded")]
    Embedded(Embedded),
    /// A Restate server or cluster.
    #[cfg(feature = "restate")]
    Restate(Restate),
}

impl Engine {
    /// Restate if `RESTATE_INGRESS_URL` is set, and otherwise the embedded engine.
    ///
    /// | Engine | Variable | Default |
    /// |---|---|---|
    /// | embedded | `OUTLAST_DATA` | `.outlast` |
    /// | embedded | `OUTLAST_INGRESS` | `127.0.0.1:8080` |
    /// | embedded | `OUTLAST_TOKEN` | none |
    /// | Restate | `OUTLAST_ENDPOINT` | `127.0.0.1:9080` |
    /// | Restate | `RESTATE_ADMIN_URL` | none: register the endpoint yourself |
    /// | Restate | `RESTATE_AUTH_TOKEN`, `RESTATE_ADMIN_TOKEN`, `RESTATE_IDENTITY_KEYS` | none |
    pub fn from_env() -> Result<Self> {
        match variable("RESTATE_INGRESS_URL") {
            #[cfg(feature = "restate")]
            Some(ingress) => {
                let mut restate = Restate::new(ingress).credentials_from_env();
                if let Some(admin) = variable("RESTATE_ADMIN_URL") {
                    restate = restate.register_with(admin);
                }
                Ok(restate.endpoint(address("OUTLAST_ENDPOINT", 9080)?).into())
            }
            #[cfg(feature = "embedded")]
            None => {
                let embedded = Embedded::new(variable("OUTLAST_DATA").unwrap_or(".outlast".into()));
                let ingress = address("OUTLAST_INGRESS", 8080)?;
                Ok(embedded.ingress(ingress).token(variable("OUTLAST_TOKEN")).into())
            }
            #[cfg(not(all(feature = "embedded", feature = "restate")))]
            _ => Err(Error::internal(
                "RESTATE_INGRESS_URL, set or unset, picks an engine that is not built in",
            )),
        }
    }
}

/// The value of an environment variable, trimmed. A blank one counts as unset.
pub fn variable(name: &str) -> Option<String> {
    let value = env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn address(name: &str, default_port: u16) -> Result<SocketAddr> {
    let Some(text) = variable(name) else { return Ok(([127, 0, 0, 1], default_port).into()) };
    text.parse().map_err(|_| {
        Error::internal(format!("{name} is `{text}`; write it like 127.0.0.1:{default_port}"))
    })
}

/// An app that is being served. Dropping it stops the app as a crash would.
#[must_use = "the app stops when this is dropped"]
pub struct Running {
    pub(crate) client: Client,
    pub(crate) attempts: Attempts,
    pub(crate) server: Option<Server>,
    /// Completes when the engine has stored all that the attempts left behind.
    pub(crate) close: BoxFuture<'static, ()>,
}

impl Running {
    /// A client for the app's handlers.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Where the embedded ingress or the Restate endpoint listens.
    pub fn address(&self) -> Option<SocketAddr> {
        self.server.as_ref().map(Server::address)
    }

    /// Starts no more steps, gives running ones eight seconds to finish, and stops. Unfinished
    /// invocations carry on at the next start.
    pub async fn shutdown(mut self) {
        if tokio::time::timeout(DRAIN, self.attempts.drain()).await.is_err() {
            tracing::warn!("stopping while some steps are still running");
        }
        self.attempts.stop().await;
        (&mut self.close).await;
        if let Some(server) = self.server.take() {
            server.shutdown().await;
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.attempts.abandon();
    }
}

/// Starts listening for Ctrl-C and SIGTERM. The returned future completes at the first.
pub fn shutdown_signal() -> Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    #[cfg(windows)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::windows::{ctrl_c, ctrl_close};
        (ctrl_c()?, ctrl_close()?)
    };
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
