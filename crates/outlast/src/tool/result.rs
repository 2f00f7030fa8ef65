//! What can come of a call, and how the model is told.

use std::{fmt, time::Duration};

use outlast_engine::{Error, Transient};
use serde::{Deserialize, Serialize};
use serde_json::json;

const MAX_RESULT_CHARS: usize = 128_000;
const OUTCOME_UNKNOWN: &str = "outcome_unknown";

/// Why a tool did not succeed. The model is told, and the turn goes on.
///
/// Any other error converts with `?`. It then has the code `tool_failed`, and a tool that is safe
/// to repeat is tried again first.
#[derive(Debug)]
pub struct ToolError {
    problem: Problem,
    retry_after: Option<Duration>,
}

impl ToolError {
    /// A failure that trying again would not mend, with a code such as `not_found`.
    pub fn new(code: impl Into<String>, message: impl AsRef<str>) -> Self {
        Self { problem: Problem::new(code, message.as_ref()), retry_after: None }
    }

    /// The tool cannot tell whether it took effect, as when its request timed out.
    pub fn outcome_unknown(message: impl AsRef<str>) -> Self {
        Self { problem: Problem::outcome_unknown(message.as_ref()), retry_after: None }
    }
}

impl<E: Into<Error>> From<E> for ToolError {
    fn from(error: E) -> Self {
        let error = error.into();
        Self {
            problem: Problem::new("tool_failed", error.message()),
            retry_after: error.retry_after(),
        }
    }
}

impl Transient for ToolError {
    fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}

impl fmt::Display for ToolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.problem.code, self.problem.message)
    }
}

/// Why a call has no output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    /// A word for programs, such as `invalid_input` or `outcome_unknown`.
    pub code: String,
    /// A sentence for people and models.
    pub message: String,
}

impl Problem {
    pub(crate) fn new(code: impl Into<String>, message: &str) -> Self {
        Self { code: code.into(), message: clip(message.to_owned(), MAX_RESULT_CHARS) }
    }

    pub(crate) fn outcome_unknown(why: &str) -> Self {
        let advice = "It may or may not have taken effect. Check before trying it again.";
        Self::new(OUTCOME_UNKNOWN, &format!("Outcome unknown: {why}. {advice}"))
    }

    /// A copy short enough for a list of calls.
    pub(crate) fn brief(&self) -> Self {
        Self { code: self.code.clone(), message: clip(self.message.clone(), 1_000) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ToolResult {
    Succeeded(String),
    Failed(Problem),
    Cancelled(Problem),
    /// It goes on in the background, and will have another result.
    Pending,
}

impl From<ToolError> for ToolResult {
    fn from(error: ToolError) -> Self {
        Self::Failed(error.problem)
    }
}

impl ToolResult {
    pub fn succeeded(output: String) -> Self {
        Self::Succeeded(clip(output, MAX_RESULT_CHARS))
    }

    pub fn failed(code: &str, message: &str) -> Self {
        Self::Failed(Problem::new(code, message))
    }

    pub fn cancelled() -> Self {
        Self::Cancelled(Problem::new("cancelled", "It was stopped before it finished."))
    }

    /// Safe to repeat does not mean harmless: a new call would have a new idempotency key.
    pub fn cancelled_midway() -> Self {
        let message =
            "It was stopped before it returned. If it changes anything, it may have done so.";
        Self::Cancelled(Problem::new("cancelled", message))
    }

    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::Failed(problem) | Self::Cancelled(problem) => Some(problem),
            Self::Succeeded(_) | Self::Pending => None,
        }
    }

    pub fn is_outcome_unknown(&self) -> bool {
        self.problem().is_some_and(|problem| problem.code == OUTCOME_UNKNOWN)
    }

    /// A success is the bare output. Anything else is a small tagged object.
    pub fn for_model(&self, call_id: &str) -> String {
        let tagged = |status, Problem { code, message }: &Problem| json!({ "status": status, "code": code, "message": message });
        match self {
            // Some providers refuse an empty result.
            Self::Succeeded(output) if output.trim().is_empty() => json!(output),
            Self::Succeeded(output) => return output.clone(),
            Self::Failed(problem) => tagged("error", problem),
            Self::Cancelled(problem) => tagged("cancelled", problem),
            Self::Pending => json!({ "status": "pending", "operationId": call_id }),
        }
        .to_string()
    }
}

pub(crate) fn clip(mut text: String, longest: usize) -> String {
    if text.len() > longest
        && let Some((end, _)) = text.char_indices().nth(longest)
    {
        let omitted = text[end..].chars().count();
        text.truncate(end);
        text.push_str(&format!("\n[{omitted} more characters were left out]"));
    }
    text
}
