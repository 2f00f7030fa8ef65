//! Which connection a request gets.
//!
//! Callers share one only if their credentials are the same. A session over HTTP can remember things,
//! so it belongs to one turn. A process and a stateless connection serve every turn.

#![expect(clippy::disallowed_methods, reason = "connections are made inside steps")]

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock, Weak, atomic::AtomicBool},
    time::Duration,
};

use futures::future::join_all;
use outlast_engine::{Context, Retry};
use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::Instant};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    Server,
    connection::Connection,
    failure::{Failure, Kind},
    secrets::{self, Resolved},
    server::Place,
};
use crate::TurnContext;

/// A turn may wait for weeks, or end on another replica, so its end cannot be relied on.
const MAX_IDLE: Duration = Duration::from_mins(30);
pub(super) const RETRY: Retry = Retry::attempts(3).first_delay(Duration::from_millis(100));

/// A server and its connections.
#[derive(Clone)]
pub(super) struct Link {
    pub server: Arc<Server>,
    pub pool: Arc<Pool>,
}

#[derive(Default)]
pub(super) struct Pool {
    slots: Mutex<BTreeMap<Key, Arc<Slot>>>,
    http: OnceLock<reqwest::Client>,
    /// Whether the last listing kept a turn waiting in vain.
    pub is_slow: AtomicBool,
}

type Key = (Owner, Resolved);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Everyone,
    Handlers,
    Turn(String),
}

struct Slot {
    connection: OnceCell<Arc<Connection>>,
    last_used: Mutex<Instant>,
    /// Gives up a connection that is still being opened.
    closing: CancellationToken,
    timer: OnceLock<AbortOnDropHandle<()>>,
}

/// Whom a request is for.
#[derive(Clone)]
pub(super) struct Caller {
    /// Of the object that it runs in.
    key: String,
    owner: Owner,
}

impl Caller {
    pub fn turn(cx: &TurnContext) -> Self {
        Self { key: cx.key().to_owned(), owner: Owner::Turn(cx.lineage()) }
    }

    pub fn handler(ctx: &Context) -> Self {
        Self { key: ctx.key().to_owned(), owner: Owner::Handlers }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Deadline {
    start: Instant,
    patience: Duration,
}

impl Deadline {
    pub fn after(patience: Duration) -> Self {
        Self { start: Instant::now(), patience }
    }

    pub fn left(self) -> Duration {
        self.patience.saturating_sub(self.start.elapsed())
    }

    async fn limit<T>(self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let ended = tokio::time::timeout(self.left(), work).await;
        ended.unwrap_or_else(|_| Err(Failure::too_slow(self.patience)))
    }
}

impl Link {
    pub fn new(server: Server) -> Self {
        Self { server: Arc::new(server), pool: Arc::default() }
    }

    /// A live connection, with the credentials as they are now.
    pub async fn connect(
        &self,
        caller: &Caller,
        deadline: Deadline,
    ) -> Result<Arc<Connection>, Failure> {
        deadline.limit(self.find_or_open(caller)).await.map_err(Failure::before_sending)
    }

    async fn find_or_open(&self, caller: &Caller) -> Result<Arc<Connection>, Failure> {
        let resolved = secrets::resolve(&self.server, &caller.key).await?;
        let is_process = matches!(resolved.place, Place::Stdio(_));
        let (shared, own) = ((Owner::Everyone, resolved.clone()), (caller.owner.clone(), resolved));
        let may_share = !self.server.is_per_turn;
        // Whether a server over HTTP keeps sessions is known only once it has answered.
        let is_shared = may_share && (is_process || self.pool.slots.lock().contains_key(&shared));
        let key = if is_shared { &shared } else { &own };

        if let Some(connection) = self.pool.slot(key).connection.get() {
            if connection.is_alive().await? {
                return Ok(connection.clone());
            }
            self.forget(connection);
        }
        let slot = self.pool.slot(key);
        let open = async || {
            let opening = Connection::open(&key.1, self.server.protocol, &self.pool.http);
            let opened = slot.closing.run_until_cancelled(opening).await;
            opened.ok_or_else(|| Failure::new(Kind::Rejected, "it was being closed"))?.map(Arc::new)
        };
        let connection = slot.connection.get_or_try_init(open).await?.clone();
        if is_shared && connection.has_session {
            // It has been replaced by a server of the older kind.
            self.pool.hand_over(&shared, own);
        } else if may_share && !is_shared && !connection.has_session {
            self.pool.hand_over(&own, shared);
        }
        Ok(connection)
    }

    /// Awaits a request on `connection`. If its failure casts doubt on that, the next one connects afresh.
    pub async fn request<T>(
        &self,
        connection: &Arc<Connection>,
        deadline: Deadline,
        request: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        deadline.limit(request).await.inspect_err(|failure| {
            if !matches!(failure.kind, Kind::Declined | Kind::Faulted | Kind::Unreachable) {
                self.forget(connection);
            }
        })
    }

    /// It closes once the calls that are using it have ended.
    fn forget(&self, connection: &Arc<Connection>) {
        let holds_it =
            |slot: &Slot| slot.connection.get().is_some_and(|it| Arc::ptr_eq(it, connection));
        self.pool.slots.lock().retain(|_, slot| !holds_it(slot));
    }

    /// Closes what belongs to this caller alone.
    pub fn release(&self, caller: &Caller) {
        self.pool.slots.lock().retain(|(owner, _), _| *owner != caller.owner);
    }

    pub async fn close(&self) {
        let slots = std::mem::take(&mut *self.pool.slots.lock());
        let close = async |slot: Arc<Slot>| {
            slot.closing.cancel();
            // This waits for whoever is opening it.
            let opened = slot.connection.get_or_try_init(async || Err(())).await.cloned();
            drop(slot);
            if let Ok(connection) = opened {
                connection.close().await;
            }
        };
        join_all(slots.into_values().map(close)).await;
    }
}

impl Pool {
    fn slot(self: &Arc<Self>, key: &Key) -> Arc<Slot> {
        let mut slots = self.slots.lock();
        let slot = slots.entry(key.clone()).or_insert_with(|| {
            let slot = Arc::new(Slot {
                connection: OnceCell::new(),
                last_used: Mutex::new(Instant::now()),
                closing: CancellationToken::new(),
                timer: OnceLock::new(),
            });
            let timer = tokio::spawn(close_when_idle(Arc::downgrade(self), Arc::downgrade(&slot)));
            slot.timer.get_or_init(|| AbortOnDropHandle::new(timer));
            slot
        });
        *slot.last_used.lock() = Instant::now();
        slot.clone()
    }

    fn hand_over(&self, from: &Key, to: Key) {
        let mut slots = self.slots.lock();
        if let Some(slot) = slots.remove(from) {
            slots.insert(to, slot);
        }
    }
}

async fn close_when_idle(pool: Weak<Pool>, slot: Weak<Slot>) {
    let idle_at = || Some(*slot.upgrade()?.last_used.lock() + MAX_IDLE);
    while let Some(time) = idle_at().filter(|time| *time > Instant::now()) {
        tokio::time::sleep_until(time).await;
    }
    if let Some(pool) = pool.upgrade() {
        pool.slots.lock().retain(|_, it| Arc::as_ptr(it) != slot.as_ptr());
    }
}
