//! Calls and sends to other handlers. Each is made exactly once, whatever crashes.

use std::{
    pin::Pin,
    task::{self, Poll},
    time::Duration,
};

use futures::FutureExt;
use serde::{Serialize, de::DeserializeOwned};

use super::Context;
use crate::{
    InvocationId, Operation, Result, Target,
    client::Purge,
    journal::{self, Command, Millis},
};

impl Context {
    /// Calls a handler. If this invocation is cancelled or killed meanwhile, so is that one.
    ///
    /// An exclusive handler that awaits an exclusive handler of its own key waits for ever.
    #[must_use = "use `send` if the result is not wanted"]
    pub fn call<I, O>(&self, target: impl Into<Target<I, O>>, input: &I) -> Call<O>
    where
        I: Serialize + 'static,
        O: DeserializeOwned,
    {
        let ticket = self.command(target.into().request(input).map(Command::Call));
        Call { result: self.operation(ticket.result), id: self.operation(ticket.accepted) }
    }

    /// Starts a handler without waiting for it. Await the returned operation only for its id.
    ///
    /// Cancelling this invocation leaves that one alone. Killing this one kills it too.
    pub fn send<I, O>(&self, target: impl Into<Target<I, O>>, input: &I) -> Operation<InvocationId>
    where
        I: Serialize + 'static,
    {
        self.send_at(None, target.into(), input)
    }

    /// Like [`send`](Self::send), but the handler starts after `delay`.
    pub fn send_after<I, O>(
        &self,
        delay: Duration,
        target: impl Into<Target<I, O>>,
        input: &I,
    ) -> Operation<InvocationId>
    where
        I: Serialize + 'static,
    {
        self.send_at(Some(journal::after(self.clock().millis(), delay)), target.into(), input)
    }

    fn send_at<I, O>(
        &self,
        at: Option<Millis>,
        target: Target<I, O>,
        input: &I,
    ) -> Operation<InvocationId>
    where
        I: Serialize + 'static,
    {
        let command = target.request(input).map(|request| Command::Send { request, at });
        self.operation(self.command(command).accepted)
    }

    /// Waits for the result of any invocation. It fails with 404 if that result has expired.
    #[must_use]
    pub fn attach<O: DeserializeOwned>(&self, invocation: &InvocationId) -> Operation<O> {
        self.issue(Ok(Command::Attach(invocation.clone())))
    }

    /// Asks an invocation to stop. Nothing happens if it has finished.
    pub fn cancel(&self, invocation: &InvocationId) {
        self.command(Ok(Command::Cancel(invocation.clone())));
    }

    /// Kills every invocation of one object, and forgets those that have finished: their inputs,
    /// journals, results and idempotency keys. Those of the handlers named in `spared` are left.
    ///
    /// On Restate this needs the admin API.
    #[must_use]
    pub fn purge(
        &self,
        object: &'static str,
        key: impl Into<String>,
        spared: &'static [&'static str],
    ) -> Operation<()> {
        let (client, purge) = (self.client(), Purge { object, key: key.into(), spared });
        self.step("purge", async move { client.0.purge(purge).await })
    }
}

/// A call in flight. Dropping it leaves the callee running.
pub struct Call<O> {
    result: Operation<O>,
    id: Operation<InvocationId>,
}

impl<O> Call<O> {
    /// The callee's id, with which to signal or cancel it.
    pub async fn id(&mut self) -> Result<InvocationId> {
        (&mut self.id).await
    }
}

impl<O> Future for Call<O> {
    type Output = Result<O>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result<O>> {
        self.result.poll_unpin(cx)
    }
}
