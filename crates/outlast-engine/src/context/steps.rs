//! Steps: ordinary async work whose result is recorded.

use std::{
    pin::Pin,
    task::{self, Poll},
};

use futures::FutureExt;
use serde::{Serialize, de::DeserializeOwned};
use tokio_util::sync::CancellationToken;

use super::Context;
use crate::{Operation, Result, Retry, Transient, payload};

impl Context {
    /// Runs `work` and records its result, or its error. A replay returns that and skips the work.
    ///
    /// Steps start at once and overlap. If the process dies before the result is recorded, the
    /// work runs again. It cannot use this context.
    #[must_use = "dropping a step aborts it"]
    pub fn step<T, W>(&self, name: impl Into<String>, work: W) -> Operation<T>
    where
        T: Serialize + DeserializeOwned,
        W: Future<Output = Result<T>> + Send + 'static,
    {
        let work = work.map(|result| payload::encode(&result?));
        self.operation(self.attempt.issue_step(name.into(), work.boxed(), self.scope))
    }

    /// A step that can be asked to finish early, and still returns a result.
    #[must_use = "dropping a step aborts it"]
    pub fn stoppable_step<T, W>(
        &self,
        name: impl Into<String>,
        work: impl FnOnce(Stop) -> W,
    ) -> Step<T>
    where
        T: Serialize + DeserializeOwned,
        W: Future<Output = Result<T>> + Send + 'static,
    {
        let stop = Stop::default();
        Step { result: self.step(name, work(stop.clone())), stop }
    }

    /// Runs `work` as a step until it succeeds, fails with a 4xx error or is out of attempts.
    ///
    /// Each attempt is recorded and the waits between them are durable, so they may be long.
    pub async fn retry<T, W>(
        &self,
        name: &str,
        retry: Retry,
        mut work: impl FnMut() -> W,
    ) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
        W: Future<Output = Result<T>> + Send + 'static,
    {
        let mut delays = retry.delays();
        loop {
            let error = match self.step(name, work()).await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            match error.retry_after().and_then(|_| delays.next()) {
                Some(delay) => self.sleep(delay).await?,
                None => return Err(error),
            }
        }
    }
}

/// A request to finish early, made by a handler and seen by its step.
#[derive(Clone, Default)]
pub struct Stop(CancellationToken);

impl Stop {
    /// Makes the request.
    pub fn request(&self) {
        self.0.cancel();
    }

    /// Whether the request has been made.
    pub fn is_requested(&self) -> bool {
        self.0.is_cancelled()
    }

    /// Completes once the request has been made.
    pub async fn requested(&self) {
        self.0.cancelled().await;
    }

    /// Runs `work` to its end, or drops it and returns `None` when the request comes.
    pub async fn unless_stopped<W: Future>(&self, work: W) -> Option<W::Output> {
        self.0.run_until_cancelled(work).await
    }
}

/// A step from [`Context::stoppable_step`].
pub struct Step<T> {
    result: Operation<T>,
    stop: Stop,
}

impl<T> Step<T> {
    /// Asks the work to finish early. Await the step for what it had done by then.
    pub fn stop(&self) {
        self.stop.request();
    }
}

impl<T> Future for Step<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result<T>> {
        self.result.poll_unpin(cx)
    }
}
