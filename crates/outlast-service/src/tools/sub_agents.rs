//! The tools with which an agent has others work for it.

use outlast::{Budget, CallContext, Target, TaskReport, Tool, ToolError};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    agent::children::{CHILDREN, ChildSpec, DELETE_FOR_TURN, RUN_TASK, Task, Whom},
    workshop::link,
};

pub(crate) const NAMES: [&str; 4] =
    ["createSubAgent", "messageSubAgent", "listSubAgents", "deleteSubAgent"];

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Message {
    #[schemars(length(min = 1, max = 256))]
    agent_id: String,
    /// The task. It remembers its earlier ones, and sees nothing of this conversation.
    #[schemars(length(min = 1, max = 16_000))]
    message: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Which {
    agent_id: String,
}

pub(super) fn tools(site: &str) -> [Tool; 4] {
    let creating = "Creates a sub-agent with a history, memory and files of its own, gives it a task and waits \
        for its answer. Create several in one reply to have them work at the same time. They spend your budget.";
    let create = |cx: &CallContext, spec: ChildSpec, slice| {
        task(cx, spec.initial_message.clone(), Whom::New(Box::new(spec)), slice)
    };
    let message = |cx: &CallContext, it: Message, slice| {
        task(cx, Some(it.message), Whom::Existing(it.agent_id), slice)
    };
    let site = site.to_owned();
    [
        Tool::task(NAMES[0], creating, create).label("Working with a sub-agent"),
        Tool::task(
            NAMES[1],
            "Gives one of your sub-agents another task, and waits for its answer.",
            message,
        )
        .label("Working with a sub-agent"),
        Tool::durable(NAMES[2], "Lists your sub-agents.", move |cx, ()| list(cx, site.clone()))
            .label("Listing sub-agents"),
        Tool::durable(NAMES[3], "Retires a sub-agent for good.", delete)
            .label("Deleting a sub-agent"),
    ]
}

fn task(
    cx: &CallContext,
    message: Option<String>,
    whom: Whom,
    slice: Budget,
) -> (Target<Task, TaskReport>, Task) {
    let (turn_id, call_id) = (cx.turn_id().clone(), cx.call_id().to_owned());
    (RUN_TASK.key(cx.key()), Task { turn_id, call_id, whom, message, slice })
}

async fn list(cx: CallContext, site: String) -> Result<Value, ToolError> {
    let children = cx.call(CHILDREN.key(cx.key()), &()).await?.into_iter().map(|child| {
        let mut shown = json!(child);
        shown["url"] = link(&site, &child.agent_id).into();
        shown
    });
    Ok(children.collect())
}

async fn delete(cx: CallContext, Which { agent_id }: Which) -> Result<Value, ToolError> {
    let delete = (cx.turn_id().clone(), agent_id.clone());
    let deleted = cx.call(DELETE_FOR_TURN.key(cx.key()), &delete).await?;
    Ok(json!({ "agentId": agent_id, "deleted": deleted }))
}
