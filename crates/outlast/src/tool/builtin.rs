//! The tools that the loop runs itself, because they wait or act on other calls.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Kind, Tool, ToolError, parse};

const LONGEST_SLEEP: u64 = 365 * 24 * 60 * 60;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Sleep {
    /// How long to wait, in seconds.
    #[schemars(range(min = 1, max = LONGEST_SLEEP))]
    duration_seconds: u64,
}

impl Sleep {
    pub fn duration(arguments: &str) -> Result<Duration, ToolError> {
        match parse::<Self>(arguments)?.duration_seconds {
            seconds @ 1..=LONGEST_SLEEP => Ok(Duration::from_secs(seconds)),
            _ => Err(ToolError::new(
                "invalid_input",
                format!("durationSeconds must be from 1 to {LONGEST_SLEEP}"),
            )),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("required" = ["operationId", "reason"]))]
pub(crate) struct CancelArguments {
    /// The operationId that the pending call returned.
    pub operation_id: String,
    /// Why it is no longer needed, or null.
    #[expect(dead_code, reason = "it is for people, who read it in the history")]
    reason: Option<String>,
}

impl Tool {
    /// `sleep`: waits in the background for up to a year, with no process needed meanwhile.
    pub fn sleep() -> Self {
        let description = "Starts a timer and returns its operationId at once. You get a note when the time is up, \
            even if that takes days. To wait for it, reply with no tool call. Do not start it twice.";
        Self::declare::<Sleep>("sleep", description, Kind::Sleep).background().label("Waiting")
    }

    /// `cancelOperation`: stops a call that is running in the background.
    pub fn cancel_operation() -> Self {
        let description =
            "Stops an operation that is still pending from an earlier step, such as a timer.";
        Self::declare::<CancelArguments>("cancelOperation", description, Kind::CancelOperation)
            .label("Cancelling an operation")
    }
}
