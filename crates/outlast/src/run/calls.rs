//! The tool calls that are running: those of the current batch, and those in the background.

use std::{
    collections::BTreeMap,
    future::{pending, ready},
    time::Duration,
};

use futures::{
    FutureExt, StreamExt, channel::oneshot, future::BoxFuture, stream::FuturesUnordered,
};
use outlast_engine::{Error, Stop};

use super::{Host, Turn, counted, progress::Call};
use crate::{
    ToolContext, ToolError,
    model::ToolCall,
    tool::{self, CancelArguments, Kind, Sleep, ToolResult},
};

type Work = BoxFuture<'static, ToolResult>;

#[derive(Default)]
pub(super) struct Calls {
    work: FuturesUnordered<BoxFuture<'static, (Call, ToolResult)>>,
    running: BTreeMap<String, Running>,
}

struct Running {
    stop: Stop,
    is_step: bool,
    /// The calls of `cancelOperation` that wait to hear how this one ends.
    cancellers: Vec<oneshot::Sender<ToolResult>>,
}

impl Calls {
    /// The next call to finish.
    pub async fn next(&mut self) -> (Call, ToolResult) {
        let Some((call, result)) = self.work.next().await else { return pending().await };
        for canceller in
            self.running.remove(&call.id).into_iter().flat_map(|running| running.cancellers)
        {
            let _ = canceller.send(result.clone());
        }
        (call, result)
    }

    pub fn stop_all(&self) {
        self.running.values().for_each(|running| running.stop.request());
    }

    /// Whether ending the invocation now would lose work. A sleep can be started again from the log.
    pub fn would_be_cut_off(&self) -> bool {
        self.running.values().any(|running| running.is_step)
    }
}

impl<H: Host> Turn<H> {
    pub(super) fn kind_of(&self, call: &Call) -> Kind {
        // A tool that has since been removed may have been started, so its claim is checked.
        self.settings.traits.get(&call.name).map_or(Kind::AtMostOnce, |traits| traits.kind)
    }

    pub(super) fn goes_to_background(&self, call: &Call) -> bool {
        self.settings.traits.get(&call.name).is_some_and(|traits| match traits.kind {
            // A wrong duration is better refused now than in a note.
            Kind::Sleep => Sleep::duration(&call.arguments).is_ok(),
            _ => traits.background,
        })
    }

    /// Starts a call, or starts it again for a turn that is carried on from its log.
    pub(super) fn start(&mut self, call: Call) {
        let stop = Stop::default();
        if self.halt.is_some() {
            stop.request();
        }
        let kind = self.kind_of(&call);
        let work = match kind {
            Kind::AtMostOnce | Kind::SafeToRepeat => self.step(&call, kind, stop.clone()),
            Kind::Sleep => match Sleep::duration(&call.arguments) {
                Ok(duration) => self.sleep(&call, duration, stop.clone()),
                Err(error) => ready(error.into()).boxed(),
            },
            Kind::CancelOperation => match tool::parse::<CancelArguments>(&call.arguments) {
                Ok(arguments) => self.cancel(&call, arguments.operation_id),
                Err(error) => ready(error.into()).boxed(),
            },
        };
        let running = Running { stop, is_step: kind != Kind::Sleep, cancellers: Vec::new() };
        self.calls.running.insert(call.id.clone(), running);
        self.calls.work.push(work.map(|result| (call, result)).boxed());
    }

    fn step(&self, call: &Call, kind: Kind, stop: Stop) -> Work {
        let (agent, trace, clock, name) =
            (self.agent.0.clone(), self.trace(), self.ctx.clock(), &call.name);
        let asked =
            ToolCall { id: call.id.clone(), name: name.clone(), arguments: call.arguments.clone() };
        let turn = self.progress.id.as_str();
        let cx = ToolContext {
            key: self.ctx.key().to_owned(),
            idempotency_key: format!("{turn}:{}", call.id),
        };
        // By place, not by id: a model that is asked for this step again would choose another id.
        let claim = (self.ctx.side_store(turn), format!("claim/{}/{}", call.step, call.position));
        let step = self.ctx.step(format!("tool {name}"), async move {
            let (tool, start) = (agent.tools.get(&asked.name), clock.now());
            let needs_claim = kind == Kind::AtMostOnce
                || tool.is_some_and(|tool| tool.traits.kind == Kind::AtMostOnce);
            let result =
                tool::run_in_step(tool, cx, &asked.arguments, needs_claim.then_some(claim), stop)
                    .await;
            trace.inspect(|trace| trace.tool_call(start, &asked, &result));
            Ok(result)
        });
        let panicked = move |error: Error| match kind {
            Kind::AtMostOnce => ToolError::outcome_unknown(error.message()).into(),
            _ => ToolResult::failed("tool_failed", error.message()),
        };
        step.map(move |result| result.unwrap_or_else(panicked)).boxed()
    }

    fn sleep(&self, call: &Call, duration: Duration, stop: Stop) -> Work {
        let timer = self.ctx.sleep_until(call.at + duration);
        async move {
            match stop.unless_stopped(timer).await {
                Some(Ok(())) => ToolResult::succeeded(format!(
                    "Slept for {}.",
                    counted(duration.as_secs(), "second")
                )),
                _ => ToolResult::cancelled(),
            }
        }
        .boxed()
    }

    fn cancel(&mut self, call: &Call, id: String) -> Work {
        let too_late = ToolResult::failed(
            "too_late",
            "That operation has already finished. Its real result stands.",
        );
        let is_earlier =
            self.progress.operations.get(&id).is_some_and(|operation| operation.step < call.step);
        let Some(operation) = self.calls.running.get_mut(&id).filter(|_| is_earlier) else {
            return ready(match self.progress.finished_operations.contains(&id) {
                true => too_late,
                false => ToolResult::failed(
                    "unknown_operation",
                    "No operation from an earlier step has that id.",
                ),
            })
            .boxed();
        };
        let (tell, ended) = oneshot::channel();
        operation.stop.request();
        operation.cancellers.push(tell);
        ended
            .map(move |result| match result {
                Ok(result) if result.is_outcome_unknown() => result,
                Ok(ToolResult::Cancelled(_)) => {
                    ToolResult::succeeded(format!("Cancelled operation {id}."))
                }
                _ => too_late,
            })
            .boxed()
    }
}
