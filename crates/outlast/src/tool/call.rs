//! One call's way from the model to its result: hooks, checks, approval, and then the work.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::SystemTime,
};

use outlast_engine::{Error, InvocationId, Stop};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Gate, Kind, Output, Problem, Tool, ToolResult, Traits, durable, handler, step};
use crate::{
    Budget, CallContext, Question, ToolError, ToolUse, Verdict, hooks::consult, model::ToolCall,
    run::Call, schema::can_be_shown,
};

pub(crate) struct RunningCall {
    pub call: Call,
    pub traits: Traits,
    pub stop: Stop,
    /// Its arguments, with any replacement made by a hook.
    arguments: Mutex<String>,
    /// The inputs that a person has approved for it.
    pub approved: Mutex<Vec<Value>>,
    /// For a task: what it may spend.
    pub slice: Mutex<Budget>,
    /// If its step has noted that.
    pub finished_at: Mutex<Option<u64>>,
    inner_calls: AtomicUsize,
}

impl RunningCall {
    pub fn new(call: Call, traits: Traits, stop: Stop) -> Self {
        let arguments = Mutex::new(call.arguments.clone());
        Self {
            call,
            traits,
            stop,
            arguments,
            approved: Mutex::default(),
            slice: Mutex::default(),
            finished_at: Mutex::default(),
            inner_calls: 0.into(),
        }
    }

    pub fn arguments(&self) -> String {
        self.arguments.lock().clone()
    }

    pub fn as_it_stands(&self) -> ToolUse {
        let input = serde_json::from_str(&self.arguments.lock()).unwrap_or_default();
        ToolUse { id: self.call.id.clone(), name: self.call.name.clone(), input }
    }

    /// The next thing that this call does in its own name.
    pub fn inner_call(&self, name: &str, arguments: String) -> Call {
        let (outer, number) = (&self.call, self.inner_calls.fetch_add(1, Relaxed) + 1);
        Call {
            id: format!("{}:call-{number}", outer.id),
            name: name.to_owned(),
            arguments,
            label: None,
            path: [&outer.path[..], &[number]].concat(),
            ..*outer
        }
    }
}

/// What the log says of a call that an earlier invocation had open.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Resumed {
    pub has_started: bool,
    pub child: Option<InvocationId>,
    pub was_gated: bool,
    pub is_with_client: bool,
    pub clients_answer: Option<crate::Decision>,
}

pub(crate) async fn run_call(cx: CallContext, resumed: Option<Resumed>) -> ToolResult {
    let running = cx.running().clone();
    if let Some(resumed) = &resumed
        && let Some(result) = what_became_of(&cx, resumed).await
    {
        return result;
    }
    let was_gated = resumed.as_ref().is_some_and(|resumed| resumed.was_gated);
    match running.stop.unless_stopped(admit(&cx, was_gated)).await {
        Some(Err(refusal)) if !running.stop.is_requested() => return refusal,
        _ if running.stop.is_requested() => {
            return match (running.traits.kind, resumed) {
                (Kind::SafeToRepeat, Some(_)) => ToolResult::cancelled_midway(),
                _ => ToolResult::cancelled(),
            };
        }
        _ => {}
    }
    match running.traits.kind {
        Kind::AtMostOnce | Kind::SafeToRepeat => step::run(&cx).await,
        Kind::Durable | Kind::Wait | Kind::Client => {
            conclude_in_step(&cx, durable::run(&cx).await).await
        }
        Kind::Handler => conclude_in_step(&cx, handler::run(&cx, None).await).await,
        Kind::Handoff => {
            let said = "Handed off. The other agent carries on from here.";
            conclude_in_step(&cx, ToolResult::Succeeded(said.into())).await
        }
    }
}

/// This comes before the hooks, which may have changed: a call that has run must not be reported as denied.
async fn what_became_of(cx: &CallContext, resumed: &Resumed) -> Option<ToolResult> {
    match resumed {
        Resumed { child: Some(child), .. } => {
            Some(conclude_in_step(cx, handler::run(cx, Some(child)).await).await)
        }
        Resumed { clients_answer: Some(answer), .. } => {
            Some(conclude_in_step(cx, ToolResult::from_client(answer)).await)
        }
        Resumed { is_with_client: true, .. } => {
            Some(conclude_in_step(cx, durable::run(cx).await).await)
        }
        Resumed { has_started: true, .. } => Some(ToolResult::cut_off()),
        _ => step::is_claimed(cx).await.then(ToolResult::cut_off),
    }
}

#[derive(Serialize, Deserialize)]
struct Inspection {
    label: Option<String>,
    needs_approval: bool,
}

/// Everything that may keep a call from running.
async fn admit(cx: &CallContext, was_gated: bool) -> Result<(), ToolResult> {
    let (running, role) = (cx.running(), &cx.role);
    let Traits { kind, gate, approve_within, inspected, .. } = running.traits;
    if is_too_deep(cx) {
        return Err(ToolResult::failed("depth_limit", "Calls are nested too deeply."));
    }

    for guard in &role.hooks.before_tool {
        let shown = running.as_it_stands();
        let verdict =
            consult(vec![guard.clone()], cx.0.clone(), shown, |call, input| call.input = input);
        if let Some(call) = heed(verdict.await)? {
            *running.arguments.lock() = call.input.to_string();
        }
    }

    let tool = role.tools.get(&running.call.name).cloned();
    let mut needs_approval = gate == Gate::Always || (was_gated && kind.can_be_gated());
    if inspected || gate != Gate::Never {
        let inspection = inspect(cx, tool.clone()).await?;
        inspection.label.into_iter().for_each(|label| cx.label(label));
        needs_approval |= inspection.needs_approval;
    }
    for guard in tool.iter().flat_map(|tool| &tool.before) {
        heed(guard(cx.0.clone(), running.arguments()).await)?;
    }

    let approved = running.approved.lock().clone();
    if !needs_approval && approved.is_empty() {
        return Ok(());
    }
    // What is shown is what runs, and a hook's approval does not cover a later replacement.
    can_be_shown(&running.arguments()).map_err(ToolError::invalid_input)?;
    let shown = running.as_it_stands();
    *running.arguments.lock() = shown.input.to_string();
    if gate != Gate::Always
        && !(needs_approval && gate == Gate::Sometimes)
        && approved.contains(&shown.input)
    {
        return Ok(());
    }
    let decision = cx
        .ask_about(
            Some(running),
            Question::new(format!("Allow this call to {}?", shown.name)).within(approve_within),
        )
        .await;
    let decision = decision.map_err(|_| ToolResult::cancelled())?;
    if decision.approved { Ok(()) } else { Err(ToolResult::denied(&decision.in_words())) }
}

/// Each agent counts the depth from itself down.
fn is_too_deep(cx: &CallContext) -> bool {
    let mut depth = 0;
    cx.upwards().any(|cx| {
        depth += cx.call.as_ref().map_or(0, |running| running.call.path.len());
        depth > cx.seat.meter.budget.max_depth()
    })
}

/// The replacement, if a hook has allowed the call and made one.
fn heed<T>(verdict: Result<Verdict<T>, Error>) -> Result<Option<T>, ToolResult> {
    match verdict.map_err(ToolError::from) {
        Ok(Verdict::Allow) => Ok(None),
        Ok(Verdict::Replace(replacement)) => Ok(Some(replacement)),
        Ok(Verdict::Reject(reason)) => Err(ToolResult::denied(&reason)),
        Err(error) => Err(hook_failed("The call did not run", error)),
    }
}

fn hook_failed(consequence: &str, error: ToolError) -> ToolResult {
    let why = format!("{consequence}, because a check failed: {}", error.message());
    if error.problem.is_fatal() {
        error.into()
    } else {
        ToolResult::failed("guardrail_failed", &why)
    }
}

/// In a step, so that a new schema or threshold cannot break a replay.
async fn inspect(cx: &CallContext, tool: Option<Arc<Tool>>) -> Result<Inspection, ToolResult> {
    let (arguments, name) = (cx.running().arguments(), &cx.running().call.name);
    let inspect = async move {
        let Some(tool) = tool else { return Ok(Err(ToolResult::removed())) };
        Ok(tool.validate(&arguments).map_err(ToolResult::from).map(|()| Inspection {
            label: tool.label_with.as_ref().and_then(|label| label(&arguments)),
            needs_approval: tool.traits.gate == Gate::Always
                || tool.needs_approval.as_ref().is_some_and(|test| test(&arguments)),
        }))
    };
    let inspected = cx.step(format!("check {name}"), inspect).await;
    inspected.map_err(|error| hook_failed("The call did not run", error.into()))?
}

impl Tool {
    pub(crate) fn validate(&self, arguments: &str) -> Result<(), ToolError> {
        self.schema.check(arguments).map_err(ToolError::invalid_input)
    }
}

/// What is left to do once a tool has returned. It runs inside a step: the `after` hooks, the
/// storing of a large output, and the span.
pub(super) fn conclude(
    cx: &CallContext,
) -> impl FnOnce(SystemTime, ToolResult) -> futures::future::BoxFuture<'static, ToolResult> + Send + use<>
{
    let (running, role, for_step, trace) =
        (cx.running().clone(), cx.role.clone(), cx.for_step(), cx.trace());
    move |start, result| {
        Box::pin(async move {
            let call = &running.call;
            let edit = async |mut output: Output| {
                for edit in role.tools.get(&call.name).iter().flat_map(|tool| &tool.after) {
                    output = edit(for_step.clone(), output).await?;
                }
                for edit in &role.hooks.after_tool {
                    output = edit(for_step.clone(), (running.as_it_stands(), output)).await?;
                }
                Ok::<_, ToolError>(output)
            };
            let result = match result {
                ToolResult::Succeeded(output) => match edit(output).await {
                    Ok(output) => {
                        role.settings
                            .sizes
                            .fit(output, running.wants_whole_output(), &for_step.blobs)
                            .await
                    }
                    Err(error) => hook_failed("The tool ran, but its output is withheld", error),
                },
                other => other,
            };
            if let Some(trace) = trace {
                let asked = ToolCall {
                    id: call.id.clone(),
                    name: call.name.clone(),
                    arguments: running.arguments(),
                };
                trace.tool_call(start, &asked, &result);
            }
            result
        })
    }
}

/// For the tools that run as handler code. Most of their results need no further step.
async fn conclude_in_step(cx: &CallContext, result: ToolResult) -> ToolResult {
    let (running, role) = (cx.running(), &cx.role);
    let has_hooks = !role.hooks.after_tool.is_empty()
        || role.tools.get(&running.call.name).is_some_and(|tool| !tool.after.is_empty());
    let needs_work =
        |output| has_hooks || !role.settings.sizes.fits(output, running.wants_whole_output());
    if cx.seat.traced_by.is_none() && !result.output().is_some_and(needs_work) {
        return result;
    }
    let concluded = conclude(cx)(running.call.at, result);
    let step = cx.step(format!("result {}", running.call.name), async { Ok(concluded.await) });
    step.await.unwrap_or_else(|error| ToolResult::Failed(Problem::outcome_unknown(error.message())))
}

impl RunningCall {
    fn wants_whole_output(&self) -> bool {
        self.traits.shown_whole || self.call.is_nested()
    }
}
