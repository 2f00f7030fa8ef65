use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;

use super::Attempt;
use crate::{Result, journal::Handle};

/// Something durable that a handler has started and may await.
///
/// It starts when it is made, not when it is first polled. Dropping a step aborts it. Anything
/// else carries on, unobserved.
pub struct Operation<T> {
    attempt: Arc<Attempt>,
    /// Absent if the attempt was already over.
    handle: Option<Handle>,
    decode: fn(Bytes) -> Result<T>,
}

impl<T> Operation<T> {
    pub(crate) fn new(
        attempt: Arc<Attempt>,
        handle: Option<Handle>,
        decode: fn(Bytes) -> Result<T>,
    ) -> Self {
        Self { attempt, handle, decode }
    }
}

impl<T> Future for Operation<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let Some(handle) = self.handle else { return Poll::Pending };
        self.attempt.poll_slot(handle, cx).map(|outcome| outcome.and_then(self.decode))
    }
}

impl<T> Drop for Operation<T> {
    fn drop(&mut self) {
        if let Some(handle) = self.handle {
            self.attempt.release_slot(handle);
        }
    }
}
