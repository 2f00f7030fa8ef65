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
mod scrubbing;
mod simulation;
mod state;
mod store;
mod timers;
mod transaction;
mod writer;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use futures::FutureExt;

use self::database::Database;
pub use self::simulation::Simulation;
use crate::{
    Client, Clock, Engine, Error, Result, Running,
    app::Services,
    executor::Attempts,
    http::{Access, Listener, Proxy},
};

/// The engine that runs inside your process and keeps everything in one directory.
///
/// One process owns the directory at a time. To run on several machines, use Restate.
#[must_use]
pub struct Embedded {
    storage: Storage,
    ingress: Option<SocketAddr>,
    token: Option<String>,
    proxy: Option<Proxy>,
}

enum Storage {
    Directory(PathBuf),
    Simulated(Simulation),
}

impl Embedded {
    /// An engine on `directory`, which is made if need be. It opens no port unless told to.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self::on(Storage::Directory(directory.into()))
    }

    fn on(storage: Storage) -> Self {
        Self { storage, ingress: None, token: None, proxy: None }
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

    /// The reverse proxy through which the ingress is reached, if there is one.
    pub fn behind(mut self, proxy: Option<Proxy>) -> Self {
        self.proxy = proxy;
        self
    }

    /// Copies the database, as it is at one moment, into the new data directory `to`. The engine
    /// may be running meanwhile. This blocks.
    pub fn backup(&self, to: &Path) -> Result<()> {
        match &self.storage {
            Storage::Directory(directory) => database::backup(directory, to),
            Storage::Simulated(_) => Err(Error::internal("a simulation has no files")),
        }
    }

    pub(crate) fn start(self, services: Services) -> Result<Running> {
        let access =
            self.ingress.map(|address| Access::new(address, self.token.as_deref())).transpose()?;
        let access = access.map(|access| access.behind(self.proxy));
        let (database, clock, simulation) = match self.storage {
            Storage::Directory(directory) => (Database::open(&directory)?, Clock::default(), None),
            Storage::Simulated(simulation) => {
                (simulation.database.clone(), simulation.clock, Some(simulation))
            }
        };
        let listener =
            self.ingress.map(|address| Listener::bind("ingress address", address)).transpose()?;

        let attempts = Attempts::new(clock);
        let (store, closed) = writer::start(database, simulation, services, attempts.clone())?;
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
