//! What people send to a session, and what they get back.

use outlast_engine::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{TurnId, model::Attachment};

/// A message to an agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ask {
    /// Its text.
    pub message: String,
    /// Images and PDFs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// For hooks and listeners. The model never sees it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Value>,
}

impl Ask {
    /// A message with this text.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), attachments: Vec::new(), data: None }
    }

    /// Adds an image or a PDF.
    #[must_use]
    pub fn attach(mut self, attachment: Attachment) -> Self {
        self.attachments.push(attachment);
        self
    }
}

impl<T: Into<String>> From<T> for Ask {
    fn from(message: T) -> Self {
        Self::new(message)
    }
}

/// A message to a turn that is under way.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Steer {
    /// Its text.
    pub message: String,
    /// For hooks and listeners. The model never sees it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Value>,
}

impl Steer {
    /// What a signal carried. Anything unreadable is an empty steer, which is refused.
    pub(crate) fn read(value: Value) -> Self {
        match value {
            Value::String(message) => message.into(),
            other => Self::deserialize(other).unwrap_or_default(),
        }
    }
}

impl<T: Into<String>> From<T> for Steer {
    fn from(message: T) -> Self {
        Self { message: message.into(), data: None }
    }
}

/// What became of an [`Ask`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "decision", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Asked {
    /// It started a turn.
    Start {
        /// That turn.
        turn_id: TurnId,
        /// The queue, which is empty.
        stats: Stats,
    },
    /// It waits for the running turn to end, or for a steer to take it along.
    Queue {
        /// Always `null`.
        turn_id: (),
        /// The running turn.
        active_turn_id: TurnId,
        /// The queue, with this message in it.
        stats: Stats,
    },
}

/// The state of the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stats {
    /// How many messages wait in it.
    pub pending_messages: usize,
}

/// A request to end the running turn.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interrupt {
    /// Why. The model is told, and it guides the summary.
    pub reason: String,
    /// A message to queue for the next turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// The text in `field`, trimmed, if it is neither empty nor too long.
pub(super) fn text(field: &str, text: &str, max_bytes: usize) -> Result<String> {
    match text.trim() {
        "" => Err(Error::bad_request(format!("`{field}` is empty"))),
        text if text.len() > max_bytes => Err(Error::new(
            413,
            format!("`{field}` is too large: the limit is {} KiB", max_bytes >> 10),
        )),
        text => Ok(text.to_owned()),
    }
}
