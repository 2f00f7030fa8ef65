//! The narrow interface between the executor and an engine: issue a command, take the next completion.
//!
//! An engine promises two things. A completion is handed over only once it is durable. And given
//! the same commands and the same awaited handles, a replay hands over the same completions in
//! the same order.

use std::{
    collections::BTreeSet,
    task::{Context, Poll},
    time::{Duration, SystemTime},
};

use bytes::Bytes;

use crate::{Error, InvocationId, handler::Address};

/// One attempt's view of one invocation's journal.
pub(crate) trait Journal: Send {
    /// Appends a command or, during a replay, checks it against the recorded one.
    fn issue(&mut self, command: Command) -> Result<Ticket, Ending>;

    /// Offers the result of a step. It comes back as a completion once it is durable.
    fn record(&mut self, step: Handle, outcome: Outcome);

    /// The first completion among `awaited`, or else one of its steps that has yet to run.
    fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        awaited: &BTreeSet<Handle>,
    ) -> Poll<Result<Next, Ending>>;

    fn close(self: Box<Self>, ending: Ending);
}

/// Pairs a command with its completion.
pub(crate) type Handle = u32;

/// Completes when the invocation is cancelled. No command is needed to await it.
pub(crate) const CANCEL: Handle = 1;

/// A value as JSON (empty if there is none), or a failure.
pub(crate) type Outcome = Result<Bytes, Error>;

/// A call of a handler, not yet accepted.
#[derive(Clone)]
pub(crate) struct Request {
    pub address: Address,
    pub idempotency_key: Option<String>,
    pub input: Bytes,
}

pub(crate) enum Command {
    Step { name: String },
    Sleep { until: Millis },
    Call(Request),
    Send { request: Request, at: Option<Millis> },
    Attach(InvocationId),
    Cancel(InvocationId),
    Signal { to: InvocationId, name: String, value: Bytes },
    AwaitSignal { name: String },
    Awakeable,
    CompleteAwakeable { id: String, outcome: Outcome },
    Get { key: String },
    Keys,
    Set { key: String, value: Bytes },
    Clear { key: String },
    ClearAll,
    AwaitPromise { name: String },
    PeekPromise { name: String },
    CompletePromise { name: String, outcome: Outcome },
}

impl Command {
    #[cfg(feature = "embedded")]
    pub fn has_result(&self) -> bool {
        !matches!(
            self,
            Self::Send { .. }
                | Self::Cancel(_)
                | Self::Signal { .. }
                | Self::CompleteAwakeable { .. }
                | Self::Set { .. }
                | Self::Clear { .. }
                | Self::ClearAll
        )
    }
}

/// The completions that a command will have.
#[derive(Default)]
pub(crate) struct Ticket {
    pub result: Option<Handle>,
    /// For a call or a send: completes with the new invocation's id.
    pub accepted: Option<Handle>,
    pub awakeable_id: Option<String>,
}

impl Ticket {
    pub fn result(handle: Handle) -> Self {
        Self { result: Some(handle), ..Self::default() }
    }
}

pub(crate) enum Next {
    Completed(Handle, Outcome),
    RunStep(Handle),
}

/// Why an attempt is over.
pub(crate) enum Ending {
    /// The invocation has its result.
    Finished(Outcome),
    /// Running this code again would fail again, so it waits for an operator.
    Parked(Error),
    /// The process is stopping. Another attempt takes over.
    ShuttingDown,
    /// The engine ended it: it was suspended or killed, or the connection is gone.
    Detached,
}

/// Milliseconds since the Unix epoch.
pub(crate) type Millis = i64;

/// The end of the year 9999, past which Restate's clocks overflow.
const LATEST: Millis = 253_402_300_799_999;

pub(crate) fn millis(time: SystemTime) -> Millis {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    after(0, since_epoch)
}

pub(crate) fn after(start: Millis, delay: Duration) -> Millis {
    let delay = Millis::try_from(delay.as_millis()).unwrap_or(LATEST);
    start.saturating_add(delay).min(LATEST)
}

pub(crate) fn since_epoch(time: Millis) -> Duration {
    Duration::from_millis(time.unsigned_abs())
}
