//! The tools that wait, or act on other calls.

use std::time::Duration;

use futures::channel::oneshot;
use outlast_engine::Error;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Kind, Tool, ToolError, ToolResult};
use crate::{CallContext, counted, run::Event};

const LONGEST_SLEEP: u64 = 365 * 24 * 60 * 60;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Sleep {
    /// How long to wait, in seconds.
    #[schemars(range(min = 1, max = LONGEST_SLEEP))]
    duration_seconds: u64,
}

async fn sleep(cx: CallContext, Sleep { duration_seconds }: Sleep) -> Result<String, ToolError> {
    let (call, duration) = (&cx.running().call, Duration::from_secs(duration_seconds));
    match call.is_nested() {
        true => cx.sleep(duration).await?,
        // From the reply that asked for it, so that a turn that is carried on keeps the deadline.
        false => cx.sleep_until(call.at + duration).await?,
    }
    Ok(format!("Slept for {}.", counted(duration_seconds, "second")))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Cancel {
    /// The operationId that the pending call returned.
    operation_id: String,
    /// Why it is no longer needed.
    #[expect(dead_code, reason = "it is for people, who read it in the history")]
    reason: Option<String>,
}

async fn cancel(
    cx: CallContext,
    Cancel { operation_id: id, .. }: Cancel,
) -> Result<String, ToolError> {
    let (reply, replied) = oneshot::channel();
    cx.seat.tell(Event::Cancel { operation: id.clone(), step: cx.step_number(), reply });
    match replied.await.map_err(|_| Error::cancelled())? {
        None => Err(ToolError::new(
            "unknown_operation",
            "No operation from an earlier step has that id.",
        )),
        Some(result) if result.is_outcome_unknown() => result.into_output().map(|_| String::new()),
        Some(ToolResult::Cancelled(_)) => Ok(format!("Cancelled operation {id}.")),
        Some(_) => Err(ToolError::new(
            "too_late",
            "That operation has already finished. Its real result stands.",
        )),
    }
}

impl Tool {
    /// `sleep`: waits in the background for up to a year, with no process needed meanwhile.
    pub fn sleep() -> Self {
        let description = "Starts a timer and returns its operationId at once. You get a note when the time is up, \
            even if that takes days. To wait for it, reply with no tool call. Do not start it twice.";
        Self::wait("sleep", description, sleep).label("Waiting")
    }

    /// `cancelOperation`: stops a call that is running in the background.
    pub fn cancel_operation() -> Self {
        let description =
            "Stops an operation that is still pending from an earlier step, such as a timer.";
        let mut tool = Self::wait("cancelOperation", description, cancel);
        tool.traits.background = false;
        tool.label("Cancelling an operation")
    }

    /// A durable tool that runs in the background, and can be started again at no cost.
    pub(crate) fn wait<A, O, F>(
        name: &str,
        description: &str,
        run: impl Fn(CallContext, A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        O: Serialize,
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
    {
        let mut tool = Self::durable(name, description, run).background();
        tool.traits.kind = Kind::Wait;
        tool
    }
}
