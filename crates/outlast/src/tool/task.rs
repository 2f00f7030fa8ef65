//! Tasks: tools whose work is another agent's turn, in another invocation, on this turn's budget.
//!
//! The meter cannot follow such work as it happens. So each call is granted a slice of what is left,
//! which nothing else may use, and gives back the rest when it reports.

use std::sync::Arc;

use futures::channel::oneshot;
use outlast_engine::{Error, Target};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use super::{Body, Output, Problem, Tool, ToolError, invoke, parse};
use crate::{Budget, CallContext, Spent, run::Event, schema::Schema};

/// What the handler behind a [task](Tool::task) returns, however the work has gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskReport {
    /// How much of its slice it has used.
    pub spent: Spent,
    /// What the model is told.
    pub result: Result<Value, Problem>,
}

impl Tool {
    /// A [handler tool](Self::handler) for work that spends this turn's budget elsewhere, as another
    /// session's agent does. `call` is given the slice that the work must keep to.
    ///
    /// The tasks that start together share nine tenths of what is left. A steer sends them to the
    /// background. One that never reports keeps its whole slice.
    pub fn task<A, I>(
        name: impl Into<String>,
        description: impl Into<String>,
        call: impl Fn(&CallContext, A, Budget) -> (Target<I, TaskReport>, I) + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        I: Serialize + 'static,
    {
        let call = move |cx: &CallContext, arguments: &str| {
            let (target, input) = call(cx, parse(arguments)?, *cx.running().slice.lock());
            Ok(invoke(cx, target, &input))
        };
        let mut tool =
            Self::declare(name, description, Schema::of::<A>(), Body::Handler(Arc::new(call)));
        (tool.traits.is_task, tool.traits.yields) = (true, true);
        tool
    }
}

pub(super) async fn take_slice(cx: &CallContext) -> Result<(), ToolError> {
    let (running, (reply, replied)) = (cx.running(), oneshot::channel());
    cx.seat.tell(Event::Grant { call: running.call.id.clone(), reply });
    let slice = replied.await.map_err(|_| Error::cancelled())?;
    let none_left =
        || ToolError::new("agent_stopped", "Too little of this turn's budget is left to start it.");
    *running.slice.lock() = slice.ok_or_else(none_left)?;
    Ok(())
}

pub(super) fn give_back(cx: &CallContext, spent: Spent) {
    cx.seat.tell(Event::Settle { call: cx.running().call.id.clone(), spent });
}

pub(super) fn settle(cx: &CallContext, report: &RawValue) -> Result<Output, ToolError> {
    let TaskReport { spent, result } = serde_json::from_str(report.get())?;
    give_back(cx, spent);
    Output::new(&result?)
}
