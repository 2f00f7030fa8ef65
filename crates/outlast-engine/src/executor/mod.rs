//! The deterministic executor: one attempt at one invocation, on either engine.
//!
//! It polls the handler until nothing in it can move, delivers exactly one completion, and
//! repeats. Completions come in journal order, so a replay takes every branch and wins every race
//! as the first run did. Steps run beside the handler as tokio tasks.

mod attempt;
mod operation;
mod wakeups;

use std::{
    collections::BTreeSet,
    convert::Infallible,
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    sync::Arc,
    task::{self, Poll, Waker, ready},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::task::{JoinSet, coop};
use tokio_util::{
    sync::{CancellationToken, WaitForCancellationFutureOwned},
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

pub(crate) use self::attempt::{Attempt, Invocation, Outside, Scope};
pub use self::operation::Operation;
use crate::{
    Clock, Context, Error,
    app::Bound,
    journal::{CANCEL, Command, Ending, Handle, Journal, Next, Outcome},
    payload,
};

/// What all the attempts of one process share.
#[derive(Clone)]
pub(crate) struct Attempts {
    pub clock: Clock,
    all: TaskTracker,
    steps: TaskTracker,
    stop: CancellationToken,
}

impl Attempts {
    pub fn new(clock: Clock) -> Self {
        Self {
            clock,
            all: TaskTracker::new(),
            steps: TaskTracker::new(),
            stop: CancellationToken::new(),
        }
    }
    pub fn start(
        &self,
        runtime: &tokio::runtime::Handle,
        handler: Arc<Bound>,
        invocation: Invocation,
        journal: Box<dyn Journal>,
        outside: Outside,
    ) {
        let input = invocation.input.clone();
        let attempt =
            Arc::new(Attempt::new(invocation, handler.spec, journal, outside, self.clock));
        let context = Context::new(attempt.clone());
        let executor = Executor {
            attempt,
            handler: coop::unconstrained(async move { (handler.run)(context, input).await })
                .boxed(),
            spawned: FuturesUnordered::new(),
            steps: JoinSet::new(),
            all_steps: self.steps.clone(),
            stop: Box::pin(self.stop.clone().cancelled_owned()),
        };
        self.all.spawn_on(executor.run(), runtime);
    }

    /// Starts no more steps, and waits until those that are running have their results recorded.
    pub async fn drain(&self) {
        self.steps.close();
        self.steps.wait().await;
    }

    /// Tells every attempt to end where it stands.
    pub fn abandon(&self) {
        self.stop.cancel();
    }

    /// Ends every attempt where it stands.
    pub async fn stop(&self) {
        self.abandon();
        self.all.close();
        self.all.wait().await;
    }
}

struct Executor {
    attempt: Arc<Attempt>,
    handler: BoxFuture<'static, Outcome>,
    spawned: FuturesUnordered<BoxFuture<'static, ()>>,
    steps: JoinSet<(Handle, Outcome, TaskTrackerToken)>,
    all_steps: TaskTracker,
    stop: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl Executor {
    async fn run(mut self) {
        let Err(ending) = self.deliver_completions().await;
        self.attempt.close(ending);
    }

    async fn deliver_completions(&mut self) -> Result<Infallible, Ending> {
        let waker = Waker::from(self.attempt.wakeups.clone());
        loop {
            self.poll_handler(&waker)?;
            match poll_fn(|cx| self.poll_completion(cx, None)).await? {
                (CANCEL, _) => self.cancel().await?,
                (handle, outcome) => self.attempt.deliver(handle, outcome),
            }
            // A long replay must not starve the other tasks of this thread.
            coop::consume_budget().await;
        }
    }

    /// Runs the handler and its spawned tasks until none of them can move.
    fn poll_handler(&mut self, waker: &Waker) -> Result<(), Ending> {
        let mut cx = task::Context::from_waker(waker);
        let wakeups = &self.attempt.wakeups;
        let until_quiet = AssertUnwindSafe(|| {
            while wakeups.take() {
                if let Poll::Ready(outcome) = self.handler.poll_unpin(&mut cx) {
                    return Some(outcome);
                }
                self.spawned.extend(self.attempt.take_spawned());
                while let Poll::Ready(Some(())) = self.spawned.poll_next_unpin(&mut cx) {}
            }
            None
        });
        match wakeups.inside(|| catch_unwind(until_quiet)) {
            Ok(None) if self.attempt.is_waiting() => Ok(()),
            Ok(None) => Err(not_durable()),
            Ok(Some(outcome)) => Err(Ending::Finished(outcome)),
            Err(panic) => {
                let error = Error::from_panic("the handler", &*panic);
                Err(match self.attempt.spec.may_park {
                    true => Ending::Parked(error),
                    false => Ending::Finished(Err(error)),
                })
            }
        }
    }

    /// Starts and records steps until the journal has a completion: any awaited one, or `only` these.
    fn poll_completion(
        &mut self,
        cx: &mut task::Context<'_>,
        only: Option<&BTreeSet<Handle>>,
    ) -> Poll<Result<(Handle, Outcome), Ending>> {
        if self.attempt.wakeups.came_from_outside(cx) {
            return Poll::Ready(Err(not_durable()));
        }
        loop {
            while let Poll::Ready(Some(finished)) = self.steps.poll_join_next(cx) {
                // An error is a step that the handler dropped, which was recorded then.
                if let Ok((handle, outcome, _running)) = finished {
                    self.attempt.record(handle, outcome);
                }
            }
            if self.stop.poll_unpin(cx).is_ready() {
                return Poll::Ready(Err(Ending::ShuttingDown));
            }
            match ready!(self.attempt.poll_journal(cx, only))? {
                Next::Completed(handle, outcome) => return Poll::Ready(Ok((handle, outcome))),
                Next::RunStep(handle) => self.start_step(handle),
            }
        }
    }

    fn start_step(&mut self, handle: Handle) {
        let running = self.all_steps.token();
        if self.all_steps.is_closed() {
            return;
        }
        self.attempt.start_step(handle, |work| {
            self.steps.spawn(AssertUnwindSafe(work).catch_unwind().map(move |result| {
                let outcome =
                    result.unwrap_or_else(|panic| Err(Error::from_panic("the step", &*panic)));
                (handle, outcome, running)
            }))
        });
    }

    /// Cancels the calls in flight and fails every wait, apart from those that are shielded.
    async fn cancel(&mut self) -> Result<(), Ending> {
        self.attempt.announce_cancellation();
        for accepted in self.attempt.unfinished_calls(Scope::default()) {
            let id = match self.attempt.peek(accepted) {
                Some(id) => id,
                None => {
                    let only = BTreeSet::from([accepted]);
                    let (_, id) = poll_fn(|cx| self.poll_completion(cx, Some(&only))).await?;
                    self.attempt.deliver(accepted, id.clone());
                    id
                }
            };
            if let Ok(id) = id.and_then(|id| payload::decode(&id)) {
                self.attempt
                    .wakeups
                    .inside(|| self.attempt.issue(Ok(Command::Cancel(id)), Scope::default()));
            }
        }
        self.attempt.fail_awaited(Scope::default(), &Error::cancelled());
        Ok(())
    }
}

impl Drop for Executor {
    /// The journal closes before the handler drops, or its running steps would be recorded as aborted.
    fn drop(&mut self) {
        self.attempt.close(Ending::ShuttingDown);
    }
}

fn not_durable() -> Ending {
    Ending::Finished(Err(Error::internal(
        "the handler awaited something that is not durable, such as a timer, a socket or a \
         channel; move that work into `ctx.step`, or use `ctx.sleep`",
    )))
}
