//! How a turn ended.

use std::fmt;

use outlast_engine::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::model::Usage;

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
    /// What those replies cost, discarded ones included.
    pub usage: Usage,
    /// How many steers it took in.
    pub consumed_steering: u32,
}

impl Outcome {
    /// The answer. It is an error if the turn ended any other way, so that a summary of unfinished
    /// work is never taken for one.
    pub fn into_text(self) -> Result<String> {
        match self.ending {
            Ending::Completed { response } => Ok(response),
            Ending::Interrupted { reason, .. } => {
                Err(Error::new(409, format!("the turn was interrupted: {reason}")))
            }
            Ending::Stopped { reason, .. } => Err(Error::internal(reason)),
            Ending::Failed { error } => Err(Error::internal(error)),
        }
    }
}

/// The ways that a turn ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ending {
    /// The model answered.
    Completed {
        /// Its answer.
        response: String,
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
    },
}

/// A limit that stops a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StopCause {
    /// [`AgentBuilder::max_steps`](crate::AgentBuilder::max_steps).
    StepLimit,
}
