//! The one log of a conversation: each message, reply and result, as it lands.
//!
//! Everything else is derived from it: what the model sees, where the turn stands, and the history
//! that clients read. That is why new code can carry on a turn that it cannot replay. These records
//! are stored, so changing them means a new format version.

use std::time::SystemTime;

use outlast_engine::InvocationId;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    Approval, Decision, Ending, Output, TurnId,
    budget::Spent,
    compaction::Compaction,
    model::{File, Message, Reply, Usage},
    session::{Attached, CallReport, DelegatedBy, Delivered, Delivery},
    tool::{ToolResult, clip},
};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Record {
    /// A conversation that was held elsewhere.
    Imported(Vec<Message>),
    /// All that follows belongs to this turn.
    Began {
        turn: TurnId,
        at: SystemTime,
    },
    /// What the sources of tools have to tell the model.
    Briefed {
        text: String,
    },
    /// The time, where the record that follows has none of its own.
    At(u64),
    Message(Box<Input>),
    /// A hook turned away the message with this number. Its text is not kept.
    Refused {
        number: u64,
        reason: String,
        data: Option<Value>,
    },
    /// The messages just before came from the queue, and opened the turn.
    Dispatched {
        queued: usize,
    },
    /// The message just before was a steer, and brought this many from the queue with it.
    Steered {
        queued: usize,
    },
    /// The model is being shown everything up to here.
    Thinking,
    /// A person is being asked about this reply, so it must outlive the invocation.
    Proposed {
        reply: Box<Reply>,
        at: SystemTime,
    },
    Replied(Box<Replied>),
    /// A request, or a tool's final value, was turned down. The model is told why.
    Corrected {
        why: String,
    },
    /// The model refused the conversation as too long.
    Overflowed,
    /// The provider objected to the request, so from here it sees no earlier files or signatures.
    Rejected,
    /// From here the model sees less of the conversation.
    Compacted(Compaction),
    SummaryFailed {
        error: String,
        usage: Usage,
    },
    /// A call that claims nothing may have taken effect from here on.
    Started {
        call: String,
        /// The invocation that does its work, once that is known.
        child: Option<InvocationId>,
    },
    /// The result of the call at this position in the last reply.
    Returned {
        position: usize,
        result: ToolResult,
    },
    /// Every call of the last reply has a result.
    BatchFinished {
        step: u32,
        calls: Vec<CallReport>,
    },
    /// The real result of a call that had returned as pending.
    OperationFinished {
        step: u32,
        call: CallReport,
        result: ToolResult,
    },
    /// A tool has called another. The model sees neither the call nor its result.
    NestedStarted {
        step: u32,
        call: CallReport,
    },
    NestedFinished {
        step: u32,
        call: CallReport,
    },
    /// A call of a sub-agent's, whose outcome is unknown. Its others are not in this log.
    UnknownBelow {
        step: u32,
        started: CallReport,
        call: CallReport,
    },
    ApprovalOpened {
        approval: Approval,
        /// The call that waits for it. A hook outside any call has none.
        asker: Option<String>,
    },
    ApprovalClosed {
        id: String,
        question: String,
        guardrail_id: Option<String>,
        decision: Decision,
        /// Nobody decided: it expired, or is no longer wanted.
        withdrawn: bool,
    },
    /// A search has found these tools, which are on offer from here.
    Found {
        tools: Vec<String>,
    },
    /// A tool has added an event to the history.
    Event(Map<String, Value>),
    /// So much of the budget is held for a task.
    Granted {
        call: String,
        slice: Spent,
    },
    /// It is held no longer.
    Settled {
        call: String,
    },
    /// By a sub-agent, a task or a hook.
    Spent(Spent),
    /// The agent behind this tool has the turn from here.
    HandedOff {
        tool: String,
    },
    /// A tool's output is the turn's answer.
    Concluded(Ending),
    /// The turn is ending early. The model is told why, and asked to sum up.
    SummingUp {
        why: String,
    },
    /// The journal no longer replayed, so a new invocation took the turn on from here.
    Continued {
        reason: String,
    },
    Ended {
        ending: Ending,
        usage: Usage,
        /// That of its last word.
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning: Option<String>,
    },
}

impl Record {
    /// What it takes out of the budget.
    pub fn spent(&self) -> Option<Spent> {
        match self {
            Self::Replied(replied) => Some(Spent {
                steps: (!matches!(replied.judgement, Judgement::Summary | Judgement::NoSummary))
                    .into(),
                tool_calls: match &replied.judgement {
                    Judgement::Calls { labels } => labels.len() as u64,
                    _ => 0,
                },
                usage: replied.reply.usage,
            }),
            Self::Compacted(Compaction { usage, .. }) | Self::SummaryFailed { usage, .. } => {
                Some(Spent { usage: *usage, ..Spent::default() })
            }
            Self::NestedStarted { .. } => Some(Spent { tool_calls: 1, ..Spent::default() }),
            Self::Spent(spent) => Some(*spent),
            _ => None,
        }
    }

    /// The number of the message that it logs or refuses.
    pub fn message_number(&self) -> Option<u64> {
        match self {
            Self::Message(input) => Some(input.number),
            Self::Refused { number, .. } => Some(*number),
            _ => None,
        }
    }

    /// Has it look for its files with `owner`. Returns all that it refers to in the side store.
    pub fn move_to(&mut self, owner: &str) -> Vec<String> {
        match self {
            Self::Message(input) => input.move_to(owner),
            Self::Returned { result, .. } | Self::OperationFinished { result, .. } => {
                Vec::from_iter(result.output().and_then(Output::blob))
            }
            _ => Vec::new(),
        }
    }
}

/// A message from a person.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Input {
    /// Counts up in each conversation, and messages are logged in this order.
    pub number: u64,
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<File>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Value>,
    pub delivery: Delivery,
    /// It came too late to steer, and was queued.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_steer: bool,
    /// Absent if a person sent it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Delivered>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delegated_by: Option<DelegatedBy>,
    /// For the keeper, until the message opens a turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choices: Option<Value>,
}

impl Input {
    pub fn new(number: u64, text: String, delivery: Delivery) -> Self {
        Self {
            number,
            text,
            delivery,
            files: Vec::new(),
            data: None,
            was_steer: false,
            source: None,
            delegated_by: None,
            choices: None,
        }
    }

    /// Only a person's steer takes the place of a decision that they have been asked for.
    pub fn is_a_persons_steer(&self) -> bool {
        self.delivery == Delivery::Steer && self.source.is_none()
    }

    /// What deliveries coalesce by.
    pub fn delivery_key(&self) -> Option<(String, String)> {
        let source = self.source.as_ref()?;
        Some((source.source.clone(), source.source_id.clone()?))
    }

    pub fn move_to(&mut self, owner: &str) -> Vec<String> {
        self.files.iter_mut().for_each(|file| file.move_to(owner));
        self.files.iter().map(|file| file.blob().to_owned()).collect()
    }

    pub fn attached(&self) -> Vec<Attached> {
        let attached = |File { name, media_type, bytes, .. }| Attached { name, media_type, bytes };
        self.files.iter().cloned().map(attached).collect()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Replied {
    pub step: u32,
    /// When it came. A sleep that it asks for counts from here.
    pub at: SystemTime,
    pub reply: Reply,
    pub judgement: Judgement,
    /// Hooks have passed what it says, but not its reasoning.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_reviewed: bool,
}

impl Replied {
    /// As much of its reasoning as clients are shown.
    pub fn reasoning(&self) -> Option<String> {
        let reasoning = self.reply.reasoning.trim();
        (!reasoning.is_empty() && !self.is_reviewed).then(|| clip(reasoning.to_owned(), 32_000))
    }
}

/// What the turn made of a reply.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Judgement {
    /// Its calls run. Each has its tool's label here.
    Calls { labels: Vec<Option<String>> },
    /// It is the turn's last word.
    Answer(Ending),
    /// It sums up a turn that is ending early.
    Summary,
    /// It was asked to, and could not be used.
    NoSummary,
    /// It answered with operations still pending. The turn waits, and asks again.
    Early,
    /// Something arrived that it had not seen.
    Outdated,
    /// The turn was ended while clients were reading it.
    CutShort,
    /// It has more calls than the budget has left.
    OverBudget,
    /// It could not be used, and the model is told why.
    Unusable { why: String },
}

/// The version of what is stored. Reading any other fails, so that it is never overwritten.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(into = "u32", try_from = "u32")]
pub(crate) struct Format;

const FORMAT: u32 = 1;

impl From<Format> for u32 {
    fn from(_: Format) -> Self {
        FORMAT
    }
}

impl TryFrom<u32> for Format {
    type Error = String;

    fn try_from(version: u32) -> Result<Self, String> {
        match version {
            FORMAT => Ok(Self),
            _ => Err(format!(
                "this agent is stored in format {version}, which needs a newer Outlast"
            )),
        }
    }
}
