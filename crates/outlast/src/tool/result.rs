//! What can come of a call, and how the model is told.

use std::{borrow::Cow, fmt, sync::Arc, time::Duration};

use outlast_engine::{Error, Transient};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use super::is_identifier;

const MAX_MESSAGE_CHARS: usize = 16_000;
const OUTCOME_UNKNOWN: &str = "outcome_unknown";
const FATAL: &str = "fatal";
/// The status of an [`Error`] that carries a code.
const CODED: u16 = 422;

/// What a tool returned, or a turn answered: text, or any other JSON value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    text: Arc<str>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_json: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_preview: bool,
}

impl Output {
    /// Any value that can be written as JSON.
    pub fn new(value: &impl Serialize) -> Result<Self, ToolError> {
        Self::from_json(serde_json::to_string(value).map_err(|error| {
            let why = format!("The tool did its work, but its output is not JSON: {error}");
            ToolError::new("invalid_output", why)
        })?)
    }

    pub(crate) fn of(text: impl Into<Arc<str>>, is_json: bool) -> Self {
        Self { text: text.into(), is_json, is_preview: false }
    }

    pub(crate) fn preview(json: String) -> Self {
        Self { is_preview: true, ..Self::of(json, true) }
    }

    pub(crate) fn is_preview(&self) -> bool {
        self.is_preview
    }

    pub(crate) fn from_json(json: String) -> Result<Self, ToolError> {
        match json.starts_with('"') {
            true => Ok(serde_json::from_str::<String>(&json)?.into()),
            false => Ok(Self::of(json, true)),
        }
    }

    /// What the model is shown: a string as it is, and anything else as JSON.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether it is a value other than a string.
    pub fn is_json(&self) -> bool {
        self.is_json
    }

    /// The value, as a `T`.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        super::parse(&self.to_json())
            .map_err(|it| ToolError::new("invalid_output", it.message()).into_error())
    }

    pub(crate) fn to_json(&self) -> Cow<'_, str> {
        if self.is_json { self.text().into() } else { json!(self.text).to_string().into() }
    }
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<&str> for Output {
    fn from(text: &str) -> Self {
        Self::of(text, false)
    }
}

/// Why a tool did not succeed. The model is told, and the turn goes on.
///
/// Any other error converts with `?`. It then has the code `tool_failed`, and a tool that is safe
/// to repeat is tried again first, unless the error is an [`Error`] with a 4xx status.
#[derive(Debug)]
pub struct ToolError {
    pub(crate) problem: Problem,
    retry_after: Option<Duration>,
}

impl ToolError {
    /// A failure that trying again would not mend, with a code such as `not_found`.
    pub fn new(code: impl Into<String>, message: impl AsRef<str>) -> Self {
        Problem::new(code, message.as_ref()).into()
    }

    /// The arguments make no sense.
    pub fn invalid_input(message: impl AsRef<str>) -> Self {
        Self::new("invalid_input", message)
    }

    /// The tool cannot tell whether it took effect, as when its request timed out.
    pub fn outcome_unknown(message: impl AsRef<str>) -> Self {
        Problem::outcome_unknown(message.as_ref()).into()
    }

    /// Fails the turn, and every turn that it is a sub-agent of.
    pub fn fatal(message: impl AsRef<str>) -> Self {
        Self::new(FATAL, message)
    }

    pub(crate) fn removed() -> Self {
        Self::new("unknown_tool", "This tool has been removed.")
    }

    /// Its code.
    pub fn code(&self) -> &str {
        &self.problem.code
    }

    /// Its message.
    pub fn message(&self) -> &str {
        &self.problem.message
    }

    /// An error for a step or a handler to return. It converts back with its code, even over RPC.
    pub fn into_error(self) -> Error {
        match self.retry_after {
            Some(_) => Error::internal(self.problem.message),
            None => Error::new(CODED, format!("[{}] {}", self.code(), self.message())),
        }
    }
}

impl From<Problem> for ToolError {
    fn from(problem: Problem) -> Self {
        Self { problem, retry_after: None }
    }
}

impl<E: Into<Error>> From<E> for ToolError {
    fn from(error: E) -> Self {
        let error = error.into();
        let coded = error.message().strip_prefix('[').and_then(|rest| rest.split_once("] "));
        let (code, message) = match coded {
            Some((code, message)) if error.code() == CODED && is_identifier(code, 64) => {
                (code, message)
            }
            _ => ("tool_failed", error.message()),
        };
        Self { problem: Problem::new(code, message), retry_after: error.retry_after() }
    }
}

impl Transient for ToolError {
    fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}

impl fmt::Display for ToolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code(), self.message())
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
        Self { code: code.into(), message: clip(message.to_owned(), MAX_MESSAGE_CHARS) }
    }

    pub(crate) fn outcome_unknown(why: &str) -> Self {
        let advice = "It may or may not have taken effect. Check before trying it again.";
        Self::new(OUTCOME_UNKNOWN, &format!("Outcome unknown: {why}. {advice}"))
    }

    pub(crate) fn is_outcome_unknown(&self) -> bool {
        self.code == OUTCOME_UNKNOWN
    }

    pub(crate) fn is_fatal(&self) -> bool {
        self.code == FATAL
    }

    /// A copy short enough for a list of calls.
    pub(crate) fn brief(&self) -> Self {
        Self { code: self.code.clone(), message: clip(self.message.clone(), 1_000) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ToolResult {
    /// The output, or the preview of a large one.
    Succeeded(Output),
    Failed(Problem),
    /// A hook or a person kept it from running.
    Denied(Problem),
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
    pub fn failed(code: &str, message: &str) -> Self {
        Self::Failed(Problem::new(code, message))
    }

    pub fn denied(why: &str) -> Self {
        Self::Denied(Problem::new("denied", &format!("The call did not run. {why}")))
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

    pub fn stopped_once_started() -> Self {
        Self::Cancelled(Problem::outcome_unknown("the call was stopped after it had started"))
    }

    pub fn cut_off() -> Self {
        Self::Failed(Problem::outcome_unknown(
            "the call was cut off before its result was recorded",
        ))
    }

    pub fn removed() -> Self {
        ToolError::removed().into()
    }

    pub fn output(&self) -> Option<&Output> {
        if let Self::Succeeded(output) = self { Some(output) } else { None }
    }

    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::Failed(problem) | Self::Denied(problem) | Self::Cancelled(problem) => {
                Some(problem)
            }
            Self::Succeeded(_) | Self::Pending => None,
        }
    }

    pub fn into_output(self) -> Result<Output, ToolError> {
        match self {
            Self::Succeeded(output) => Ok(output),
            Self::Failed(problem) | Self::Denied(problem) | Self::Cancelled(problem) => {
                Err(problem.into())
            }
            Self::Pending => unreachable!("only the model's own calls go to the background"),
        }
    }

    pub fn is_outcome_unknown(&self) -> bool {
        self.problem().is_some_and(Problem::is_outcome_unknown)
    }

    /// A success is the bare output. Anything else is a small tagged object.
    pub fn for_model(&self, call_id: &str) -> String {
        let tagged = |status, Problem { code, message }: &Problem| json!({ "status": status, "code": code, "message": message });
        match self {
            // Some providers refuse an empty result.
            Self::Succeeded(output) if output.text().trim().is_empty() => json!(output.text()),
            Self::Succeeded(output) => return output.text().to_owned(),
            Self::Failed(problem) => tagged("error", problem),
            Self::Denied(problem) => tagged("denied", problem),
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
