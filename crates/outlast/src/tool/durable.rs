//! Running a tool that is handler code, and stopping it.

use std::{
    future::pending, panic::AssertUnwindSafe, pin::pin, sync::atomic::Ordering::Relaxed,
    time::Duration,
};

use futures::{FutureExt, channel::oneshot, select_biased};
use outlast_engine::InvocationId;

use super::{Body, Kind, Output, ToolError, ToolResult, step};
use crate::{CallContext, run::Event};

/// How long stopped work has in which to clean up.
const GRACE: Duration = Duration::from_secs(30);

pub(super) async fn run(cx: &CallContext) -> ToolResult {
    let running = cx.running();
    let Some(tool) = cx.role.tools.get(&running.call.name) else { return ToolResult::removed() };
    let Body::Durable(code) = &tool.body else { return ToolResult::removed() };
    let arguments = running.arguments();
    if let Err(error) = tool.validate(&arguments) {
        return error.into();
    }
    if running.traits.kind == Kind::Durable && log_start(cx, None).await {
        // Its first step starts at once, without waiting for earlier commands to be durable.
        cx.wait_for_log().await;
    }
    tool.runs.fetch_add(1, Relaxed);
    let scoped = cx.scoped();
    let work = async { code(scoped.clone(), &arguments).await };
    supervise(cx, work, scoped.cancel_operations()).await
}

/// Whoever takes the turn on from its log must know of a call that may have taken effect.
/// Returns whether there was any need: a nested call is covered by its caller.
pub(super) async fn log_start(cx: &CallContext, child: Option<InvocationId>) -> bool {
    if !cx.seat.keeps_log || cx.running().call.is_nested() {
        return false;
    }
    let (logged, wait) = oneshot::channel();
    cx.seat.tell(Event::Started { call: cx.running().call.id.clone(), child, logged });
    wait.await.is_ok()
}

/// Awaits `work`. If it is stopped or runs out of time, awaits `cancel`, and then the work again for a while.
pub(super) async fn supervise(
    cx: &CallContext,
    work: impl Future<Output = Result<Output, ToolError>>,
    cancel: impl Future<Output = ()>,
) -> ToolResult {
    let running = cx.running();
    let (kind, timeout) = (running.traits.kind, running.traits.timeout);
    let mut work = pin!(AssertUnwindSafe(work).catch_unwind().fuse());
    let out_of_time = async {
        let Some(timeout) = timeout else { return pending().await };
        let _ = cx.sleep(timeout).await;
        step::timed_out(kind, timeout)
    };
    let unless_it_finishes = select_biased! {
        returned = work => return match returned {
            Ok(Ok(output)) => ToolResult::Succeeded(output),
            Ok(Err(error)) if !running.stop.is_requested() || error.problem.is_fatal() => error.into(),
            Ok(Err(_)) => stopped(kind),
            Err(panic) => step::panicked(kind, &*panic),
        },
        () = running.stop.requested().fuse() => stopped(kind),
        timed_out = out_of_time.fuse() => timed_out,
    };
    cx.seat.tell(Event::Stop { call: running.call.id.clone() });
    cancel.await;
    select_biased! {
        returned = work => match returned {
            Ok(Ok(output)) => ToolResult::Succeeded(output),
            _ => unless_it_finishes,
        },
        _ = async { cx.sleep(GRACE).await }.fuse() => unless_it_finishes,
    }
}

fn stopped(kind: Kind) -> ToolResult {
    if kind == Kind::Wait { ToolResult::cancelled() } else { ToolResult::stopped_once_started() }
}
