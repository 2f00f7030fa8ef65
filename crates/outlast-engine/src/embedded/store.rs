//! How the rest of the process gives the writer work.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::transaction::{Action, Transaction};
use crate::{Error, Result, app::Services};

#[derive(Clone)]
pub(super) struct Store {
    pub services: Arc<Services>,
    work: mpsc::UnboundedSender<Work>,
}

pub(super) type Applied = rusqlite::Result<()>;

pub(super) enum Work {
    /// From an attempt, which cannot go on without it. It is tried until it commits.
    Write(Box<dyn Fn(&mut Transaction<'_>) -> Applied + Send>),
    /// From a client, who is told if it does not commit.
    Ask(Box<dyn FnOnce(&mut Transaction<'_>) -> Applied + Send>, oneshot::Sender<Error>),
    Stop,
}

impl Store {
    pub fn new(services: Services) -> (Self, mpsc::UnboundedReceiver<Work>) {
        let (work, queue) = mpsc::unbounded_channel();
        (Self { services: Arc::new(services), work }, queue)
    }

    pub fn write(&self, change: impl Fn(&mut Transaction<'_>) -> Applied + Send + 'static) {
        self.submit(Work::Write(Box::new(change)));
    }

    /// Runs `change`, and returns what it returned once that is committed.
    pub async fn ask<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Transaction<'_>) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, replied) = oneshot::channel();
        let (fail, failed) = oneshot::channel();
        let apply = move |transaction: &mut Transaction<'_>| {
            let value = change(transaction)?;
            transaction.then(Action::Reply(Box::new(move || drop(reply.send(value)))));
            Ok(())
        };
        self.submit(Work::Ask(Box::new(apply), fail));
        match replied.await {
            Ok(value) => Ok(value),
            Err(_) => Err(failed.await.unwrap_or_else(|_| stopped())),
        }
    }

    pub fn submit(&self, work: Work) {
        // Once the writer has stopped, work is lost just as it is in a crash.
        let _ = self.work.send(work);
    }
}

pub(super) fn stopped() -> Error {
    Error::new(503, "the engine is shutting down")
}
