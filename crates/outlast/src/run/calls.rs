//! The tool calls that are running: those of the batch, those in the background, and nested ones.

use std::{collections::BTreeMap, sync::Arc};

use futures::channel::oneshot;
use outlast_engine::{Stop, Task};

use super::{Above, Call, Event, Halt, Host, Role, Turn};
use crate::{
    CallContext, Output, ProgressEvent, ToolError, TurnContext,
    log::Record,
    millis,
    session::CallReport,
    tool::{Kind, Resumed, RunningCall, ToolResult, Traits, run_call},
};

#[derive(Default)]
pub(super) struct Calls {
    /// By id. A nested call's id begins with its caller's.
    running: BTreeMap<String, Running>,
    /// The nested calls of this batch that would end the turn, and their outputs.
    pub final_values: Vec<(Call, Output)>,
}

struct Running {
    call: Arc<RunningCall>,
    _task: Task<()>,
    /// Its result, held until the calls that it made have ended too.
    result: Option<ToolResult>,
    caller: Option<oneshot::Sender<ToolResult>>,
    cancellers: Vec<oneshot::Sender<Option<ToolResult>>>,
}

impl Calls {
    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub fn is_running(&self, id: &str) -> bool {
        self.running.contains_key(id)
    }

    /// The ids of the tasks among them.
    pub fn tasks(&self) -> impl Iterator<Item = &String> {
        self.running
            .iter()
            .filter(|(_, it)| it.call.traits.is_task && it.result.is_none())
            .map(|(id, _)| id)
    }

    fn made_by(&self, id: &str) -> impl Iterator<Item = &Running> {
        self.running.range(format!("{id}:")..format!("{id};")).map(|(_, running)| running)
    }

    pub fn stop(&self, id: &str) {
        let all = self.running.get(id).into_iter().chain(self.made_by(id));
        all.for_each(|running| running.call.stop.request());
    }

    pub fn stop_all(&self) {
        self.running.values().for_each(|running| running.call.stop.request());
    }

    /// Whether ending the invocation now would lose work. A wait can be started again from the log.
    pub fn would_be_cut_off(&self) -> bool {
        self.running.values().any(|running| running.call.traits.kind != Kind::Wait)
    }
}

impl<H: Host> Turn<H> {
    /// A call keeps the agent that made it, whoever has the turn now.
    pub(super) fn role_of(&self, call: &Call) -> &Arc<Role> {
        self.roles.get(call.handoffs).unwrap_or(self.role())
    }

    pub(super) fn traits_of(&self, call: &Call) -> Traits {
        self.role_of(call).traits(&call.name).cloned().unwrap_or_default()
    }

    pub(super) fn start(&mut self, call: Call, resumed: Option<Resumed>) {
        let role = self.role_of(&call).clone();
        self.spawn(call, role, resumed, None);
    }

    fn spawn(
        &mut self,
        call: Call,
        role: Arc<Role>,
        resumed: Option<Resumed>,
        caller: Option<oneshot::Sender<ToolResult>>,
    ) {
        let (id, step, traits) = (call.id.clone(), call.step, self.traits_of(&call));
        let call = Arc::new(RunningCall::new(call, traits, Stop::default()));
        if self.halt.is_some() {
            call.stop.request();
        }
        if resumed.is_none() {
            let label = || call.call.label.clone();
            self.announce(|| ProgressEvent::ToolStarted {
                call: call.as_it_stands(),
                label: label(),
            });
        }
        let cx =
            CallContext(TurnContext { role, step, call: Some(call.clone()), ..self.context() });
        let (seat, finished) = (self.seat.clone(), id.clone());
        let task = self.ctx.spawn(async move {
            let (ctx, running) = (cx.ctx.clone(), cx.running().clone());
            let result = run_call(cx, resumed).await;
            let noted = *running.finished_at.lock();
            let at = match noted {
                _ if !seat.keeps_log => None,
                None => ctx.now().await.ok().map(millis),
                noted => noted,
            };
            seat.tell(Event::Finished { call: finished, result, at });
        });
        let running = Running { call, _task: task, result: None, caller, cancellers: Vec::new() };
        self.calls.running.insert(id, running);
    }

    pub(super) fn start_nested(
        &mut self,
        mut call: Call,
        role: Arc<Role>,
        reply: oneshot::Sender<ToolResult>,
    ) {
        let caller = call.caller().and_then(|id| self.calls.running.get(id));
        let refusal = match role.traits(&call.name) {
            _ if caller.is_none_or(|it| it.result.is_some() || it.call.stop.is_requested()) => {
                ToolResult::cancelled()
            }
            None => ToolResult::failed(
                "unknown_tool",
                &format!("There is no tool named {:.100?}.", call.name),
            ),
            Some(traits) if traits.kind == Kind::Handoff => {
                ToolError::invalid_input("Only the model can hand the turn off.").into()
            }
            Some(_) if let Some(limit) = self.seat.meter.forbids_calls(1) => {
                self.halt(Halt::Limit(limit));
                ToolResult::cancelled()
            }
            Some(traits) => {
                call.label = traits.label.clone();
                let report =
                    CallReport::started(&call.id, &call.name, call.label.clone(), &call.arguments);
                self.record(Record::NestedStarted { step: call.step, call: report });
                return self.spawn(call, role, None, Some(reply));
            }
        };
        let _ = reply.send(refusal);
    }

    pub(super) fn cancel_operation(
        &mut self,
        id: &str,
        step: u32,
        reply: oneshot::Sender<Option<ToolResult>>,
    ) {
        if self.progress.operations.get(id).is_some_and(|operation| operation.step < step)
            && let Some(operation) = self.calls.running.get_mut(id)
        {
            operation.cancellers.push(reply);
            return self.calls.stop(id);
        }
        let has_finished = self.progress.finished_operations.contains(id);
        let _ = reply.send(has_finished.then(|| ToolResult::Succeeded("".into())));
    }

    pub(super) fn finish_call(&mut self, id: String, result: ToolResult) {
        if let Some(problem) = result.problem().filter(|problem| problem.is_fatal()) {
            self.halt(Halt::Failed(ToolError::from(problem.clone()).into_error()));
        }
        if self.calls.made_by(&id).next().is_some() {
            self.calls.stop(&id);
            self.calls.running.entry(id).and_modify(|running| running.result = Some(result));
            return;
        }
        let Some(Running { call: running, caller, cancellers, .. }) =
            self.calls.running.remove(&id)
        else {
            return;
        };
        let call = &running.call;
        for canceller in cancellers {
            let _ = canceller.send(Some(result.clone()));
        }
        self.announce(|| ProgressEvent::finished(call, &result));

        let report = call.report(&result, self.progress.at);
        for Above { cx, place } in self.seat.upwards().filter(|_| result.is_outcome_unknown()) {
            let id = format!("{}:{}", place.id, report.id);
            let started = CallReport::started(&id, &call.name, call.label.clone(), &call.arguments);
            let call = CallReport { id, ..report.clone() };
            cx.seat.tell(Event::Unknown {
                step: cx.step,
                started: started.into(),
                call: call.into(),
            });
        }
        let Some((caller, caller_id)) = caller.zip(call.caller()) else {
            return self.record(match self.progress.operations.contains_key(&id) {
                true => Record::OperationFinished { step: call.step, call: report, result },
                false => Record::Returned { position: call.path[0], result },
            });
        };
        self.record(Record::NestedFinished { step: call.step, call: report });
        if let Some(output) = result.output().filter(|_| running.traits.ends_turn) {
            self.calls.final_values.push((call.clone(), output.clone()));
        }
        let _ = caller.send(result);
        if let Some(held) = self.calls.running.get_mut(caller_id).and_then(|it| it.result.take()) {
            self.finish_call(caller_id.to_owned(), held);
        }
    }
}
