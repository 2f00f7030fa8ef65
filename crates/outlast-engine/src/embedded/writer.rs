//! The thread that owns the database: gather work, apply it, commit, then act.

use std::{
    collections::HashMap,
    mem,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use tokio::sync::{mpsc::UnboundedSender, oneshot};

use super::{
    database::Database,
    ids::Number,
    journal::{Completion, SqliteJournal},
    transaction::{Action, Transaction},
};
use crate::{
    Error, Result,
    app::Services,
    client::Answer,
    executor::Attempts,
    journal::{self, Millis},
};

/// Bounds the time that a commit keeps its first piece of work waiting.
const MAX_GROUP: usize = 1024;
/// Timers are in wall-clock time, which may jump.
const LONGEST_NAP: Duration = Duration::from_secs(60);
const RETRY_FAILED_COMMIT: Duration = Duration::from_millis(250);

/// A way to give the writer work.
#[derive(Clone)]
pub(super) struct Store {
    pub services: Arc<Services>,
    work: mpsc::Sender<Work>,
}

type Applied = rusqlite::Result<()>;

enum Work {
    /// From an attempt, which cannot go on without it. It is tried until it commits.
    Write(Box<dyn Fn(&mut Transaction<'_>) -> Applied + Send>),
    /// From a client, who is told if it does not commit.
    Ask(Box<dyn FnOnce(&mut Transaction<'_>) -> Applied + Send>, oneshot::Sender<Error>),
    Stop {
        cleanly: bool,
    },
}

impl Store {
    /// Starts the writer. Awaiting the future stops it; dropping that stops it as a crash would.
    pub fn start(
        database: Database,
        services: Arc<Services>,
        attempts: Attempts,
    ) -> Result<(Self, impl Future<Output = ()>)> {
        struct StopOnDrop(Store);
        impl Drop for StopOnDrop {
            fn drop(&mut self) {
                self.0.submit(Work::Stop { cleanly: false });
            }
        }

        let (work, queue) = mpsc::channel();
        let store = Self { services, work };
        let last_number = super::invocations::last_number(&database.connection)?;
        let writer = Writer {
            database,
            memory: Memory { last_number, next_timer: Some(0) },
            actor: Actor {
                store: store.clone(),
                attempts,
                runtime: tokio::runtime::Handle::current(),
                live: HashMap::new(),
                watchers: HashMap::new(),
            },
        };
        store.write(|transaction| transaction.recover());
        let (stopping, stopped) = oneshot::channel::<()>();
        thread::Builder::new().name("outlast-writer".into()).spawn(move || {
            writer.run(queue);
            drop(stopping);
        })?;

        let guard = StopOnDrop(store.clone());
        Ok((store, async move {
            guard.0.submit(Work::Stop { cleanly: true });
            let _ = stopped.await;
        }))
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

    fn submit(&self, work: Work) {
        // Once the writer has stopped, work is lost just as it is in a crash.
        let _ = self.work.send(work);
    }
}

pub(super) fn stopped() -> Error {
    Error::new(503, "the engine is shutting down")
}

/// What the writer remembers between transactions, to save it a query.
#[derive(Clone, Copy)]
pub(super) struct Memory {
    pub last_number: Number,
    pub next_timer: Option<Millis>,
}

struct Writer {
    database: Database,
    memory: Memory,
    actor: Actor,
}

impl Writer {
    fn run(mut self, queue: mpsc::Receiver<Work>) {
        let mut group = Vec::new();
        let mut failing = false;
        loop {
            if failing {
                thread::sleep(RETRY_FAILED_COMMIT);
            } else {
                group.extend(match self.memory.next_timer {
                    Some(due) => queue.recv_timeout(time_until(due).min(LONGEST_NAP)).ok(),
                    None => queue.recv().ok(),
                });
            }
            group.extend(queue.try_iter().take(MAX_GROUP));
            let stop = group.iter().any(|work| matches!(work, Work::Stop { .. }));
            let committed = self.commit(&mut group);
            match (&committed, failing) {
                (Ok(()), true) => tracing::info!("the database can be written again"),
                (Err(error), false) => {
                    tracing::error!("cannot write to the database, and will keep trying: {error}")
                }
                _ => {}
            }
            failing = committed.is_err();
            if stop {
                return;
            }
        }
    }

    /// Applies the group in one transaction. If that fails, what must be tried again stays in it.
    fn commit(&mut self, group: &mut Vec<Work>) -> Applied {
        let mut clients = Vec::new();
        let mut begun =
            Transaction::begin(&self.database.connection, &self.actor.store.services, self.memory);
        for work in mem::take(group) {
            let mut apply = |change: Box<dyn FnOnce(&mut Transaction<'_>) -> Applied + '_>| {
                if let Some(error) =
                    begun.as_mut().ok().and_then(|transaction| change(transaction).err())
                {
                    begun = Err(error);
                }
            };
            match work {
                Work::Write(change) => {
                    apply(Box::new(&change));
                    group.push(Work::Write(change));
                }
                Work::Ask(change, fail) => {
                    apply(change);
                    clients.push(fail);
                }
                Work::Stop { cleanly: true } => {
                    apply(Box::new(|transaction| transaction.forgive_crashes()))
                }
                Work::Stop { cleanly: false } => {}
            }
        }
        let (memory, actions) = begun.and_then(Transaction::commit).inspect_err(|error| {
            for client in clients {
                let _ = client.send(Error::new(503, format!("nothing was saved: {error}")));
            }
        })?;
        group.clear();
        self.memory = memory;
        actions.into_iter().for_each(|action| self.actor.act(action));
        Ok(())
    }
}

fn time_until(due: Millis) -> Duration {
    journal::since_epoch(due).saturating_sub(journal::since_epoch(journal::now()))
}

/// Does what committed transactions have decided.
struct Actor {
    store: Store,
    attempts: Attempts,
    runtime: tokio::runtime::Handle,
    /// Dropping a sender ends its attempt.
    live: HashMap<Number, UnboundedSender<Completion>>,
    watchers: HashMap<Number, Vec<oneshot::Sender<Answer>>>,
}

impl Actor {
    fn act(&mut self, action: Action) {
        match action {
            Action::Start(start) => {
                let (number, handler, invocation) =
                    (start.id.number, start.handler.clone(), start.invocation());
                let (journal, completions) = SqliteJournal::new(self.store.clone(), *start);
                self.live.insert(number, completions);
                let shelves = Arc::new(self.store.clone());
                self.attempts.start(&self.runtime, handler, invocation, Box::new(journal), shelves);
            }
            Action::Deliver(number, completion) => {
                if let Some(attempt) = self.live.get(&number) {
                    let _ = attempt.send(completion);
                }
            }
            Action::Evict(number) => drop(self.live.remove(&number)),
            Action::Watch(number, watcher) => {
                let watchers = self.watchers.entry(number).or_default();
                watchers.retain(|watcher| !watcher.is_closed());
                watchers.push(watcher);
            }
            Action::Finished(number, answer) => {
                self.live.remove(&number);
                for watcher in self.watchers.remove(&number).unwrap_or_default() {
                    let _ = watcher.send(answer.clone());
                }
            }
            Action::Reply(reply) => reply(),
        }
    }
}
