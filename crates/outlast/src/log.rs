//! The one log of a conversation: each message, reply and result, as it lands.
//!
//! Everything else is derived from it: what the model sees, where the turn stands, and the history
//! that clients read. That is why new code can carry on a turn that it cannot replay. Sessions
//! store these records, so changing them means a new format version.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::{
    Ending, TurnId,
    model::{File, Reply, Usage},
    session::{CallReport, Delivery},
    tool::ToolResult,
};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Record {
    /// All that follows belongs to this turn.
    Began {
        turn: TurnId,
        at: SystemTime,
    },
    Message(Input),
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
    Replied(Box<Replied>),
    /// The model refused the conversation as too long, so from here it sees less of it.
    Overflowed,
    /// The provider objected to the request, so from here it sees no earlier files or signatures.
    Rejected,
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
    },
}

/// A message from a person.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Input {
    /// Counts up in each conversation, and messages are logged in this order.
    pub number: u64,
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<File>,
    pub delivery: Delivery,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Replied {
    pub step: u32,
    /// When it came. A sleep that it asks for counts from here.
    pub at: SystemTime,
    pub reply: Reply,
    pub verdict: Verdict,
}

/// What the turn made of a reply.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    /// Its calls run. Each has its tool's label here.
    Calls { labels: Vec<Option<String>> },
    /// It is the turn's last word.
    Answer,
    /// It sums up a turn that is ending early.
    Summary,
    /// It answered with operations still pending. The turn waits, and asks again.
    Early,
    /// Something arrived that it had not seen.
    Outdated,
    /// It could not be used, and the model is told why.
    Unusable { why: String },
}
