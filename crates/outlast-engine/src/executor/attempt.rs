//! What the executor and the handler's context share: the journal, and the operations still open.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use bytes::Bytes;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use rand::{SeedableRng, rngs::ChaCha8Rng};
use tokio::task::AbortHandle;

use super::{Operation, wakeups::Wakeups};
use crate::{
    Client, Clock, Error, InvocationId, Result,
    handler::Spec,
    journal::{CANCEL, Command, Ending, Handle, Journal, Next, Outcome, Ticket},
    side_store::Shelves,
};

/// What an engine knows of an invocation before it runs.
pub(crate) struct Invocation {
    pub id: InvocationId,
    pub key: String,
    pub seed: u64,
    pub input: Bytes,
}

/// How steps reach the engine, past the journal.
#[derive(Clone)]
pub(crate) struct Outside {
    pub client: Client,
    pub shelves: Arc<dyn Shelves>,
}

/// Operations that are cancelled together. The default ones go when the invocation is cancelled.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Scope(u64);

pub(crate) struct Attempt {
    pub invocation: Invocation,
    pub spec: Spec,
    pub clock: Clock,
    pub outside: Outside,
    pub random: Mutex<ChaCha8Rng>,
    /// One operation for each signal name, since Restate never suspends on a name awaited twice.
    pub signals: Mutex<BTreeMap<String, Shared<Operation<Bytes>>>>,
    pub(super) wakeups: Arc<Wakeups>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Absent once the attempt is over. Its operations then stay pending for ever.
    journal: Option<Box<dyn Journal>>,
    /// An ending met while handler code ran, for the executor to act on.
    ending: Option<Ending>,
    commands: usize,
    scopes: u64,
    slots: BTreeMap<Handle, Slot>,
    /// Every open step, and every other open operation that has been polled.
    awaited: BTreeSet<Handle>,
    /// The slots of [`crate::Context::cancelled`], which are not in the journal.
    cancel_listeners: BTreeSet<Handle>,
    spawned: Vec<BoxFuture<'static, ()>>,
}

#[derive(Default)]
struct Slot {
    outcome: Option<Outcome>,
    waker: Option<Waker>,
    /// A step that has not started.
    work: Option<BoxFuture<'static, Outcome>>,
    /// A step that is running.
    task: Option<AbortHandle>,
    /// For a call: the slot of the callee's id.
    accepted: Option<Handle>,

    scope: Scope,
}

impl Attempt {
    pub(super) fn new(
        invocation: Invocation,
        spec: Spec,
        journal: Box<dyn Journal>,
        outside: Outside,
        clock: Clock,
    ) -> Self {
        let state = State { journal: Some(journal), awaited: [CANCEL].into(), ..State::default() };
        Self {
            random: Mutex::new(ChaCha8Rng::seed_from_u64(invocation.seed)),
            invocation,
            spec,
            clock,
            outside,
            signals: Mutex::default(),
            wakeups: Wakeups::new(),
            state: Mutex::new(state),
        }
    }

    /// Issues a command and opens a slot for each of its completions. A command that could not be
    /// made fails the invocation.
    pub fn issue(&self, command: Result<Command>, scope: Scope) -> Ticket {
        let state = &mut *self.state.lock();
        let (Some(journal), None) = (&mut state.journal, &state.ending) else {
            return Ticket::default();
        };
        self.assert_in_handler();
        let command = command.map_err(|error| Ending::Finished(Err(error)));
        let ticket = command.and_then(|command| journal.issue(command)).unwrap_or_else(|ending| {
            state.ending = Some(ending);
            Ticket::default()
        });
        state.commands += 1;
        if let Some(accepted) = ticket.accepted {
            state.slots.insert(accepted, Slot { scope, ..Slot::default() });
        }
        if let Some(result) = ticket.result {
            state
                .slots
                .insert(result, Slot { accepted: ticket.accepted, scope, ..Slot::default() });
        }
        ticket
    }

    pub fn issue_step(
        &self,
        name: String,
        work: BoxFuture<'static, Outcome>,
        scope: Scope,
    ) -> Option<Handle> {
        let handle = self.issue(Ok(Command::Step { name }), scope).result?;
        let mut state = self.state.lock();
        state.awaited.insert(handle);
        state.slots.get_mut(&handle)?.work = Some(work);
        Some(handle)
    }

    pub fn listen_for_cancellation(&self) -> Handle {
        let mut state = self.state.lock();
        // Engines count their handles up from zero.
        let handle = state.cancel_listeners.first().map_or(Handle::MAX, |lowest| lowest - 1);
        state.cancel_listeners.insert(handle);
        state.slots.insert(handle, Slot::default());
        handle
    }

    pub fn new_scope(&self) -> Scope {
        let mut state = self.state.lock();
        state.scopes += 1;
        Scope(state.scopes)
    }

    pub fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.assert_in_handler();
        self.state.lock().spawned.push(task);
        self.wakeups.wake_by_ref();
    }

    pub fn commands_issued(&self) -> usize {
        self.state.lock().commands
    }

    pub fn assert_in_handler(&self) {
        assert!(
            self.wakeups.is_inside(),
            "a `Context` works only in its handler's own code, not in a step or a tokio task"
        );
    }

    pub fn poll_slot(&self, handle: Handle, cx: &Context<'_>) -> Poll<Outcome> {
        let state = &mut *self.state.lock();
        let Some(slot) = state.slots.get_mut(&handle) else { return Poll::Pending };
        if let Some(outcome) = &slot.outcome {
            return Poll::Ready(outcome.clone());
        }
        slot.waker = Some(cx.waker().clone());
        if !state.cancel_listeners.contains(&handle) {
            state.awaited.insert(handle);
        }
        Poll::Pending
    }

    pub(super) fn release_slot(&self, handle: Handle) {
        let mut state = self.state.lock();
        state.abort_step(handle);
        state.awaited.remove(&handle);
        state.cancel_listeners.remove(&handle);
        let slot = state.slots.remove(&handle);
        // A step's work may own other operations, whose drops take this lock.
        drop(state);
        drop(slot);
    }

    pub(super) fn take_spawned(&self) -> Vec<BoxFuture<'static, ()>> {
        mem::take(&mut self.state.lock().spawned)
    }

    /// Whether anything that the journal could deliver would wake the handler.
    pub(super) fn is_waiting(&self) -> bool {
        let state = self.state.lock();
        state.awaited.iter().any(|&handle| handle != CANCEL || !state.cancel_listeners.is_empty())
    }

    pub(super) fn poll_journal(
        &self,
        cx: &mut Context<'_>,
        only: Option<&BTreeSet<Handle>>,
    ) -> Poll<Result<Next, Ending>> {
        let state = &mut *self.state.lock();
        match (state.ending.take(), &mut state.journal) {
            (None, Some(journal)) => journal.poll_next(cx, only.unwrap_or(&state.awaited)),
            (ending, _) => Poll::Ready(Err(ending.unwrap_or(Ending::Detached))),
        }
    }

    pub(super) fn start_step(
        &self,
        handle: Handle,
        spawn: impl FnOnce(BoxFuture<'static, Outcome>) -> AbortHandle,
    ) {
        let work = self.state.lock().slots.get_mut(&handle).and_then(|slot| slot.work.take());
        let task = work.map(spawn);
        self.state.lock().slots.entry(handle).and_modify(|slot| slot.task = task);
    }

    pub(super) fn record(&self, handle: Handle, outcome: Outcome) {
        self.state.lock().record(handle, outcome);
    }

    pub(super) fn peek(&self, handle: Handle) -> Option<Outcome> {
        self.state.lock().slots.get(&handle)?.outcome.clone()
    }

    pub(super) fn deliver(&self, handle: Handle, outcome: Outcome) {
        let mut state = self.state.lock();
        state.abort_step(handle);
        state.awaited.remove(&handle);
        let Some(slot) = state.slots.get_mut(&handle) else { return };
        slot.outcome = Some(outcome);
        let (waker, replayed_work) = (slot.waker.take(), slot.work.take());
        drop(state);
        self.wakeups.inside(|| {
            drop(replayed_work);
            waker.into_iter().for_each(Waker::wake);
        });
    }

    /// An invocation is cancelled once at most.
    pub(super) fn announce_cancellation(&self) {
        self.state.lock().awaited.remove(&CANCEL);
        let listeners = self.state.lock().cancel_listeners.clone();
        for &listener in listeners.iter().rev() {
            self.deliver(listener, Ok(Bytes::new()));
        }
    }

    /// The slots that hold, or will hold, the ids of the calls in flight.
    pub fn unfinished_calls(&self, scope: Scope) -> Vec<Handle> {
        let state = self.state.lock();
        let unfinished =
            state.slots.values().filter(|slot| slot.outcome.is_none() && slot.scope == scope);
        unfinished.filter_map(|slot| slot.accepted).collect()
    }

    pub fn fail_awaited(&self, scope: Scope, error: &Error) {
        let state = self.state.lock();
        let exposed =
            |handle: &Handle| state.slots.get(handle).is_some_and(|slot| slot.scope == scope);
        let awaited = Vec::from_iter(state.awaited.iter().copied().filter(exposed));
        drop(state);
        for handle in awaited {
            self.deliver(handle, Err(error.clone()));
        }
    }

    /// Closes the journal, and frees whatever refers back to this attempt.
    pub(super) fn close(&self, ending: Ending) {
        let state = mem::take(&mut *self.state.lock());
        let signals = mem::take(&mut *self.signals.lock());
        if let Some(journal) = state.journal {
            journal.close(state.ending.unwrap_or(ending));
        }
        drop(signals);
    }
}

impl State {
    fn record(&mut self, handle: Handle, outcome: Outcome) {
        let task = self.slots.get_mut(&handle).and_then(|slot| slot.task.take());
        if let (Some(_), Some(journal)) = (task, &mut self.journal) {
            journal.record(handle, outcome);
        }
    }

    fn abort_step(&mut self, handle: Handle) {
        if let Some(task) = self.slots.get(&handle).and_then(|slot| slot.task.as_ref()) {
            task.abort();
            self.record(handle, Err(Error::new(409, "the step was aborted")));
        }
    }
}
