//! Running a plain tool inside a step, at most once unless it is safe to repeat.
//!
//! A step runs again if the process dies before its result is recorded. So a call first claims its
//! place in the side store, with a nonce that is new each time. Finding another nonce there means
//! that an earlier attempt got at least this far, and nobody knows how much further.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use outlast_engine::{Error, Result, SideStore};
use tokio_util::task::AbortOnDropHandle;

use super::{Body, Kind, RunningCall, Tool, ToolError, ToolResult, call::conclude};
use crate::{CallContext, ToolContext, millis};

/// Where a claim is kept, and its name.
pub(crate) type Claim = (SideStore, String);

pub(super) async fn run(cx: &CallContext) -> ToolResult {
    let (running, for_step, clock) = (cx.running().clone(), cx.for_step(), cx.clock());
    let (name, kind) = (&cx.running().call.name, running.traits.kind);
    let tool = cx.role.tools.get(name).cloned();
    // It may have been safe to repeat when the turn began, and no longer be.
    let needs_claim = kind == Kind::AtMostOnce
        || tool.as_ref().is_some_and(|tool| tool.traits.kind == Kind::AtMostOnce);
    let (claim, conclude) = (needs_claim.then(|| cx.claim(&running.call)), conclude(cx));
    let step = cx.step(format!("tool {name}"), async move {
        let start = clock.now();
        Ok((
            conclude(start, attempt(tool, for_step, &running, claim).await).await,
            millis(clock.now()),
        ))
    });
    match step.await {
        Ok((result, at)) => {
            *cx.running().finished_at.lock() = Some(at);
            result
        }
        Err(error) => broke_off(kind, "tool_failed", error.message()),
    }
}

/// `tool` is absent if this program no longer has it.
async fn attempt(
    tool: Option<Arc<Tool>>,
    cx: ToolContext,
    running: &RunningCall,
    claim: Option<Claim>,
) -> ToolResult {
    let kind = if claim.is_some() { Kind::AtMostOnce } else { Kind::SafeToRepeat };
    if let Some(claim) = &claim
        && let Err(error) = take_claim(claim).await
    {
        return error.into();
    }
    if running.stop.is_requested() {
        // With no claim, nothing says whether an earlier attempt had started.
        return if claim.is_some() {
            ToolResult::cancelled()
        } else {
            ToolResult::cancelled_midway()
        };
    }
    let Some(tool) = tool else { return ToolResult::removed() };
    let (Body::Plain(code), arguments) = (tool.body.clone(), running.arguments()) else {
        return ToolResult::removed();
    };

    // In a task of its own, so that it can be timed out even if it blocks its thread.
    #[expect(clippy::disallowed_methods, reason = "this is inside a step")]
    let work = AbortOnDropHandle::new(tokio::spawn(async move {
        tool.validate(&arguments)?;
        let once = || {
            tool.runs.fetch_add(1, Relaxed);
            code(cx.clone(), &arguments)
        };
        tool.retry.run(once).await
    }));
    let patience = running.traits.timeout.unwrap_or(Duration::MAX);
    #[expect(clippy::disallowed_methods, reason = "this is inside a step")]
    let ended = running.stop.unless_stopped(tokio::time::timeout(patience, work)).await;
    match ended {
        Some(Ok(Ok(returned))) => returned.map_or_else(Into::into, ToolResult::Succeeded),
        Some(Ok(Err(died))) => match died.try_into_panic() {
            Ok(panic) => panicked(kind, &*panic),
            Err(_) => ToolResult::cut_off(),
        },
        Some(Err(_)) => timed_out(kind, patience),
        None if claim.is_some() => ToolResult::stopped_once_started(),
        None => ToolResult::cancelled_midway(),
    }
}

pub(super) fn panicked(kind: Kind, panic: &(dyn std::any::Any + Send)) -> ToolResult {
    broke_off(kind, "tool_failed", Error::from_panic("the tool", panic).message())
}

pub(super) fn timed_out(kind: Kind, patience: Duration) -> ToolResult {
    broke_off(kind, "timeout", &format!("the tool did not return within {patience:?}"))
}

fn broke_off(kind: Kind, code: &str, why: &str) -> ToolResult {
    match kind {
        Kind::SafeToRepeat | Kind::Wait => ToolResult::failed(code, why),
        _ => ToolError::outcome_unknown(why).into(),
    }
}

/// Succeeds for the first attempt alone.
pub(crate) async fn take_claim((store, name): &Claim) -> Result<(), ToolError> {
    match is_first_attempt(store, name).await {
        Ok(true) => Ok(()),
        Ok(false) => ToolResult::cut_off().into_output().map(drop),
        Err(error) => Err(ToolError::outcome_unknown(format!(
            "it is not known whether the call was made before ({error})"
        ))),
    }
}

async fn is_first_attempt(store: &SideStore, name: &str) -> Result<bool> {
    let nonce = crate::nonce();
    Ok(store.put_if_absent(name, &nonce).await? == nonce)
}

/// Whether an earlier invocation may have run this call.
pub(super) async fn is_claimed(cx: &CallContext) -> bool {
    let (store, name) = cx.claim(&cx.running().call);
    let look = async move { Ok(store.get(&name).await?.is_some()) };
    cx.running().traits.kind != Kind::Wait && cx.step("claimed?", look).await.unwrap_or(true)
}
