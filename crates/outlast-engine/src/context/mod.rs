//! Everything that a handler may do, a file to each kind.

mod calls;
mod signals;
mod state;
mod steps;
mod tasks;

use std::{
    future::poll_fn,
    sync::Arc,
    time::{Duration, SystemTime},
};

use rand::{
    RngExt,
    distr::{Distribution, StandardUniform},
};
use serde::de::DeserializeOwned;

pub use self::{
    calls::Call,
    signals::Awakeable,
    steps::{Step, Stop},
    tasks::{Task, join, race},
};
use crate::{
    Client, Clock, Error, InvocationId, Operation, Result,
    executor::{Attempt, Outside, Scope},
    journal::{self, Command, Handle, Ticket},
    payload,
};

/// A handler's only way to reach the world, the clock and other handlers.
///
/// A handler is run again from the top after a crash or a long wait, so its own code must do the
/// same thing each time. Whatever could differ (I/O, time, randomness) goes through here, and is
/// recorded. Await nothing but what a context gives you.
#[derive(Clone)]
pub struct Context {
    attempt: Arc<Attempt>,
    scope: Scope,
}

impl Context {
    pub(crate) fn new(attempt: Arc<Attempt>) -> Self {
        Self { attempt, scope: Scope::default() }
    }

    /// The id of this call.
    pub fn invocation_id(&self) -> &InvocationId {
        &self.attempt.invocation.id
    }

    /// The name of the service, object or workflow.
    pub fn service(&self) -> &'static str {
        self.attempt.spec.service
    }

    /// The key of the object or workflow. It is empty in a service.
    pub fn key(&self) -> &str {
        &self.attempt.invocation.key
    }

    /// How many commands the handler has issued. A replay takes longer as this grows.
    pub fn journal_len(&self) -> usize {
        self.attempt.commands_issued()
    }

    /// The time, as it was when this line first ran.
    pub fn now(&self) -> Operation<SystemTime> {
        let clock = self.clock();
        self.step("now", async move { Ok(clock.now()) })
    }

    /// The clock, to move into a step.
    pub fn clock(&self) -> Clock {
        self.attempt.clock
    }

    /// A random value that is the same in every replay. It is not secret.
    pub fn random<T>(&self) -> T
    where
        StandardUniform: Distribution<T>,
    {
        self.attempt.assert_in_handler();
        self.attempt.random.lock().random()
    }

    /// Waits, for any length of time. A long wait holds no memory and needs no process.
    #[must_use = "a sleep does nothing unless it is awaited"]
    pub fn sleep(&self, time: Duration) -> Operation<()> {
        self.issue(Ok(Command::Sleep { until: journal::after(self.clock().millis(), time) }))
    }

    /// Waits until a time, which may have passed.
    #[must_use = "a sleep does nothing unless it is awaited"]
    pub fn sleep_until(&self, time: SystemTime) -> Operation<()> {
        self.issue(Ok(Command::Sleep { until: journal::millis(time) }))
    }

    /// A context whose operations cancellation leaves alone.
    ///
    /// Cancellation normally cancels the calls in flight, and fails everything awaited with
    /// [`Error::cancelled`]. Code that would rather wind down its own way
    /// uses this, and watches [`cancelled`](Self::cancelled).
    #[must_use]
    pub fn shielded(&self) -> Self {
        Self { attempt: self.attempt.clone(), scope: self.attempt.new_scope() }
    }

    /// Does to the operations of this context and its clones what cancellation does: cancels the
    /// calls in flight, and fails all that is awaited. Use it on a [`shielded`](Self::shielded)
    /// context, to stop one part of a handler and let it clean up.
    pub async fn cancel_operations(&self) {
        for accepted in self.attempt.unfinished_calls(self.scope) {
            let id = poll_fn(|cx| self.attempt.poll_slot(accepted, cx)).await;
            if let Ok(id) = id.and_then(|id| payload::decode(&id)) {
                self.cancel(&id);
            }
        }
        self.attempt.fail_awaited(self.scope, &Error::cancelled());
    }

    /// Completes when this invocation is cancelled, unless that has happened already.
    #[must_use]
    pub fn cancelled(&self) -> Operation<()> {
        self.operation(Some(self.attempt.listen_for_cancellation()))
    }

    /// A client of this engine, to move into a step. Its calls are not journaled.
    pub fn client(&self) -> Client {
        self.outside().client.clone()
    }

    pub(crate) fn outside(&self) -> &Outside {
        &self.attempt.outside
    }

    fn command(&self, command: Result<Command>) -> Ticket {
        self.attempt.issue(command, self.scope)
    }

    fn issue<T: DeserializeOwned>(&self, command: Result<Command>) -> Operation<T> {
        self.operation(self.command(command).result)
    }

    fn operation<T: DeserializeOwned>(&self, handle: Option<Handle>) -> Operation<T> {
        Operation::new(self.attempt.clone(), handle, |json| payload::decode(&json))
    }
}
