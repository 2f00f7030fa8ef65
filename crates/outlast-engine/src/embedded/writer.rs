//! The one writer of the database: gather work, apply it, commit, then act.

use std::{collections::HashMap, mem, sync::Arc, thread, time::Duration};

use rusqlite::Connection;
use tokio::{
    runtime,
    sync::{
        mpsc::{UnboundedReceiver, UnboundedSender},
        oneshot,
    },
    time::{sleep, timeout},
};

use super::{
    Simulation,
    database::Database,
    ids::Number,
    invocations,
    journal::{Completion, SqliteJournal},
    scrubbing::scrub,
    store::{Applied, Store, Work},
    transaction::{Action, Memory, Transaction},
};
use crate::{
    Client, Error, Result,
    app::Services,
    client::Answer,
    executor::{Attempts, Outside},
    journal::since_epoch,
};

/// Bounds the time that a commit keeps its first piece of work waiting.
const MAX_GROUP: usize = 1024;
/// Timers are in wall-clock time, which may jump.
const LONGEST_NAP: Duration = Duration::from_secs(60);
const RETRY_FAILED_COMMIT: Duration = Duration::from_millis(250);

/// Starts the writer. Awaiting the future stops it cleanly; dropping that stops it as a crash would.
pub(super) fn start(
    database: Database,
    simulation: Option<Simulation>,
    services: Services,
    attempts: Attempts,
) -> Result<(Store, impl Future<Output = ()>)> {
    struct StopOnDrop(Store);
    impl Drop for StopOnDrop {
        fn drop(&mut self) {
            self.0.submit(Work::Stop);
        }
    }

    let (store, queue) = Store::new(services);
    store.write(|transaction| transaction.recover());
    let last_number = invocations::last_number(&database.connection.lock())?;
    let actor = Actor {
        store: store.clone(),
        attempts,
        runtime: runtime::Handle::current(),
        live: HashMap::new(),
        watchers: HashMap::new(),
    };
    let is_simulated = simulation.is_some();
    let writer =
        Writer { database, simulation, memory: Memory { last_number, next_timer: Some(0) }, actor };
    let (stopping, stopped) = oneshot::channel::<()>();
    let write = async move {
        writer.run(queue).await;
        drop(stopping);
    };
    if is_simulated {
        tokio::spawn(write);
    } else {
        // SQLite blocks, so it gets a thread of its own.
        let runtime = runtime::Builder::new_current_thread().enable_time().build()?;
        thread::Builder::new()
            .name("outlast-writer".into())
            .spawn(move || runtime.block_on(write))?;
    }

    let guard = StopOnDrop(store.clone());
    Ok((store, async move {
        guard.0.write(|transaction| transaction.forgive_crashes());
        drop(guard);
        let _ = stopped.await;
    }))
}

struct Writer {
    database: Database,
    simulation: Option<Simulation>,
    memory: Memory,
    actor: Actor,
}

enum Failure {
    Sqlite(rusqlite::Error),
    SimulatedCrash,
}

impl Writer {
    async fn run(mut self, mut queue: UnboundedReceiver<Work>) {
        let mut group = Vec::new();
        let mut failing = false;
        loop {
            if failing {
                sleep(RETRY_FAILED_COMMIT).await;
            }
            let patience =
                if group.is_empty() { self.until_next_timer() } else { Some(Duration::ZERO) };
            let gather = queue.recv_many(&mut group, MAX_GROUP);
            match patience {
                Some(patience) => drop(timeout(patience.min(LONGEST_NAP), gather).await),
                None => drop(gather.await),
            }
            if group.is_empty() && self.until_next_timer() != Some(Duration::ZERO) {
                continue;
            }
            let stop = group.iter().any(|work| matches!(work, Work::Stop));
            let committed = self.commit(&mut group);
            match (&committed, failing) {
                (Err(Failure::SimulatedCrash), _) => return self.actor.attempts.abandon(),
                (Err(Failure::Sqlite(error)), false) => {
                    tracing::error!("cannot write to the database, and will keep trying: {error}")
                }
                (Ok(()), true) => tracing::info!("the database can be written again"),
                _ => {}
            }
            failing = committed.is_err();
            if stop {
                return;
            }
        }
    }

    fn until_next_timer(&self) -> Option<Duration> {
        let now = since_epoch(self.actor.attempts.clock.millis());
        self.memory.next_timer.map(|due| since_epoch(due).saturating_sub(now))
    }

    /// Applies the group in one transaction. If that fails, what must be tried again stays in it.
    fn commit(&mut self, group: &mut Vec<Work>) -> Result<(), Failure> {
        let connection = self.database.connection.lock();
        let now = self.actor.attempts.clock.millis();
        let mut begun =
            Transaction::begin(&connection, &self.actor.store.services, self.memory, now);
        let mut clients = Vec::new();
        for work in mem::take(group) {
            match work {
                Work::Write(change) => {
                    begun = begun.and_then(|transaction| with(transaction, &change));
                    group.push(Work::Write(change));
                }
                Work::Ask(change, fail) => {
                    begun = begun.and_then(|transaction| with(transaction, change));
                    clients.push(fail);
                }
                Work::Stop => {}
            }
        }

        self.crash_point()?;
        let (memory, actions) = begun.and_then(Transaction::commit).map_err(|error| {
            for client in clients {
                let _ = client.send(Error::new(503, format!("nothing was saved: {error}")));
            }
            Failure::Sqlite(error)
        })?;
        self.crash_point()?;

        group.clear();
        self.memory = memory;
        actions.into_iter().for_each(|action| self.actor.act(action, &connection));
        Ok(())
    }

    fn crash_point(&self) -> Result<(), Failure> {
        match self.simulation.as_ref().is_some_and(Simulation::crashes_here) {
            true => Err(Failure::SimulatedCrash),
            false => Ok(()),
        }
    }
}

fn with<'a>(
    mut transaction: Transaction<'a>,
    change: impl FnOnce(&mut Transaction<'_>) -> Applied,
) -> rusqlite::Result<Transaction<'a>> {
    change(&mut transaction).map(|()| transaction)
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
    fn act(&mut self, action: Action, connection: &Connection) {
        match action {
            Action::Start(start) => {
                let (number, handler, invocation) =
                    (start.id.number, start.handler.clone(), start.invocation());
                let (journal, completions) = SqliteJournal::new(self.store.clone(), *start);
                self.live.insert(number, completions);
                let store = Arc::new(self.store.clone());
                let outside = Outside { client: Client(store.clone()), shelves: store };
                self.attempts.start(&self.runtime, handler, invocation, Box::new(journal), outside);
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
            Action::Scrub(number) => {
                if let Err(error) = scrub(connection) {
                    tracing::error!("{error}");
                    self.answer(number, &Answer { id: None, outcome: Err(error) });
                }
            }
            Action::Finished(number, answer) => {
                self.live.remove(&number);
                self.answer(number, &answer);
            }
            Action::Reply(reply) => reply(),
        }
    }

    fn answer(&mut self, number: Number, answer: &Answer) {
        for watcher in self.watchers.remove(&number).unwrap_or_default() {
            let _ = watcher.send(answer.clone());
        }
    }
}
