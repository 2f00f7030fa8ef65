//! Running a tool inside a step, at most once unless it is safe to repeat.
//!
//! A step runs again if the process dies before its result is recorded. So a call first claims its
//! place in the side store, with a nonce that is new each time. Finding another nonce there means
//! that an earlier attempt got at least this far, and nobody knows how much further.

use outlast_engine::{Result, SideStore, Stop};

use super::{Kind, Problem, Tool, ToolContext, ToolResult};

/// `tool` is absent if this program no longer has it. `claim` is absent if it was safe to repeat
/// when the turn began.
pub(crate) async fn run_in_step(
    tool: Option<&Tool>,
    cx: ToolContext,
    arguments: &str,
    claim: Option<(SideStore, String)>,
    stop: Stop,
) -> ToolResult {
    // With no claim, nothing says whether an earlier attempt had started.
    let stopped =
        if claim.is_some() { ToolResult::cancelled } else { ToolResult::cancelled_midway };
    if let Some((store, name)) = claim {
        let unknown = |why: &str| ToolResult::Failed(Problem::outcome_unknown(why));
        match is_first_attempt(&store, &name).await {
            Ok(true) => {}
            Ok(false) => return unknown("the call was cut off before its result was recorded"),
            Err(error) => {
                return unknown(&format!(
                    "it is not known whether the call was made before ({error})"
                ));
            }
        }
    }
    if stop.is_requested() {
        return stopped();
    }
    let Some((tool, run)) = tool.and_then(|tool| Some((tool, tool.run.as_ref()?))) else {
        return ToolResult::failed("unknown_tool", "This tool has been removed.");
    };

    match stop.unless_stopped(tool.retry.run(|| run(cx.clone(), arguments))).await {
        Some(Ok(output)) => ToolResult::succeeded(output),
        Some(Err(error)) => error.into(),
        None if tool.traits.kind == Kind::SafeToRepeat => ToolResult::cancelled_midway(),
        None => ToolResult::Cancelled(Problem::outcome_unknown(
            "the call was stopped after it had started",
        )),
    }
}

async fn is_first_attempt(store: &SideStore, name: &str) -> Result<bool> {
    let nonce = crate::nonce();
    Ok(store.put_if_absent(name, &nonce).await? == nonce)
}
