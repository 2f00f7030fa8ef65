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

    /// On SQLite, the size of the file once the app has stopped. On Restate, of all journals and state.
    pub async fn stored_bytes(&mut self) -> u64 {
        let Some(restate) = &self.restate else {
            self.running.take().unwrap().shutdown().await;
            let database = rusqlite::Connection::open(self.data.path().join("outlast.db")).unwrap();
            let sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
            return database.query_row(sql, [], |row| row.get::<_, i64>(0)).unwrap() as u64;
        };
        let mut bytes = 0;
        for (column, table) in [("raw_length", "sys_journal"), ("value_length", "state")] {
            let query = serde_json::json!({ "query": format!("SELECT sum({column}) AS bytes FROM {table}") });
            let request = super::http()
                .post(format!("{}/query", restate.admin))
                .header("accept", "application/json");
            let answer: serde_json::Value =
                request.json(&query).send().await.unwrap().json().await.unwrap();
            bytes += answer["rows"][0]["bytes"].as_u64().unwrap_or_else(|| panic!("{answer}"));
        }
        bytes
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
