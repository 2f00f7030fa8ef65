//! Waiting to be told something: signals, awakeables and workflow promises.

use std::{
    pin::Pin,
    task::{self, Poll},
};

use futures::FutureExt;
use serde::{Serialize, de::DeserializeOwned};

use super::Context;
use crate::{
    Error, InvocationId, Operation, Result, handler::ServiceKind, journal::Command, payload,
};

impl Context {
    /// Waits for the signal `name` to be sent to this invocation.
    ///
    /// A name carries one value: waiting again gives the same one. Number the names of a series,
    /// as in `wake0`, `wake1`.
    pub fn signal<T: DeserializeOwned>(
        &self,
        name: &str,
    ) -> impl Future<Output = Result<T>> + Unpin + use<T> {
        let mut signals = self.attempt.signals.lock();
        let signal = signals.entry(name.to_owned()).or_insert_with(|| {
            let ticket = self.command(Ok(Command::AwaitSignal { name: name.to_owned() }));
            Operation::new(self.attempt.clone(), ticket.result, Ok).shared()
        });
        signal.clone().map(|json| payload::decode(&json?))
    }

    /// Sends a signal. It is dropped if `to` has finished, and may be if it has yet to start.
    pub fn send_signal(&self, to: &InvocationId, name: impl Into<String>, value: &impl Serialize) {
        let (to, name) = (to.clone(), name.into());
        self.command(payload::encode(value).map(|value| Command::Signal { to, name, value }));
    }

    /// Makes something to wait for that anyone who is given its id can complete, even over HTTP.
    pub fn awakeable<T: DeserializeOwned>(&self) -> Awakeable<T> {
        let ticket = self.command(Ok(Command::Awakeable));
        Awakeable {
            id: ticket.awakeable_id.unwrap_or_default(),
            result: self.operation(ticket.result),
        }
    }

    /// Completes an awakeable with a value. The first completion wins.
    pub fn resolve_awakeable(&self, id: impl Into<String>, value: &impl Serialize) {
        let command = |value| Command::CompleteAwakeable { id: id.into(), outcome: Ok(value) };
        self.command(payload::encode(value).map(command));
    }

    /// Completes an awakeable with an error.
    pub fn reject_awakeable(&self, id: impl Into<String>, error: Error) {
        self.command(Ok(Command::CompleteAwakeable { id: id.into(), outcome: Err(error) }));
    }

    /// Waits for one of this workflow's promises.
    #[must_use]
    pub fn promise<T: DeserializeOwned>(&self, name: impl Into<String>) -> Operation<T> {
        self.on_workflow(Ok(Command::AwaitPromise { name: name.into() }))
    }

    /// The value of one of this workflow's promises, if it has one yet.
    #[must_use]
    pub fn peek_promise<T: DeserializeOwned>(
        &self,
        name: impl Into<String>,
    ) -> Operation<Option<T>> {
        let command = self.in_workflow().map(|()| Command::PeekPromise { name: name.into() });
        self.optional(self.command(command).result)
    }

    /// Gives a promise its value. This fails with 409 if it was completed before.
    pub fn resolve_promise(
        &self,
        name: impl Into<String>,
        value: &impl Serialize,
    ) -> Operation<()> {
        let command = |value| Command::CompletePromise { name: name.into(), outcome: Ok(value) };
        self.on_workflow(payload::encode(value).map(command))
    }

    /// Fails a promise. This fails with 409 if it was completed before.
    pub fn reject_promise(&self, name: impl Into<String>, error: Error) -> Operation<()> {
        self.on_workflow(Ok(Command::CompletePromise { name: name.into(), outcome: Err(error) }))
    }

    fn on_workflow<T: DeserializeOwned>(&self, command: Result<Command>) -> Operation<T> {
        self.issue(self.in_workflow().and(command))
    }

    fn in_workflow(&self) -> Result<()> {
        match self.attempt.spec.kind.service() {
            ServiceKind::Workflow => Ok(()),
            _ => Err(Error::internal("only a workflow has promises; use a signal or an awakeable")),
        }
    }
}

/// A value that will come from outside. Await it.
#[must_use]
pub struct Awakeable<T> {
    id: String,
    result: Operation<T>,
}

impl<T> Awakeable<T> {
    /// Whoever has this can complete it, at `POST /restate/awakeables/{id}/resolve` or `/reject`.
    pub fn id(&self) -> &str {
        &self.id
    }
}

impl<T> Future for Awakeable<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result<T>> {
        self.result.poll_unpin(cx)
    }
}
