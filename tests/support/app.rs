//! Handlers of a test's own, served in the test's process.

use std::{net::SocketAddr, ops::Deref};

use outlast::{App, Client, Embedded, Engine, InvocationId, Restate, Running, Status};
use tempfile::TempDir;

use super::{Backend, eventually, free_address, restate::RestateServer};

pub struct Served {
    running: Option<Running>,
    client: Client,
    backend: Backend,
    address: SocketAddr,
    pub restate: Option<RestateServer>,
    pub data: TempDir,
}

impl Served {
    pub async fn start<S: Clone + Send + Sync + 'static>(backend: Backend, app: App<S>) -> Self {
        let (restate, address) = (RestateServer::for_backend(backend).await, free_address());
        let client = match &restate {
            Some(restate) => {
                Client::connect_with_admin(&restate.ingress, None, &restate.admin, None)
            }
            None => Client::connect(&format!("http://{address}"), None),
        };
        let data = TempDir::new().unwrap();
        let mut served =
            Self { running: None, client: client.unwrap(), backend, address, restate, data };
        served.restart(app).await;
        served
    }

    /// Stops the app as a crash would, and starts `app` in its place.
    pub async fn restart<S: Clone + Send + Sync + 'static>(&mut self, app: App<S>) {
        self.crash().await;
        let engine: Engine = match &self.restate {
            Some(restate) => Restate::new(&restate.ingress)
                .endpoint(self.address)
                .register_with(&restate.admin)
                .into(),
            None => Embedded::new(self.data.path()).ingress(self.address).into(),
        };
        self.running = Some(app.start(engine).await.unwrap());
        if let Some(restate) = &self.restate {
            restate.configure(self.backend).await;
        }
    }

    pub async fn crash(&mut self) {
        if self.running.take().is_some() {
            let lock = || std::fs::File::create(self.data.path().join("lock")).unwrap().try_lock();
            eventually(async || {
                (lock().is_ok() && std::net::TcpStream::connect(self.address).is_err())
                    .then_some(())
            })
            .await;
        }
    }

    pub fn ingress(&self) -> String {
        self.restate
            .as_ref()
            .map_or(format!("http://{}", self.address), |restate| restate.ingress.clone())
    }

    pub async fn wait_for(&self, invocation: &InvocationId, status: Status) -> Option<String> {
        eventually(async || {
            let listed = self.invocations(1000).await.ok()?;
            listed
                .into_iter()
                .find(|it| it.id == *invocation && it.status == status)
                .map(|it| it.reason)
        })
        .await
    }
}

/// A client that goes through the HTTP ingress.
impl Deref for Served {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
