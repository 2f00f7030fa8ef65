//! The approval that the chat asks about. One is shown at a time, and only a line that was begun
//! after there had been time to see it can answer it.

use std::time::{Duration, Instant};

use outlast::session::{Resolution, ResolveApproval};

/// Keys that come sooner were already on their way.
const TIME_TO_SEE: Duration = Duration::from_millis(600);

pub(super) struct Question {
    pub approval_id: String,
    shown: Option<Instant>,
    is_answered: bool,
}

pub(super) enum Reading {
    Answer(ResolveApproval),
    TypedAhead,
    Message,
}

impl Question {
    pub fn new(approval_id: String) -> Self {
        Self { approval_id, shown: None, is_answered: false }
    }

    /// To be called once the approval has been written to the terminal.
    pub fn mark_shown(&mut self) {
        self.shown.get_or_insert_with(Instant::now);
    }

    pub fn is_open(&self, at: Instant) -> bool {
        !self.is_answered && self.shown.is_some_and(|shown| at >= shown + TIME_TO_SEE)
    }

    /// A yes stands alone, since "yes, but" is not one. A no may be followed by its reason.
    pub fn read(&mut self, line: &str, begun: Instant) -> Reading {
        let (word, rest) = line.split_once([' ', ',', ':', '\n']).unwrap_or((line, ""));
        let reason = Some(rest.trim().to_owned()).filter(|reason| !reason.is_empty());
        let decision = match (&*word.to_lowercase(), &reason) {
            ("y" | "yes", None) => Resolution::Approved,
            ("n" | "no", _) => Resolution::Rejected,
            _ => return Reading::Message,
        };
        if !self.is_open(begun) {
            return Reading::TypedAhead;
        }
        self.is_answered = true;
        Reading::Answer(ResolveApproval { approval_id: self.approval_id.clone(), decision, reason })
    }
}
