//! What comes of a run.

use std::{fmt, time::Duration};

use outlast_engine::Error;
use serde::{Deserialize, Serialize};

use crate::{ToolError, model::Usage};

/// What an agent said when it had finished.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    /// Its final text.
    pub text: String,
    /// Hermes's id for the conversation, which `hermes --resume` takes.
    pub session: Option<String>,
    /// What all the attempts cost, as far as the agent reported it.
    pub usage: Usage,
}

/// Why there is no answer. It converts to an [`Error`] with `?`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// What a caller would decide by.
    pub kind: FailureKind,
    /// The cause, with the end of what the program printed.
    pub message: String,
    /// What all the attempts cost, as far as the agent reported it.
    pub usage: Usage,
}

/// The ways that a run fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// Nothing ran: the program, its directory or a variable is missing, or the prompt is unusable.
    NotStarted,
    /// It ran, and did not finish its work.
    Failed,
    /// It was stopped at its timeout.
    TimedOut,
    /// A crash cut it off. It may have done any part of its work.
    OutcomeUnknown,
    /// The invocation was cancelled.
    Cancelled,
}

impl FailureKind {
    pub(super) fn may_pass(self) -> bool {
        !matches!(self, Self::NotStarted | Self::Cancelled)
    }
}

impl Failure {
    pub(super) fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), usage: Usage::default() }
    }

    pub(super) fn of(error: &Error) -> Self {
        let kind = if error.is_cancelled() { FailureKind::Cancelled } else { FailureKind::Failed };
        Self::new(kind, error.message())
    }

    pub(super) fn cut_off() -> Self {
        let why = "the agent was cut off by a restart, and may have done any part of its work";
        Self::new(FailureKind::OutcomeUnknown, why)
    }

    pub(super) fn timed_out(name: &str, timeout: Duration) -> Self {
        Self::new(FailureKind::TimedOut, format!("`{name}` did not finish within {timeout:?}"))
    }

    pub(super) fn after(self, usage: Usage) -> Self {
        Self { usage, ..self }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<Failure> for Error {
    fn from(Failure { kind, message, .. }: Failure) -> Self {
        let code = match kind {
            FailureKind::NotStarted => "not_started",
            FailureKind::Failed => "agent_failed",
            FailureKind::TimedOut => "timeout",
            FailureKind::OutcomeUnknown => "outcome_unknown",
            FailureKind::Cancelled => return Self::cancelled(),
        };
        ToolError::new(code, message).into_error()
    }
}
