//! How hooks, tools and sub-agents reach the turn that they run in.
//!
//! They run beside the loop, and tell it what they need. The loop alone writes the log.

use std::{iter, sync::Arc};

use futures::channel::{mpsc, oneshot};
use outlast_engine::{InvocationId, Result};

use super::{Call, Role};
use crate::{
    Agent, Budget, Decision, ProgressEvent, TurnContext, Verdict,
    approval::Request,
    budget::{Meter, Spent},
    context::Data,
    session::CallReport,
    tool::ToolResult,
};

pub(crate) struct Seat {
    pub inbox: mpsc::UnboundedSender<Event>,
    pub meter: Arc<Meter>,
    pub data: Data,
    /// The owner of this conversation's large results in the side store.
    pub blobs: String,
    pub above: Option<Above>,
    /// The agent at the top, if it traces. One trace covers the whole tree.
    pub traced_by: Option<Agent>,
    /// Whether another invocation could take the turn on from its log.
    pub keeps_log: bool,
}

/// What a sub-agent runs in.
pub(crate) struct Above {
    /// That of the call that started it.
    pub cx: TurnContext,
    /// Its own place within that call, which may start several.
    pub place: Call,
}

pub(crate) enum Event {
    /// A call that claims nothing is about to take effect.
    Started {
        call: String,
        child: Option<InvocationId>,
        logged: oneshot::Sender<()>,
    },
    Finished {
        call: String,
        result: ToolResult,
        at: Option<u64>,
    },
    Stop {
        call: String,
    },
    Nested {
        call: Call,
        role: Arc<Role>,
        reply: oneshot::Sender<ToolResult>,
    },
    /// The reply is how the operation ended, if there was one.
    Cancel {
        operation: String,
        step: u32,
        reply: oneshot::Sender<Option<ToolResult>>,
    },
    Approval(Box<Request>),
    Decided {
        id: String,
        decision: Decision,
    },
    /// An approval can wait no longer, for this reason.
    Lapsed {
        id: String,
        why: String,
    },
    /// The hooks have seen the first message that waits.
    Screened(Result<Verdict<String>>),
    /// By a search, best first.
    Found(Vec<String>),
    /// A call of a sub-agent's has an unknown outcome, which is not for its model alone to report.
    Unknown {
        step: u32,
        started: Box<CallReport>,
        call: Box<CallReport>,
    },
    Progress(ProgressEvent),
    History(serde_json::Map<String, serde_json::Value>),
    /// A task wants its slice of the budget.
    Grant {
        call: String,
        reply: oneshot::Sender<Option<Budget>>,
    },
    Settle {
        call: String,
        spent: Spent,
    },
    /// By a sub-agent or a hook, which has charged the meter already.
    Spent(Spent),
    OutOfTime,
}

impl Seat {
    pub fn tell(&self, event: Event) {
        // A turn that is over needs no news.
        let _ = self.inbox.unbounded_send(event);
    }

    /// What it runs in, what that runs in, and so on to the top.
    pub fn upwards(&self) -> impl Iterator<Item = &Above> {
        iter::successors(self.above.as_ref(), |above| above.cx.seat.above.as_ref())
    }
}
