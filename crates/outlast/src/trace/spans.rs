//! What goes into each kind of span.

use std::time::SystemTime;

use outlast_engine::{Clock, Context};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Span;
use crate::{
    Agent, Ending, Outcome, TurnId,
    model::{Message, ModelError, Reply, Request, ToolCall, Usage},
    tool::ToolResult,
};

type Attributes = Vec<(&'static str, Value)>;

/// The trace of one turn, to move into its steps.
pub(crate) struct Trace {
    agent: Agent,
    turn: TurnId,
    key: String,
    clock: Clock,
}

impl Trace {
    /// `None` if the agent has no tracer.
    pub fn of(ctx: &Context, agent: &Agent, turn: &TurnId) -> Option<Self> {
        let trace = || Self {
            agent: agent.clone(),
            turn: turn.clone(),
            key: ctx.key().to_owned(),
            clock: ctx.clock(),
        };
        (!agent.0.tracing.tracers.is_empty()).then(trace)
    }

    pub fn model_call(
        &self,
        start: SystemTime,
        step: u32,
        name: &str,
        request: Request<'_>,
        result: Result<&Reply, &ModelError>,
    ) {
        let (provider, model) = name.split_once(':').unwrap_or(("custom", name));
        let provider = match provider {
            "google" => "gcp.gemini",
            "bedrock" => "aws.bedrock",
            "xai" => "x_ai",
            same => same,
        };
        let mut attributes = vec![
            ("gen_ai.provider.name", json!(provider)),
            ("gen_ai.request.model", json!(model)),
            ("agent.step", json!(step)),
        ];
        if let Ok(reply) = result {
            attributes.push(("gen_ai.response.finish_reasons", json!([reply.finish])));
            attributes.extend(usage(reply.usage));
        }
        if self.agent.0.tracing.content {
            attributes.push((
                "gen_ai.system_instructions",
                json!([text(request.instructions)]).to_string().into(),
            ));
            attributes.push((
                "gen_ai.input.messages",
                Value::from_iter(request.messages.iter().map(message)).to_string().into(),
            ));
            attributes.extend(
                result.ok().map(|reply| {
                    ("gen_ai.output.messages", json!([said(reply)]).to_string().into())
                }),
            );
        }
        let kind = |error: &ModelError| {
            if error.is_overflow() { "context_overflow" } else { "model_error" }
        };
        self.export(
            "chat",
            model,
            start,
            attributes,
            result.err().map(|error| (kind(error), error.to_string())),
        );
    }

    pub fn tool_call(&self, start: SystemTime, call: &ToolCall, result: &ToolResult) {
        let mut attributes =
            vec![("gen_ai.tool.name", json!(call.name)), ("gen_ai.tool.call.id", json!(call.id))];
        if self.agent.0.tracing.content {
            attributes.push(("gen_ai.tool.call.arguments", json!(call.arguments)));
            attributes.push(("gen_ai.tool.call.result", result.for_model(&call.id).into()));
        }
        // A tool's own message may repeat its arguments.
        let error = result.problem().map(|problem| (&*problem.code, problem.code.clone()));
        self.export("execute_tool", &call.name, start, attributes, error);
    }

    pub fn turn(&self, start: SystemTime, outcome: &Outcome) {
        let mut attributes = vec![
            ("agent.steps", json!(outcome.steps)),
            ("agent.status", json!(outcome.ending)["status"].take()),
        ];
        attributes.extend(usage(outcome.usage));
        let error = match &outcome.ending {
            Ending::Failed { error, .. } => Some(("turn_failed", error.clone())),
            _ => None,
        };
        self.export("invoke_agent", "", start, attributes, error);
    }

    fn export(
        &self,
        operation: &str,
        subject: &str,
        start: SystemTime,
        mut attributes: Attributes,
        error: Option<(&str, String)>,
    ) {
        let digest = |of: &str| {
            Sha256::digest(of).iter().fold(0, |number: u128, &byte| number << 8 | u128::from(byte))
        };
        let trace_id = digest(self.turn.as_str());
        let (id, parent) = match operation {
            "invoke_agent" => (trace_id as u64, None),
            _ => (digest(&crate::nonce()) as u64, Some(trace_id as u64)),
        };
        attributes.extend([
            ("gen_ai.operation.name", json!(operation)),
            ("agent.turn.id", json!(self.turn)),
        ]);
        attributes
            .extend((!self.key.is_empty()).then(|| ("gen_ai.conversation.id", json!(self.key))));
        attributes.extend(error.as_ref().map(|(kind, _)| ("error.type", json!(kind))));
        let name = format!("{operation} {subject}").trim_end().to_owned();
        let span = Span {
            trace_id,
            id,
            parent,
            name,
            start,
            end: self.clock.now(),
            attributes,
            error: error.map(|it| it.1),
        };
        self.agent.0.tracing.tracers.iter().for_each(|tracer| tracer.export(&span));
    }
}

fn usage(usage: Usage) -> impl Iterator<Item = (&'static str, Value)> {
    let tokens = [
        ("gen_ai.usage.input_tokens", json!(usage.input)),
        ("gen_ai.usage.output_tokens", json!(usage.output)),
        ("gen_ai.usage.cache_read.input_tokens", json!(usage.cache_read)),
        ("gen_ai.usage.cache_creation.input_tokens", json!(usage.cache_write)),
        ("agent.usage.estimated", json!(usage.estimated)),
    ];
    tokens.into_iter().chain(usage.cost.map(|dollars| ("agent.usage.cost", json!(dollars))))
}

fn text(content: &str) -> Value {
    json!({ "type": "text", "content": content })
}

fn message(message: &Message) -> Value {
    match message {
        Message::User { text: content, .. } => json!({ "role": "user", "parts": [text(content)] }),
        Message::Assistant(reply) => said(reply),
        Message::Tool { call_id, content } => {
            json!({ "role": "tool", "parts": [{ "type": "tool_call_response", "id": call_id, "response": content }] })
        }
    }
}

fn said(reply: &Reply) -> Value {
    let calls = reply.calls.iter().map(|call| json!({ "type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments }));
    let parts = Value::from_iter(
        (!reply.text.is_empty()).then(|| text(&reply.text)).into_iter().chain(calls),
    );
    json!({ "role": "assistant", "parts": parts, "finish_reason": reply.finish })
}
