//! Doing several things at once, in a way that replays.

use std::{
    pin::Pin,
    task::{self, Poll},
};

use futures::{
    FutureExt,
    future::{self, RemoteHandle},
};

use super::Context;

impl Context {
    /// Runs handler code beside the caller, until it ends, is dropped, or the handler returns.
    pub fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        let (task, handle) = task.remote_handle();
        self.attempt.spawn(task.boxed());
        Task(handle)
    }
}

/// Handler code started by [`Context::spawn`]. Await it for its result.
#[must_use = "dropping a task stops it"]
pub struct Task<T>(RemoteHandle<T>);

impl<T: 'static> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<T> {
        self.0.poll_unpin(cx)
    }
}

/// Waits for all, and returns their results in the order given.
pub async fn join<F: Future>(all: impl IntoIterator<Item = F>) -> Vec<F::Output> {
    future::join_all(all).await
}

/// Waits for the first to finish, returns its position and result, and drops the rest.
///
/// # Panics
///
/// If there is nothing to wait for.
pub async fn race<F: Future>(all: impl IntoIterator<Item = F>) -> (usize, F::Output) {
    let (result, position, _losers) = future::select_all(all.into_iter().map(Box::pin)).await;
    (position, result)
}
