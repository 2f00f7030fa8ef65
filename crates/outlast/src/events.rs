//! Progress events: what a turn is doing, told to your handler as it happens.

use outlast_engine::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    AgentBuilder, Approval, Decision, Problem, ToolUse,
    approval::is_client_request,
    compaction::CompactionCause,
    hooks::hook,
    log::Record,
    run::Call,
    session::{CallStatus, Delivery},
    tool::ToolResult,
};

/// Something that has happened in a turn. See [`AgentBuilder::on_progress`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum ProgressEvent {
    /// The model is being asked.
    Step {
        /// Counts from 1.
        step: u32,
    },
    /// A call has begun, though hooks and approvals may yet stop it.
    ToolStarted {
        /// The call.
        call: ToolUse,
        /// Its tool's fixed label.
        label: Option<String>,
    },
    /// A call has a new label for people to read. The model never sees it.
    ToolLabelled {
        /// The call.
        call_id: String,
        /// The label.
        label: String,
    },
    /// A durable tool has reported something, or a sub-agent has had an event of its own.
    ToolProgress {
        /// The call.
        call_id: String,
        /// The report, or the event.
        value: Value,
    },
    /// A call has its real result.
    ToolFinished {
        /// The call.
        call_id: String,
        /// Its tool.
        name: String,
        /// How it ended.
        status: CallStatus,
        /// Its output, or the preview of a large one.
        output: Option<String>,
        /// Why it has none.
        error: Option<Problem>,
    },
    /// Something waits for a person.
    ApprovalOpened {
        /// What they are asked.
        approval: Approval,
    },
    /// It has been decided, has expired, or is no longer wanted.
    ApprovalClosed {
        /// Which one.
        approval_id: String,
        /// What holds.
        decision: Decision,
    },
    /// A steer has been taken in.
    Steered {
        /// Its text, after any hook.
        message: String,
        /// Its data.
        data: Option<Value>,
    },
    /// A message has been turned away.
    Refused {
        /// Why.
        reason: String,
        /// Its data.
        data: Option<Value>,
    },
    /// Another agent has the turn.
    HandedOff {
        /// The name of the tool that led to it.
        tool: String,
    },
    /// The model sees less of the conversation from here.
    Compacted {
        /// Why.
        cause: CompactionCause,
        /// Whether a summary stands for what was left out.
        summarized: bool,
    },
    /// No summary could be had, so the conversation is as it was.
    SummaryFailed {
        /// Why.
        error: String,
    },
}

impl ProgressEvent {
    pub(crate) fn finished(call: &Call, result: &ToolResult) -> Self {
        Self::ToolFinished {
            call_id: call.id.clone(),
            name: call.name.clone(),
            status: CallStatus::of(result),
            output: result.output().map(|output| output.text().to_owned()),
            error: result.problem().cloned(),
        }
    }

    pub(crate) fn of(record: &Record) -> Option<Self> {
        Some(match record {
            Record::Message(input) if input.delivery == Delivery::Steer => {
                Self::Steered { message: input.text.clone(), data: input.data.clone() }
            }
            Record::Refused { reason, data, .. } => {
                Self::Refused { reason: reason.clone(), data: data.clone() }
            }
            Record::ApprovalOpened { approval, .. } if !approval.is_for_client() => {
                Self::ApprovalOpened { approval: approval.clone() }
            }
            Record::ApprovalClosed { id, decision, .. } if !is_client_request(id) => {
                Self::ApprovalClosed { approval_id: id.clone(), decision: decision.clone() }
            }
            Record::HandedOff { tool } => Self::HandedOff { tool: tool.clone() },
            Record::Compacted(it) => {
                Self::Compacted { cause: it.cause, summarized: it.summary.is_some() }
            }
            Record::SummaryFailed { error, .. } => Self::SummaryFailed { error: error.clone() },
            _ => return None,
        })
    }
}

impl AgentBuilder {
    /// Awaits `listener` for each event, in order. If it fails, so does the turn.
    ///
    /// It is handler code, and a replay gives it every event again. So publish through the context,
    /// as with [`Context::send`].
    pub fn on_progress<F>(
        mut self,
        listener: impl Fn(Context, ProgressEvent) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.definition.hooks.on_progress.push(hook(listener));
        self
    }
}
