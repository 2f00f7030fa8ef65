//! What each command does. Its effect commits with its journal entry, so it happens exactly once.

use bytes::Bytes;
use rusqlite::Result;

use super::{
    ids::Id,
    invocations::{Record, not_found},
    journal::{Source, accepted_handle},
    timers::Job,
    transaction::Transaction,
};
use crate::{
    Error,
    client::Acceptance,
    journal::{Command, Handle, Outcome},
    payload,
};

impl Transaction<'_> {
    /// Carries out a command of the running invocation `me`. Its result goes to `handle`.
    pub fn apply(&mut self, me: &Record, handle: Handle, command: &Command) -> Result<()> {
        let number = me.id.number;
        match command {
            Command::Step { .. } | Command::AwaitSignal { .. } | Command::Awakeable => Ok(()),
            Command::Sleep { until } => self.set_timer(*until, number, Job::Wake(handle)),

            Command::Call(request) => {
                let accepted = self.accept(request, None, Some(number))?;
                self.complete(number, accepted_handle(handle), id_of(&accepted))?;
                match accepted {
                    Ok((_, Acceptance::PreviouslyAccepted))
                        if request.idempotency_key.is_none() =>
                    {
                        self.complete(number, handle, Err(workflow_has_run()))
                    }
                    Ok((callee, _)) => self.await_result(&callee, number, handle),
                    Err(error) => self.complete(number, handle, Err(error)),
                }
            }
            Command::Send { request, at } => {
                let accepted = self.accept(request, *at, Some(number))?;
                if let Err(error) = &accepted {
                    tracing::warn!("{} could not send to {}: {error}", me.address, request.address);
                }
                self.complete(number, accepted_handle(handle), id_of(&accepted))
            }
            Command::Attach(id) => match self.record_of(Id::parse(id))? {
                Some(other) => self.await_result(&other, number, handle),
                None => self.complete(number, handle, Err(not_found())),
            },
            Command::Cancel(id) => {
                self.record_of(Id::parse(id))?.map_or(Ok(()), |other| self.cancel(other))
            }
            Command::Signal { to, name, value } => {
                self.notify(self.record_of(Id::parse(to))?, Source::signal(name), Ok(value.clone()))
            }
            Command::CompleteAwakeable { id, outcome } => match Id::parse_awakeable(id) {
                Some((owner, index)) => self.complete_awakeable(owner, index, outcome.clone()),
                None => Ok(()),
            },

            Command::Get { key } => {
                let value = self.state(me).get(key)?.unwrap_or_default();
                self.complete(number, handle, Ok(value.into()))
            }
            Command::Keys => {
                let keys = payload::encode(&self.state(me).names()?);
                self.complete(number, handle, keys)
            }
            Command::Set { key, value } => self.state(me).set(key, value),
            Command::Clear { key } => self.state(me).clear(key),
            Command::ClearAll => self.state(me).clear_all(),

            Command::AwaitPromise { name } => self.await_promise(me, name, handle),
            Command::PeekPromise { name } => {
                let outcome = self.peek_promise(me, name)?.unwrap_or(Ok(Bytes::new()));
                self.complete(number, handle, outcome)
            }
            Command::CompletePromise { name, outcome } => {
                let told = self.complete_promise(me, name, outcome)?;
                self.complete(number, handle, told)
            }
        }
    }

    pub fn complete_awakeable(&mut self, owner: Id, index: u32, outcome: Outcome) -> Result<()> {
        self.notify(self.record_of(Some(owner))?, Source::awakeable(index), outcome)
    }
}

fn id_of(accepted: &crate::Result<(Record, Acceptance)>) -> Outcome {
    let (callee, _) = accepted.as_ref().map_err(Error::clone)?;
    payload::encode(&callee.id.public())
}

pub(super) fn workflow_has_run() -> Error {
    Error::new(409, "the workflow method was already invoked")
}

/// What a replay compares. Payloads are left out, so that code may add a field to what it sends.
pub(super) fn describe(command: &Command) -> String {
    match command {
        Command::Step { name } => format!("step {name}"),
        Command::Sleep { .. } => "sleep".into(),
        Command::Call(request) => format!("call {}", request.address),
        Command::Send { request, .. } => format!("send {}", request.address),
        Command::Attach(id) => format!("attach {id}"),
        Command::Cancel(id) => format!("cancel {id}"),
        Command::Signal { to, name, .. } => format!("signal {to} {name}"),
        Command::AwaitSignal { name } => format!("await signal {name}"),
        Command::Awakeable => "awakeable".into(),
        Command::CompleteAwakeable { id, .. } => format!("complete awakeable {id}"),
        Command::Get { key } => format!("get {key}"),
        Command::Keys => "get keys".into(),
        Command::Set { key, .. } => format!("set {key}"),
        Command::Clear { key } => format!("clear {key}"),
        Command::ClearAll => "clear all".into(),
        Command::AwaitPromise { name } => format!("await promise {name}"),
        Command::PeekPromise { name } => format!("peek promise {name}"),
        Command::CompletePromise { name, .. } => format!("complete promise {name}"),
    }
}
