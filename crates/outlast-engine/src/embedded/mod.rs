//! The embedded engine: one process, one SQLite file.
//!
//! One thread owns the database. It applies whatever work is waiting in one transaction, commits,
//! and only then acts: it answers clients, delivers completions and starts attempts. So nothing
//! is seen before it is on disk, and a thousand busy invocations share each sync.

mod commands;
mod database;
mod ids;
mod ingress;
mod invocations;
mod journal;
mod promises;
mod recovery;
mod routes;
mod state;
mod timers;
mod transaction;
mod writer;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use futures::FutureExt;

use self::{database::Database, writer::Store};
use crate::{
    Client, Engine, Result, Running,
    app::Services,
    executor::Attempts,
    http::{Access, Listener},
};

/// The engine that runs inside your process and keeps everything in one directory.
///
/// One process owns the directory at a time. To run on several machines, use Restate.
#[must_use]
pub struct Embedded {
    directory: PathBuf,
    ingress: Option<SocketAddr>,
    token: Option<String>,
}

impl Embedded {
    /// An engine on `directory`, which is made if need be. It opens no port unless told to.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into(), ingress: None, token: None }
    }

    /// Answers Restate's ingress routes on `address`. Beyond loopback this needs a token.
    pub fn ingress(mut self, address: SocketAddr) -> Self {
        self.ingress = Some(address);
        self
    }

    /// The bearer token that every request to the ingress must show.
    pub fn token(mut self, token: Option<String>) -> Self {
        self.token = token;
        self
    }

    /// Copies the database, as it is at one moment, into the new data directory `to`. The engine
    /// may be running meanwhile. This blocks.
    pub fn backup(&self, to: &Path) -> Result<()> {
        database::backup(&self.directory, to)
    }

    pub(crate) fn start(self, services: Services) -> Result<Running> {
        let access =
            self.ingress.map(|address| Access::new(address, self.token.as_deref())).transpose()?;
        let database = Database::open(&self.directory)?;
        let listener =
            self.ingress.map(|address| Listener::bind("ingress address", address)).transpose()?;

        let attempts = Attempts::default();
        let (store, closed) = Store::start(database, Arc::new(services), attempts.clone())?;
        let server = (listener.zip(access))
            .map(|(listener, access)| listener.serve(access.guard(routes::router(store.clone()))));
        Ok(Running { client: Client(Arc::new(store)), attempts, server, close: closed.boxed() })
    }
}

impl From<Embedded> for Engine {
    fn from(embedded: Embedded) -> Self {
        Self::Embedded(embedded)
    }
}
