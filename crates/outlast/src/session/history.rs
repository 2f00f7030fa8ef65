//! The history that clients read, as derived from the log.
//!
//! Sequence numbers come from counting, so how many entries each record makes is part of the
//! stored format.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{ClientToolCall, DelegatedBy, Delivered, Resolution};
use crate::{
    Approval, CompactionCause, Ending, StopCause, TurnId,
    approval::is_client_request,
    log::{Judgement, Record, Replied},
    millis,
    model::{ToolCall, Usage},
    tool::{Problem, ToolResult, clip},
};

const MAX_OUTPUT_CHARS: usize = 2_000;
const MAX_INPUT_CHARS: usize = 4_000;

/// Which part of the history to read.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReadHistory {
    /// The first entry wanted. They are numbered from 1, with no gaps.
    pub from_sequence: u64,
    /// How many at most, from 1 to 100.
    pub limit: usize,
}

impl Default for ReadHistory {
    fn default() -> Self {
        Self { from_sequence: 1, limit: 50 }
    }
}

/// A page of the history. Only an empty one means that there is no more.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    /// The entries, oldest first.
    pub entries: Vec<Numbered>,
    /// Where the next page starts.
    pub next_sequence: u64,
}

/// An entry and its place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Numbered {
    /// Its place.
    pub sequence: u64,
    /// When it happened, in milliseconds since 1970.
    pub at: u64,
    /// The entry, which never changes.
    pub entry: Entry,
}

/// One thing that happened in a conversation.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "camelCase", rename_all_fields = "camelCase")]
#[expect(missing_docs, reason = "the fields are described in docs/http-api.md")]
pub enum Entry {
    /// A person's message, once a turn has taken it.
    User {
        text: String,
        delivery: Delivery,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        attachments: Vec<Attached>,
        #[serde(skip_serializing_if = "Option::is_none")]
        delegated_by: Option<DelegatedBy>,
        /// If it had been queued.
        #[serde(skip_serializing_if = "Option::is_none")]
        message_id: Option<u64>,
    },
    /// A turn's last word: its answer, its summary or its error.
    Assistant {
        text: String,
        turn_id: TurnId,
        status: TurnStatus,
        usage: Usage,
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning: Option<String>,
    },
    /// Anything else.
    Event(Event),
}

impl Entry {
    /// The turn whose work it tells of. A message, and how it came in, names none.
    pub fn turn_id(&self) -> Option<&str> {
        use Event::*;
        match self {
            Self::Assistant { turn_id, .. }
            | Self::Event(
                Interrupt { turn_id, .. }
                | Stop { turn_id, .. }
                | Steer { turn_id, .. }
                | Progress { turn_id, .. }
                | Activity { turn_id, .. }
                | Partial { turn_id, .. }
                | Tools { turn_id, .. }
                | ApprovalRequest(crate::Approval { turn_id, .. })
                | Approval { turn_id, .. }
                | ApprovalCancelled { turn_id, .. }
                | ClientToolRequest(ClientToolCall { turn_id, .. })
                | Refused { turn_id, .. }
                | Handoff { turn_id, .. }
                | Continued { turn_id, .. },
            ) => Some(turn_id.as_str()),
            Self::Event(Other(fields)) => fields.get("turnId")?.as_str(),
            Self::User { .. } | Self::Event(Dispatch { .. } | Delivery(_)) => None,
        }
    }
}

/// A file that came with a message.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the names say it")]
pub struct Attached {
    pub name: String,
    pub media_type: String,
    pub bytes: usize,
}

/// What happened along the way.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are described in docs/http-api.md")]
pub enum Event {
    /// The turn was interrupted. If its invocation was `cancelled`, no summary follows.
    Interrupt {
        turn_id: TurnId,
        reason: String,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        cancelled: bool,
    },
    /// The turn reached a limit.
    Stop { turn_id: TurnId, cause: StopCause, reason: String },
    /// The queued messages just before opened a turn.
    Dispatch { queued_messages: usize },
    /// The turn took in a steer, and this many queued messages with it.
    Steer { turn_id: TurnId, queued_messages: usize },
    /// What the turn is doing.
    Progress { turn_id: TurnId, phase: Phase, message: String },
    /// What the model said beside its tool calls.
    Activity { turn_id: TurnId, step: u32, message: String },
    /// What it had said when the turn was interrupted.
    Partial { turn_id: TurnId, step: u32, message: String },
    /// Tool calls started or finished. When the model's own start, the last three are about its reply.
    Tools {
        turn_id: TurnId,
        step: u32,
        phase: ToolPhase,
        calls: Vec<CallReport>,
        #[serde(skip_serializing_if = "Option::is_none")]
        model: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        usage: Option<Usage>,
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning: Option<String>,
    },
    /// Something waits for a person.
    ApprovalRequest(Approval),
    /// They decided.
    Approval {
        approval_id: String,
        turn_id: TurnId,
        question: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        guardrail_id: Option<String>,
        decision: Resolution,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
    /// Nobody did: it expired, or is no longer wanted.
    ApprovalCancelled { approval_id: String, turn_id: TurnId, reason: String },
    /// A call waits for the client to run it.
    ClientToolRequest(ClientToolCall),
    /// A hook turned a message away. Its text is not kept.
    Refused { turn_id: TurnId, message_id: u64, reason: String },
    /// Another agent has the turn, by way of this tool.
    Handoff { turn_id: TurnId, tool: String },
    /// New code could not replay the turn, and carried it on from its log.
    Continued { turn_id: TurnId, reason: String },
    /// The message that follows came from a program.
    Delivery(Delivered),
    /// One that a tool has [added](crate::CallContext::add_to_history), or that a newer version knows.
    #[serde(untagged)]
    Other(Map<String, Value>),
}

/// How a message was accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    /// It started a turn.
    Turn,
    /// It steered one.
    Steer,
    /// It waited for one.
    Queued,
}

/// Which [`Ending`] a turn had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "see `Ending`")]
pub enum TurnStatus {
    Completed,
    Interrupted,
    Stopped,
    Failed,
}

/// What a turn is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Asking the model.
    Thinking,
    /// Waiting for an operation in the background, or for a person.
    Waiting,
    /// Ending early.
    Finalizing,
}

/// Which end of some calls an event marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names say it")]
pub enum ToolPhase {
    Started,
    Finished,
}

/// One tool call, in an [`Event::Tools`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CallReport {
    /// Unique in the conversation.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// The tool's label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    /// When it starts: its arguments, unless they are longer than 4,000 characters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Value>,
    /// When it finishes: how.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<CallStatus>,
    /// When it succeeds: the first 2,000 characters of its output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// When it fails or is cancelled: why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Problem>,
    /// When it finishes: when, in milliseconds since 1970.
    #[serde(rename = "finishedAt", skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<u64>,
}

/// How a call finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallStatus {
    /// It has an output.
    Succeeded,
    /// It has an error, or was denied.
    Failed,
    /// It goes on in the background. A later event has its real end.
    Pending,
    /// It was stopped.
    Cancelled,
}

impl CallStatus {
    pub(crate) fn of(result: &ToolResult) -> Self {
        match result {
            ToolResult::Succeeded(_) => Self::Succeeded,
            ToolResult::Failed(_) | ToolResult::Denied(_) => Self::Failed,
            ToolResult::Pending => Self::Pending,
            ToolResult::Cancelled(_) => Self::Cancelled,
        }
    }
}

impl CallReport {
    /// The id of the call that made this one, such as a program. The model's own calls have none.
    pub fn caller(&self) -> Option<&str> {
        Some(self.id.rsplit_once(':')?.0)
    }

    pub(crate) fn started(id: &str, name: &str, summary: Option<String>, arguments: &str) -> Self {
        let is_short = arguments.chars().nth(MAX_INPUT_CHARS).is_none();
        let input = is_short.then(|| serde_json::from_str(arguments).ok()).flatten();
        Self { id: id.to_owned(), name: name.to_owned(), summary, input, ..Self::default() }
    }

    pub(crate) fn finished(
        id: &str,
        name: &str,
        summary: Option<String>,
        result: &ToolResult,
    ) -> Self {
        let (status, error) = (Some(CallStatus::of(result)), result.problem().map(Problem::brief));
        Self {
            id: id.to_owned(),
            name: name.to_owned(),
            summary,
            status,
            error,
            output: result.output().map(|it| clip(it.text().to_owned(), MAX_OUTPUT_CHARS)),
            ..Self::default()
        }
    }
}

/// What one record leaves for those that follow it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Cursor {
    pub turn: TurnId,
    /// The latest time that the log has told of.
    pub at: u64,
}

/// The entries that a record makes.
pub(super) fn entries(record: &Record, Cursor { turn, at }: &mut Cursor) -> Vec<Entry> {
    *at = match record {
        Record::Began { at, .. } | Record::Proposed { at, .. } => millis(*at),
        Record::Replied(replied) => millis(replied.at),
        Record::At(at) => *at,
        _ => 0,
    }
    .max(*at);
    let turn_id = turn.clone();
    let tools = |turn_id, step, phase, calls| Event::Tools {
        turn_id,
        step,
        phase,
        calls,
        model: None,
        usage: None,
        reasoning: None,
    };
    let event = match record {
        Record::Began { turn: id, .. } => {
            *turn = id.clone();
            return Vec::new();
        }
        Record::Compacted(compaction) if compaction.cause == CompactionCause::BetweenTurns => {
            return Vec::new();
        }
        Record::Imported(_)
        | Record::At(_)
        | Record::Proposed { .. }
        | Record::Granted { .. }
        | Record::Settled { .. }
        | Record::Briefed { .. }
        | Record::Corrected { .. }
        | Record::Overflowed
        | Record::Rejected
        | Record::SummaryFailed { .. }
        | Record::Started { .. }
        | Record::Returned { .. }
        | Record::Spent(_)
        | Record::Found { .. }
        | Record::Concluded(_) => return Vec::new(),
        Record::Refused { number, reason, .. } => {
            Event::Refused { turn_id, message_id: *number, reason: reason.clone() }
        }
        Record::HandedOff { tool } => Event::Handoff { turn_id, tool: tool.clone() },
        Record::ApprovalOpened { approval, .. }
            if let Some(call) = ClientToolCall::of(approval) =>
        {
            Event::ClientToolRequest(call)
        }
        Record::ApprovalClosed { id, .. } if is_client_request(id) => return Vec::new(),
        Record::ApprovalOpened { approval, asker: None } => {
            let waiting = Event::Progress {
                turn_id,
                phase: Phase::Waiting,
                message: "Waiting for approval".into(),
            };
            return [Event::ApprovalRequest(approval.clone()), waiting].map(Entry::Event).into();
        }
        Record::ApprovalOpened { approval, .. } => Event::ApprovalRequest(approval.clone()),
        Record::ApprovalClosed { id, decision, withdrawn: true, .. } => Event::ApprovalCancelled {
            approval_id: id.clone(),
            turn_id,
            reason: decision.reason.clone().unwrap_or_default(),
        },
        Record::ApprovalClosed { id, question, guardrail_id, decision, .. } => Event::Approval {
            approval_id: id.clone(),
            turn_id,
            question: question.clone(),
            guardrail_id: guardrail_id.clone(),
            decision: if decision.approved { Resolution::Approved } else { Resolution::Rejected },
            reason: decision.reason.clone(),
        },
        Record::NestedStarted { step, call } => {
            tools(turn_id, *step, ToolPhase::Started, vec![call.clone()])
        }
        Record::UnknownBelow { step, started, call } => {
            let phases = [(ToolPhase::Started, started), (ToolPhase::Finished, call)];
            let event = |(phase, call): (_, &CallReport)| {
                tools(turn.clone(), *step, phase, vec![call.clone()])
            };
            return phases.map(event).map(Entry::Event).into();
        }
        Record::Message(input) => {
            let (text, delegated_by) = (input.text.clone(), input.delegated_by.clone());
            let message = Entry::User {
                text,
                delivery: input.delivery,
                attachments: input.attached(),
                delegated_by,
                message_id: (input.delivery == Delivery::Queued).then_some(input.number),
            };
            return input
                .source
                .clone()
                .map(|it| Entry::Event(Event::Delivery(it)))
                .into_iter()
                .chain([message])
                .collect();
        }
        Record::Event(fields) => Event::Other(fields.clone()),
        Record::Replied(replied) => {
            return reply_events(replied, turn).into_iter().map(Entry::Event).collect();
        }
        Record::Ended { ending, usage, reasoning } => {
            return ending_entries(ending.clone(), *usage, reasoning.clone(), turn);
        }
        Record::Compacted(_) => Event::Progress {
            turn_id,
            phase: Phase::Thinking,
            message: "Shortened the conversation to fit the model".into(),
        },
        Record::Dispatched { queued } => Event::Dispatch { queued_messages: *queued },
        Record::Steered { queued } => Event::Steer { turn_id, queued_messages: *queued },
        Record::Thinking => {
            Event::Progress { turn_id, phase: Phase::Thinking, message: "Thinking".into() }
        }
        Record::SummingUp { .. } => {
            Event::Progress { turn_id, phase: Phase::Finalizing, message: "Summing up".into() }
        }
        Record::BatchFinished { step, calls } => {
            tools(turn_id, *step, ToolPhase::Finished, calls.clone())
        }
        Record::OperationFinished { step, call, .. } | Record::NestedFinished { step, call } => {
            tools(turn_id, *step, ToolPhase::Finished, vec![call.clone()])
        }
        Record::Continued { reason } => Event::Continued { turn_id, reason: reason.clone() },
    };
    vec![Entry::Event(event)]
}

fn reply_events(replied: &Replied, turn: &TurnId) -> Vec<Event> {
    let (Replied { reply, judgement, .. }, turn_id, step) = (replied, turn.clone(), replied.step);
    let said = Some(reply.text.trim().to_owned()).filter(|text| !text.is_empty());
    match judgement {
        Judgement::Calls { labels } => {
            let started = |(call, label): (&ToolCall, &Option<String>)| {
                CallReport::started(&call.id, &call.name, label.clone(), &call.arguments)
            };
            let activity =
                said.map(|message| Event::Activity { turn_id: turn.clone(), step, message });
            let tools = Event::Tools {
                turn_id,
                step,
                phase: ToolPhase::Started,
                calls: reply.calls.iter().zip(labels).map(started).collect(),
                model: Some(reply.model.clone()),
                usage: Some(reply.usage),
                reasoning: replied.reasoning(),
            };
            activity.into_iter().chain([tools]).collect()
        }
        Judgement::Early => vec![Event::Progress {
            turn_id,
            phase: Phase::Waiting,
            message: "Waiting for an operation".into(),
        }],
        Judgement::CutShort => {
            Vec::from_iter(said.map(|message| Event::Partial { turn_id, step, message }))
        }
        Judgement::Answer(_)
        | Judgement::Summary
        | Judgement::NoSummary
        | Judgement::OverBudget
        | Judgement::Outdated
        | Judgement::Unusable { .. } => Vec::new(),
    }
}

fn ending_entries(
    ending: Ending,
    usage: Usage,
    reasoning: Option<String>,
    turn: &TurnId,
) -> Vec<Entry> {
    let turn_id = turn.clone();
    let (boundary, text, status) = match ending {
        Ending::Completed { response, .. } => (None, Some(response), TurnStatus::Completed),
        Ending::Failed { error, .. } => (None, Some(error), TurnStatus::Failed),
        Ending::Stopped { cause, reason, response } => {
            (Some(Event::Stop { turn_id, cause, reason }), Some(response), TurnStatus::Stopped)
        }
        Ending::Interrupted { reason, response } => (
            Some(Event::Interrupt { turn_id, reason, cancelled: response.is_none() }),
            response,
            TurnStatus::Interrupted,
        ),
    };
    let last_word =
        text.map(|text| Entry::Assistant { text, turn_id: turn.clone(), status, usage, reasoning });
    boundary.map(Entry::Event).into_iter().chain(last_word).collect()
}
