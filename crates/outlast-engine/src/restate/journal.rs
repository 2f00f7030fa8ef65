//! An attempt's side of a journal that Restate keeps, over one HTTP request.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    task::{Context, Poll},
    time::Duration,
};

use axum::{
    body::{Body, BodyDataStream},
    http::HeaderMap,
};
use bytes::Bytes;
use futures::{
    FutureExt, Stream, StreamExt, TryStreamExt,
    channel::{mpsc, oneshot},
};
use restate_sdk_shared_core::{
    self as core, AttachInvocationTarget, AwaitResponse, CoreVM, NonEmptyValue, NotificationHandle,
    PayloadOptions, RunExitResult, TerminalFailure, UnresolvedFuture, VM, VMOptions, VMResult,
    Value,
};
use tokio::time::{Instant, Interval, MissedTickBehavior};

use crate::{
    Error, Result,
    executor::Invocation,
    journal::{Command, Ending, Handle, Journal, Next, Outcome, Request, Ticket, since_epoch},
    payload,
};

/// Restate stops sending signals to an attempt that has been silent for its inactivity timeout,
/// and later aborts it. So one that is running a step keeps saying what it waits for.
const HEARTBEAT: Duration = Duration::from_millis(500);

pub(super) struct RestateJournal {
    vm: CoreVM,
    /// Absent once Restate has closed its side, which it does to ask for a suspension.
    input: Option<BodyDataStream>,
    output: mpsc::UnboundedSender<Bytes>,
    /// Completes when the response is dropped: the connection is gone.
    disconnected: oneshot::Receiver<Infallible>,
    heartbeat: Interval,
    /// Starting a step changes nothing, so that news can wait and travel with the step's result.
    has_urgent_output: bool,
}

impl RestateJournal {
    /// Reads the recorded journal. Returns it, the invocation, and the body of the response.
    pub async fn open(
        headers: HeaderMap,
        body: Body,
    ) -> Result<(Self, Invocation, impl Stream<Item = Result<Bytes, Infallible>>)> {
        let options = VMOptions {
            implicit_cancellation: core::ImplicitCancellationOption::Disabled,
            non_determinism_checks: core::NonDeterministicChecksOption::PayloadChecksDisabled,
            awaiting_on_policy: core::AwaitingOnPolicy::SendAlways,
            journal_mismatch_retry_behavior: core::JournalMismatchRetryBehavior::FailTerminally,
            ..VMOptions::default()
        };
        let refuse = |error: core::Error| Error::new(error.code(), error.message());
        let (output, response) = mpsc::unbounded();
        let (connected, disconnected) = oneshot::channel();
        let mut heartbeat = tokio::time::interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut journal = Self {
            vm: CoreVM::new(headers, options).map_err(refuse)?,
            input: Some(body.into_data_stream()),
            output,
            disconnected,
            heartbeat,
            has_urgent_output: false,
        };

        while let (false, Some(input)) =
            (journal.vm.is_ready_to_execute().map_err(refuse)?, &mut journal.input)
        {
            let chunk = input.next().await;
            journal.feed(chunk);
        }
        let core::Input { invocation_id, key, random_seed, input, .. } =
            journal.vm.sys_input().map_err(refuse)?;
        let invocation = Invocation { id: invocation_id.into(), key, seed: random_seed, input };
        let response = response.map(move |bytes| {
            let _held_by_the_response = &connected;
            Ok(bytes)
        });
        Ok((journal, invocation, response))
    }

    fn feed(&mut self, chunk: Option<Result<Bytes, axum::Error>>) {
        match chunk {
            Some(Ok(bytes)) => return self.vm.notify_input(bytes),
            Some(Err(error)) => {
                self.vm.notify_error(core::Error::internal(error.to_string()), None)
            }
            None => self.vm.notify_input_closed(),
        }
        self.input = None;
    }

    fn flush(&mut self) {
        self.has_urgent_output = false;
        let bytes = self.vm.take_output();
        if !bytes.is_empty() {
            let _ = self.output.unbounded_send(bytes);
        }
    }

    fn syscall(&mut self, command: Command) -> VMResult<Ticket> {
        let (vm, plain) = (&mut self.vm, PayloadOptions::default());
        let result = |handle: NotificationHandle| Ticket::result(handle.into());
        let nothing = |()| Ticket::default();
        match command {
            Command::Step { name } => vm.sys_run(name).map(|run| result(run.handle)),
            Command::Sleep { until } => {
                vm.sys_sleep(String::new(), since_epoch(until), None).map(result)
            }
            Command::Call(request) => {
                let (target, input) = target(request);
                let call = vm.sys_call(target, input, None, plain)?;
                let accepted = Some(call.invocation_id_notification_handle.into());
                Ok(Ticket { accepted, ..result(call.call_notification_handle) })
            }
            Command::Send { request, at } => {
                let (target, input) = target(request);
                let send = vm.sys_send(target, input, at.map(since_epoch), None, plain)?;
                Ok(Ticket {
                    accepted: Some(send.invocation_id_notification_handle.into()),
                    ..Ticket::default()
                })
            }
            Command::Attach(id) => vm
                .sys_attach_invocation(AttachInvocationTarget::InvocationId(id.to_string()))
                .map(result),
            Command::Cancel(id) => vm.sys_cancel_invocation(id.to_string()).map(nothing),
            Command::Signal { to, name, value } => vm
                .sys_complete_signal(to.to_string(), name, NonEmptyValue::Success(value))
                .map(nothing),
            Command::AwaitSignal { name } => vm.create_signal_handle(name).map(result),
            Command::Awakeable => vm
                .sys_awakeable()
                .map(|made| Ticket { awakeable_id: Some(made.id), ..result(made.handle) }),
            Command::CompleteAwakeable { id, outcome } => {
                vm.sys_complete_awakeable(id, value(outcome), plain).map(nothing)
            }
            Command::Get { key } => vm.sys_state_get(key, None, plain).map(result),
            Command::Keys => vm.sys_state_get_keys(None).map(result),
            Command::Set { key, value } => vm.sys_state_set(key, value, None, plain).map(nothing),
            Command::Clear { key } => vm.sys_state_clear(key, None).map(nothing),
            Command::ClearAll => vm.sys_state_clear_all(None).map(nothing),
            Command::AwaitPromise { name } => vm.sys_get_promise(name).map(result),
            Command::PeekPromise { name } => vm.sys_peek_promise(name).map(result),
            Command::CompletePromise { name, outcome } => {
                vm.sys_complete_promise(name, value(outcome), plain).map(result)
            }
        }
    }

    /// The first awaited completion that the state machine has reached.
    fn take_completion(&mut self, awaited: &BTreeSet<Handle>) -> Option<Next> {
        let &handle = awaited.iter().find(|&&handle| self.vm.is_completed(handle.into()))?;
        let outcome = match self.vm.take_notification(handle.into()).ok()?? {
            Value::Void => Ok(Bytes::new()),
            Value::Success(json) => Ok(json),
            Value::Failure(failure) => Err(Error::new(failure.code, failure.message)),
            Value::InvocationId(id) => payload::encode(&id),
            Value::StateKeys(keys) => payload::encode(&BTreeSet::from_iter(keys)),
        };
        Some(Next::Completed(handle, outcome))
    }
}

// When the state machine fails or suspends, it has written that to its output already.
impl Journal for RestateJournal {
    fn issue(&mut self, command: Command) -> Result<Ticket, Ending> {
        self.has_urgent_output |= !matches!(command, Command::Step { .. });
        self.syscall(command).map_err(|_| Ending::Detached)
    }

    fn record(&mut self, step: Handle, outcome: Outcome) {
        self.has_urgent_output = true;
        let result = match value(outcome) {
            NonEmptyValue::Success(json) => RunExitResult::Success(json),
            NonEmptyValue::Failure(failure) => RunExitResult::TerminalFailure(failure),
        };
        let _ = self.vm.propose_run_completion(step.into(), result, core::RetryPolicy::None);
    }

    fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        awaited: &BTreeSet<Handle>,
    ) -> Poll<Result<Next, Ending>> {
        while let Some(Poll::Ready(chunk)) =
            self.input.as_mut().map(|input| input.poll_next_unpin(cx))
        {
            self.feed(chunk);
        }
        if self.disconnected.poll_unpin(cx).is_ready() {
            return Poll::Ready(Err(Ending::Detached));
        }
        let any = awaited.iter().map(|&handle| UnresolvedFuture::Single(handle.into())).collect();
        match self.vm.do_await(UnresolvedFuture::FirstCompleted(any)) {
            Ok(AwaitResponse::AnyCompleted) => {
                Poll::Ready(self.take_completion(awaited).ok_or(Ending::Detached))
            }
            Ok(AwaitResponse::ExecuteRun(step)) => Poll::Ready(Ok(Next::RunStep(step.into()))),
            Ok(AwaitResponse::WaitingExternalProgress {
                waiting_run_proposal: step_is_running,
                ..
            }) => {
                while step_is_running && self.heartbeat.poll_tick(cx).is_ready() {
                    self.has_urgent_output = true;
                }
                if self.has_urgent_output || !step_is_running {
                    self.flush();
                }
                Poll::Pending
            }
            _ => Poll::Ready(Err(Ending::Detached)),
        }
    }

    fn close(mut self: Box<Self>, ending: Ending) {
        match ending {
            Ending::Finished(outcome) => {
                let _ = self
                    .vm
                    .sys_write_output(value(outcome), PayloadOptions::default())
                    .and_then(|()| self.vm.sys_end());
            }
            Ending::Parked(reason) => {
                self.vm.notify_error(
                    core::Error::new(reason.code(), reason.to_string()).with_should_pause(true),
                    None,
                );
            }
            Ending::ShuttingDown => {
                self.vm.notify_error(core::Error::new(503u16, "the process is shutting down"), None)
            }
            Ending::Detached => {}
        }
        self.flush();
        if let (Some(input), Ok(runtime)) = (self.input, tokio::runtime::Handle::try_current()) {
            // Dropping a request that is still open resets the stream, which can lose our last words.
            // A broken one repeats its error for ever, so the first must end this.
            let drained = input.try_for_each(async |_| Ok(()));
            runtime.spawn(tokio::time::timeout(Duration::from_secs(5), drained));
        }
    }
}

fn target(request: Request) -> (core::Target, Bytes) {
    let target = core::Target {
        service: request.address.service.into(),
        handler: request.address.handler.into(),
        key: request.address.key,
        idempotency_key: request.idempotency_key,
        scope: None,
        limit_key: None,
        headers: Vec::new(),
    };
    (target, request.input)
}

fn value(outcome: Outcome) -> NonEmptyValue {
    match outcome {
        Ok(json) => NonEmptyValue::Success(json),
        Err(error) => NonEmptyValue::Failure(TerminalFailure {
            code: error.code(),
            message: error.to_string(),
            metadata: Vec::new(),
        }),
    }
}
