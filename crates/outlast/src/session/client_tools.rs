//! Tools that a client offers with a message, and runs itself.
//!
//! A call to one goes the way of an approval: it is logged, the controller holds it, and the first
//! answer wins. So it waits with no process, and new code can carry it on. The answer travels as
//! the reason of a yes. A no means that the call was taken back.

use std::collections::BTreeSet;

use outlast_engine::{Context, Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Controller, Session};
use crate::{
    Agent, Approval, CallContext, Decision, Output, Tool, ToolError, ToolUse, Toolset, TurnId,
    approval::client_request_id,
    tool::{Kind, ToolResult},
};

const MAX_TOOLS: usize = 128;
const MAX_OFFER_BYTES: usize = 256 << 10;
/// Answers wait in the controller's one state value until the turn has logged them.
const MAX_OUTCOME_BYTES: usize = 128 << 10;

/// A tool that the sender of an [`Ask`](super::Ask) runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClientTool {
    /// What the model calls it by. It is left out if the agent has a tool of that name.
    pub name: String,
    /// What the model is told that it does.
    pub description: String,
    /// The JSON Schema of its arguments. If this is empty, it takes any.
    #[serde(default)]
    pub parameters: Map<String, Value>,
}

/// A call that waits for the client.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClientToolCall {
    /// With which to answer it.
    pub tool_call_id: String,
    /// The turn that waits.
    pub turn_id: TurnId,
    /// Its tool.
    pub name: String,
    /// Its arguments, whole, as the hooks have left them.
    pub input: Value,
}

/// The client's answer to a [`ClientToolCall`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResolveClientTool {
    /// Which one.
    pub tool_call_id: String,
    /// What came of it.
    pub outcome: ClientToolOutcome,
}

/// What came of a call that the client ran.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names say it")]
pub enum ClientToolOutcome {
    Succeeded { result: Value },
    Failed { error: String },
}

impl ClientTool {
    fn tool(&self) -> Tool {
        let mut schema = self.parameters.clone();
        schema.entry("type").or_insert("object".into());
        schema.entry("properties").or_insert(json!({}));
        let mut tool = Tool::durable(&self.name, &self.description, ask_client);
        tool.traits.kind = Kind::Client;
        tool.schema(schema.into())
    }
}

pub(super) fn check(offer: &[ClientTool]) -> Result<()> {
    if offer.len() > MAX_TOOLS || serde_json::to_string(offer)?.len() > MAX_OFFER_BYTES {
        let kib = MAX_OFFER_BYTES >> 10;
        let why = format!("a client may offer {MAX_TOOLS} tools, of {kib} KiB in all");
        return Err(Error::new(413, why));
    }
    let mut names = BTreeSet::new();
    offer.iter().try_for_each(|it| match names.insert(&it.name) {
        true => it.tool().check(),
        false => Err(Error::bad_request(format!("two client tools are named `{}`", it.name))),
    })
}

/// They come from the last of the agent's sources, so they lose every clash of names.
pub(super) fn equip(agent: Agent, offer: &[ClientTool]) -> Result<Agent> {
    if offer.is_empty() {
        return Ok(agent);
    }
    let tools = Vec::from_iter(offer.iter().map(ClientTool::tool));
    let source = move |_| std::future::ready(Ok(Toolset::new(tools.clone())));
    agent.to_builder().tools_from(source).build()
}

async fn ask_client(cx: CallContext, _: Value) -> Result<Value, ToolError> {
    let answer = cx.running().stop.unless_stopped(cx.hand_to_client(cx.running())).await;
    read(&answer.ok_or_else(Error::cancelled)??)
}

fn read(answer: &Decision) -> Result<Value, ToolError> {
    let reason = answer.reason.as_deref().unwrap_or_default();
    if !answer.approved {
        let why = format!("the client had not answered. {}", reason.trim_end_matches('.'));
        return Err(ToolError::outcome_unknown(why));
    }
    match serde_json::from_str(reason)? {
        ClientToolOutcome::Succeeded { result } => Ok(result),
        ClientToolOutcome::Failed { error } => Err(ToolError::new("tool_failed", error)),
    }
}

impl ToolResult {
    /// For a call whose answer an earlier invocation has logged.
    pub(crate) fn from_client(answer: &Decision) -> Self {
        read(answer).and_then(|it| Output::new(&it)).map_or_else(Self::from, Self::Succeeded)
    }
}

impl ClientToolCall {
    pub(super) fn of(request: &Approval) -> Option<Self> {
        let ToolUse { id, name, input } =
            request.calls.first().filter(|_| request.is_for_client())?.clone();
        Some(Self { tool_call_id: id, turn_id: request.turn_id.clone(), name, input })
    }
}

impl Session {
    pub(super) async fn read_client_tool_calls(self, ctx: &Context) -> Result<Vec<ClientToolCall>> {
        let ids = super::controller::client_request_ids(ctx).await?;
        let requests = super::approvals::read(ctx, &ids).await?;
        Ok(requests.iter().filter_map(ClientToolCall::of).collect())
    }
}

impl Controller {
    pub(super) async fn resolve_client_tool(&mut self, resolve: ResolveClientTool) -> Result<bool> {
        let outcome = serde_json::to_string(&resolve.outcome)?;
        let outcome = super::text("outcome", &outcome, MAX_OUTCOME_BYTES)?;
        let answer = Decision { approved: true, reason: Some(outcome) };
        self.decide(client_request_id(&resolve.tool_call_id), answer).await
    }
}
