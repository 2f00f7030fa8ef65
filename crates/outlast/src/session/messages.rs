//! What people send to a session, and what they get back.

use outlast_engine::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Attached, ClientTool};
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
    /// Tools that the sender runs. Only a turn that this message starts at once is given them.
    #[serde(rename = "clientTools", default, skip_serializing_if = "Vec::is_empty")]
    pub client_tools: Vec<ClientTool>,
    #[serde(skip)]
    pub(super) choices: Option<Value>,
    #[serde(skip)]
    pub(super) delegated_by: Option<DelegatedBy>,
    #[serde(skip)]
    pub(super) answer_to: Option<String>,
}

/// These are for a [`Controller`](super::Controller). They are never sent, so no caller can set them.
impl Ask {
    /// Has the [`Keeper`](super::Keeper) hear of `choices` when this message opens a turn.
    #[must_use]
    pub fn choosing(self, choices: Value) -> Self {
        Self { choices: Some(choices), ..self }
    }

    /// Marks it as another agent's task.
    #[must_use]
    pub fn delegated_by(self, parent: DelegatedBy) -> Self {
        Self { delegated_by: Some(parent), ..self }
    }

    /// Has this awakeable resolved with the [`Outcome`](crate::Outcome) of the turn that takes the
    /// message, or rejected if none ever will.
    #[must_use]
    pub fn answer_to(self, awakeable: impl Into<String>) -> Self {
        Self { answer_to: Some(awakeable.into()), ..self }
    }
}

impl Ask {
    /// A message with this text.
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            attachments: Vec::new(),
            data: None,
            client_tools: Vec::new(),
            choices: None,
            delegated_by: None,
            answer_to: None,
        }
    }

    /// Adds an image or a PDF.
    #[must_use]
    pub fn attach(mut self, attachment: Attachment) -> Self {
        self.attachments.push(attachment);
        self
    }

    /// Offers a tool that the sender runs.
    #[must_use]
    pub fn offer(mut self, tool: ClientTool) -> Self {
        self.client_tools.push(tool);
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
        /// The message's id, in the queue and then in the history.
        message_id: u64,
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

/// The agent and the turn that a task comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the names say it")]
pub struct DelegatedBy {
    pub agent_id: String,
    pub turn_id: TurnId,
}

/// A message from a program, such as a schedule or a webhook.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Deliver {
    /// Who sends it.
    pub source: String,
    /// Their own id for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_id: Option<String>,
    /// Its text.
    pub message: String,
    /// What to do if a turn is running.
    pub when_busy: WhenBusy,
    /// The reason to give, if that is to interrupt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interrupt_reason: Option<String>,
    /// Drops it if one with this source and id is queued, or has opened or steered the running turn.
    #[serde(default)]
    pub coalesce: bool,
}

/// What a delivery does to a running turn. If that is being interrupted already, it always queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
#[expect(
    missing_docs,
    reason = "the names say it, and some providers refuse a schema that describes each"
)]
pub enum WhenBusy {
    Queue,
    Steer,
    Interrupt,
}

/// What a delivery did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names say it")]
pub enum Routing {
    Start,
    Queue,
    Steer,
    Interrupt,
}

/// Where a message came from, and how it went in.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "see `Deliver`")]
pub struct Delivered {
    pub source: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_id: Option<String>,
    pub when_busy: WhenBusy,
    pub routing: Routing,
    /// The turn that was running when it came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn_id: Option<TurnId>,
}

/// A message that waits for a turn.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Queued {
    /// With which to withdraw it.
    pub message_id: u64,
    /// Its text.
    pub text: String,
    /// Its files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attached>,
    /// Who delivered it, unless a person asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

/// A request to take a [`Queued`] message back.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Withdraw {
    /// Which one.
    pub message_id: u64,
}

/// The text of a request's `field`, trimmed. It is an error, 400 or 413, if that is empty or too long.
pub fn text(field: &str, text: &str, max_bytes: usize) -> Result<String> {
    match text.trim() {
        "" => Err(Error::bad_request(format!("`{field}` is empty"))),
        text if text.len() > max_bytes => Err(Error::new(
            413,
            match max_bytes {
                ..1024 => format!("`{field}` is too large: the limit is {max_bytes} bytes"),
                _ => format!("`{field}` is too large: the limit is {} KiB", max_bytes >> 10),
            },
        )),
        text => Ok(text.to_owned()),
    }
}
