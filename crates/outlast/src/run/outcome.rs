//! How a turn ended.

use std::{fmt, sync::Arc};

use outlast_engine::{Error, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Output, Spent,
    model::{Message, Usage},
};

/// Names a turn. In a session it is the id of the turn's first invocation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TurnId(pub(crate) String);

impl TurnId {
    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for TurnId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A finished turn.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Outcome {
    /// Which turn it was.
    pub turn_id: TurnId,
    /// How it ended.
    #[serde(flatten)]
    pub ending: Ending,
    /// How many times the model replied.
    pub steps: u32,
    /// What it cost, with discarded replies, summaries and sub-agents.
    pub usage: Usage,
    /// How many steps it and its sub-agents took, not counting summaries.
    pub total_steps: u32,
    /// How many tool calls they made.
    pub tool_calls: u64,
    /// How many steers it took in.
    pub consumed_steering: u32,
    #[serde(skip)]
    pub(crate) messages: Arc<Vec<Message>>,
}

impl Outcome {
    /// The answer. It is an error if the turn ended any other way, so that a summary of unfinished
    /// work is never taken for one.
    pub fn into_text(self) -> Result<String> {
        Ok(self.ending.into_output()?.text().to_owned())
    }

    /// The same, for an agent with an [output type](crate::AgentBuilder::output).
    pub fn into_value<T: DeserializeOwned>(self) -> Result<T> {
        self.ending.into_output()?.parse()
    }

    /// What it took out of its budget.
    pub fn spent(&self) -> Spent {
        Spent { steps: self.total_steps, tool_calls: self.tool_calls, usage: self.usage }
    }

    /// The conversation as the model last saw it, and its answer. They are not serialized.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }
}

impl Ending {
    pub(crate) fn completed(answer: &Output, tool: Option<String>) -> Self {
        Self::Completed { response: answer.text().to_owned(), is_json: answer.is_json(), tool }
    }

    pub(crate) fn into_output(self) -> Result<Output> {
        match self {
            Self::Completed { response, is_json, .. } => Ok(Output::of(response, is_json)),
            Self::Interrupted { reason, .. } => {
                Err(Error::new(409, format!("the turn was interrupted: {reason}")))
            }
            Self::Stopped { reason, .. } => Err(Error::internal(reason)),
            Self::Failed { error, code } => Err(Error::new(code, error)),
        }
    }
}

impl From<Error> for Ending {
    fn from(error: Error) -> Self {
        Self::Failed { error: error.message().to_owned(), code: error.code() }
    }
}

/// The ways that a turn ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ending {
    /// The model answered.
    #[non_exhaustive]
    Completed {
        /// Its answer: a string as it is, and any other value as JSON.
        response: String,
        /// Whether it is a value other than a string.
        #[serde(default, rename = "isJson", skip_serializing_if = "std::ops::Not::not")]
        is_json: bool,
        /// The tool whose output it is, such as `finish`. There is none if the model wrote it.
        #[serde(skip_serializing_if = "Option::is_none")]
        tool: Option<String>,
    },
    /// Someone ended it.
    Interrupted {
        /// Their words.
        reason: String,
        /// What was and was not done. There is none if the invocation was cancelled.
        #[serde(skip_serializing_if = "Option::is_none")]
        response: Option<String>,
    },
    /// It reached a limit.
    Stopped {
        /// Which limit.
        cause: StopCause,
        /// The same, in a sentence.
        reason: String,
        /// What was and was not done.
        response: String,
    },
    /// It could not go on. What it had finished stays in the history.
    Failed {
        /// Why.
        error: String,
        /// The same, as an HTTP status.
        code: u16,
    },
}

/// A limit that stops a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StopCause {
    /// [`Budget::steps`](crate::Budget::steps).
    StepLimit,
    /// [`Budget::tool_calls`](crate::Budget::tool_calls).
    ToolCallLimit,
    /// [`Budget::tokens`](crate::Budget::tokens).
    TokenLimit,
    /// [`Budget::dollars`](crate::Budget::dollars).
    CostLimit,
    /// [`Budget::time`](crate::Budget::time).
    TimeLimit,
}
