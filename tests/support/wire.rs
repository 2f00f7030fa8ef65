//! The five wire formats, from the server's side.

use std::convert::Infallible;

use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use axum::body::Body;
use outlast::model::ProviderModel;
use serde_json::{Value, json};

use super::outside::{Outside, Request, chunk};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    Chat,
    Responses,
    Messages,
    Gemini,
    Converse,
}

pub const KEY: &str = "key-marker";
pub const SIGNATURE: &str = "c2lnbmVkLWJ5LXRoZS1wcm92aWRlcg==";
pub const REASONING: &str = "Private thoughts.";

/// What a scripted model replies. It always reasons first, and uses 100 tokens in, 60 of them cached, and 20 out.
#[derive(Clone, Default)]
pub struct Script {
    pub text: &'static str,
    /// Each is an id, a name, and its arguments in the fragments that they are sent in.
    pub calls: Vec<(&'static str, &'static str, Vec<String>)>,
    pub cut_off: bool,
}

impl Script {
    pub fn say(text: &'static str) -> Self {
        Self { text, ..Self::default() }
    }

    pub fn call(mut self, id: &'static str, name: &'static str, arguments: Value) -> Self {
        let text = arguments.to_string();
        let (start, end) = text.split_at(text.floor_char_boundary(text.len() / 2));
        self.calls.push((id, name, vec![start.into(), end.into()]));
        self
    }
}

impl Wire {
    pub const ALL: [Self; 5] =
        [Self::Chat, Self::Responses, Self::Messages, Self::Gemini, Self::Converse];

    pub fn model_name(self) -> &'static str {
        match self {
            Self::Chat => "openrouter:anthropic/claude-sonnet-4.6",
            Self::Responses => "openai:gpt-5.6-luna",
            Self::Messages => "anthropic:claude-sonnet-4-6",
            Self::Gemini => "google:gemini-3.5-flash",
            Self::Converse => "bedrock:us.anthropic.claude-sonnet-4-6",
        }
    }

    pub fn base_url(self, server: &str) -> String {
        format!("{server}{}", if matches!(self, Self::Chat | Self::Responses) { "/v1" } else { "" })
    }

    pub fn model(self, outside: &Outside) -> ProviderModel {
        ProviderModel::new(self.model_name()).base_url(self.base_url(&outside.url)).api_key(KEY)
    }

    /// What points every provider of the service at `server`. Bedrock's requests are signed.
    pub fn variables(server: &str) -> Vec<(String, String)> {
        let prefixes = ["OPENROUTER", "OPENAI", "ANTHROPIC", "GOOGLE_GENERATIVE_AI", "BEDROCK"];
        let providers = prefixes.iter().zip(Self::ALL).flat_map(|(prefix, wire)| {
            [
                (format!("{prefix}_BASE_URL"), wire.base_url(server)),
                (format!("{prefix}_API_KEY"), KEY.into()),
            ]
        });
        let aws = [
            ("REGION", "us-east-1"),
            ("ACCESS_KEY_ID", "AKID"),
            ("SECRET_ACCESS_KEY", KEY),
            ("EC2_METADATA_DISABLED", "true"),
        ];
        providers.chain(aws.map(|(name, value)| (format!("AWS_{name}"), value.into()))).collect()
    }

    pub fn of(request: &Request) -> Self {
        let routes = [
            "/chat/completions",
            "/responses",
            "/messages",
            ":streamGenerateContent",
            "/converse-stream",
        ];
        Self::ALL[routes.iter().position(|route| request.path.ends_with(route)).unwrap()]
    }

    /// The conversation in a request.
    pub fn conversation(self, body: &Value) -> &[Value] {
        let field = match self {
            Self::Responses => "input",
            Self::Gemini => "contents",
            _ => "messages",
        };
        body[field].as_array().unwrap()
    }

    pub fn events(self, script: &Script) -> Vec<Value> {
        let pick = |cut_off, calls, text| match script {
            Script { cut_off: true, .. } => cut_off,
            Script { calls: none, .. } if none.is_empty() => text,
            _ => calls,
        };
        match self {
            Self::Chat => chat(script, pick("length", "tool_calls", "stop")),
            Self::Responses => responses(script),
            Self::Messages => messages(script, pick("max_tokens", "tool_use", "end_turn")),
            Self::Gemini => gemini(script, pick("MAX_TOKENS", "STOP", "STOP")),
            Self::Converse => converse(script, pick("max_tokens", "tool_use", "end_turn")),
        }
    }

    /// One event as it is sent. `data` stands in for its JSON if it is given.
    pub fn frame(self, event: &Value, data: Option<&str>) -> Vec<u8> {
        if self != Self::Converse {
            let name =
                event["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
            return format!("{name}data: {}\n\n", data.unwrap_or(&event.to_string())).into();
        }
        let (name, payload) = event.as_object().unwrap().iter().next().unwrap();
        let (kind, field) = if name.ends_with("Exception") {
            ("exception", ":exception-type")
        } else {
            ("event", ":event-type")
        };
        let header = |name: &'static str, value: &str| {
            Header::new(name, HeaderValue::String(value.to_owned().into()))
        };
        let message = Message::new(data.map_or(payload.to_string(), str::to_owned))
            .add_header(header(":message-type", kind));
        let mut frame = Vec::new();
        write_message_to(&message.add_header(header(field, name)), &mut frame).unwrap();
        frame
    }

    pub fn encode(self, events: &[Value]) -> Vec<u8> {
        events.iter().flat_map(|event| self.frame(event, None)).collect()
    }
}

impl Request {
    pub fn send(self, bytes: Vec<u8>) {
        self.send_apart(vec![bytes]);
    }

    /// Each piece reaches the client in a read of its own.
    pub fn send_apart(self, pieces: Vec<Vec<u8>>) {
        let kind = if Wire::of(&self) == Wire::Converse {
            "application/vnd.amazon.eventstream"
        } else {
            "text/event-stream"
        };
        self.respond((
            [("content-type", kind)],
            Body::from_stream(futures::stream::iter(pieces.into_iter().map(Ok::<_, Infallible>))),
        ));
    }

    /// Replies in the format that was asked in.
    pub fn play(self, script: &Script) {
        let wire = Wire::of(&self);
        self.send(wire.encode(&wire.events(script)));
    }
}

fn chat(script: &Script, finish: &str) -> Vec<Value> {
    let signed = json!([{ "type": "reasoning.text", "text": REASONING, "signature": SIGNATURE }]);
    let mut deltas = vec![
        json!({ "reasoning": REASONING, "reasoning_details": signed }),
        json!({ "content": script.text }),
    ];
    for (index, (id, name, fragments)) in script.calls.iter().enumerate() {
        deltas.push(
            json!({ "tool_calls": [{ "index": index, "id": id, "function": { "name": name } }] }),
        );
        deltas.extend(fragments.iter().map(
            |it| json!({ "tool_calls": [{ "index": index, "function": { "arguments": it } }] }),
        ));
    }
    let usage = json!({ "prompt_tokens": 100, "completion_tokens": 20, "prompt_tokens_details": { "cached_tokens": 60 } });
    deltas
        .into_iter()
        .map(chunk)
        .chain([json!({ "choices": [{ "finish_reason": finish }], "usage": usage })])
        .collect()
}

fn responses(script: &Script) -> Vec<Value> {
    let summary = json!([{ "type": "summary_text", "text": REASONING }]);
    let reasoning = json!({ "type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": SIGNATURE });
    let mut items =
        vec![(reasoning, "summary", "reasoning_summary_text", vec![REASONING.to_owned()])];
    if !script.text.is_empty() {
        let content = json!([{ "type": "output_text", "text": script.text, "annotations": [] }]);
        let message = json!({ "type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content });
        items.push((message, "content", "output_text", vec![script.text.into()]));
    }
    for (index, (id, name, fragments)) in script.calls.iter().enumerate() {
        let call = json!({ "type": "function_call", "id": format!("fc_{index}"), "call_id": id, "name": name, "arguments": fragments.concat(), "status": "completed" });
        items.push((call, "arguments", "function_call_arguments", fragments.clone()));
    }

    let mut events = vec![
        json!({ "type": "response.created", "response": { "id": "resp_1", "status": "in_progress", "output": [] } }),
    ];
    for (index, (item, growing, kind, deltas)) in items.iter().enumerate() {
        let mut empty = item.clone();
        empty[growing] = if item[growing].is_string() { json!("") } else { json!([]) };
        events.push(
            json!({ "type": "response.output_item.added", "output_index": index, "item": empty }),
        );
        events.extend(deltas.iter().map(|delta| {
            json!({ "type": format!("response.{kind}.delta"), "output_index": index, "item_id": item["id"], "summary_index": 0, "content_index": 0, "delta": delta })
        }));
        events.push(
            json!({ "type": "response.output_item.done", "output_index": index, "item": item }),
        );
    }
    let (status, details) = if script.cut_off {
        ("incomplete", json!({ "reason": "max_output_tokens" }))
    } else {
        ("completed", Value::Null)
    };
    let usage = json!({ "input_tokens": 100, "input_tokens_details": { "cached_tokens": 60 }, "output_tokens": 20, "total_tokens": 120 });
    let output = Value::from_iter(items.into_iter().map(|item| item.0));
    let response = json!({ "id": "resp_1", "status": status, "incomplete_details": details, "output": output, "usage": usage });
    events.push(json!({ "type": format!("response.{status}"), "response": response }));
    events
}

fn messages(script: &Script, stop_reason: &str) -> Vec<Value> {
    let thinking = vec![
        json!({ "type": "thinking_delta", "thinking": REASONING }),
        json!({ "type": "signature_delta", "signature": SIGNATURE }),
    ];
    let mut blocks =
        vec![(json!({ "type": "thinking", "thinking": "", "signature": "" }), thinking)];
    if !script.text.is_empty() {
        blocks.push((
            json!({ "type": "text", "text": "" }),
            vec![json!({ "type": "text_delta", "text": script.text })],
        ));
    }
    for (id, name, fragments) in &script.calls {
        let deltas =
            fragments.iter().map(|it| json!({ "type": "input_json_delta", "partial_json": it }));
        blocks.push((
            json!({ "type": "tool_use", "id": id, "name": name, "input": {} }),
            deltas.collect(),
        ));
    }

    let usage = json!({ "input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 1 });
    let mut events = vec![
        json!({ "type": "message_start", "message": { "id": "msg_1", "role": "assistant", "content": [], "usage": usage } }),
    ];
    for (index, (block, deltas)) in blocks.into_iter().enumerate() {
        events
            .push(json!({ "type": "content_block_start", "index": index, "content_block": block }));
        events.extend(
            deltas.into_iter().map(
                |delta| json!({ "type": "content_block_delta", "index": index, "delta": delta }),
            ),
        );
        events.push(json!({ "type": "content_block_stop", "index": index }));
    }
    events.push(json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason }, "usage": { "output_tokens": 20 } }));
    events.push(json!({ "type": "message_stop" }));
    events
}

fn gemini(script: &Script, finish: &str) -> Vec<Value> {
    let mut parts = vec![json!({ "text": REASONING, "thought": true })];
    parts.extend((!script.text.is_empty()).then(|| json!({ "text": script.text })));
    let signed = if script.calls.is_empty() { parts.len() - 1 } else { parts.len() };
    parts.extend(script.calls.iter().map(|(_, name, fragments)| {
        json!({ "functionCall": { "name": name, "args": serde_json::from_str(&fragments.concat()).unwrap_or(json!(fragments.concat())) } })
    }));
    parts[signed]["thoughtSignature"] = SIGNATURE.into();

    let usage = json!({ "promptTokenCount": 100, "cachedContentTokenCount": 60, "candidatesTokenCount": 15, "thoughtsTokenCount": 5, "totalTokenCount": 120 });
    let last = json!({ "candidates": [{ "content": { "role": "model", "parts": [] }, "finishReason": finish }], "usageMetadata": usage });
    parts
        .into_iter()
        .map(|part| json!({ "candidates": [{ "content": { "role": "model", "parts": [part] } }] }))
        .chain([last])
        .collect()
}

fn converse(script: &Script, stop_reason: &str) -> Vec<Value> {
    let reasoning = [json!({ "text": REASONING }), json!({ "signature": SIGNATURE })]
        .map(|it| json!({ "reasoningContent": it }));
    let mut blocks = vec![(None, Vec::from(reasoning))];
    blocks.extend((!script.text.is_empty()).then(|| (None, vec![json!({ "text": script.text })])));
    for (id, name, fragments) in &script.calls {
        let deltas = fragments.iter().map(|it| json!({ "toolUse": { "input": it } }));
        blocks.push((
            Some(json!({ "toolUse": { "toolUseId": id, "name": name } })),
            deltas.collect(),
        ));
    }

    let mut events = vec![json!({ "messageStart": { "role": "assistant" } })];
    for (index, (start, deltas)) in blocks.into_iter().enumerate() {
        events.extend(start.map(
            |start| json!({ "contentBlockStart": { "contentBlockIndex": index, "start": start } }),
        ));
        events.extend(deltas.into_iter().map(
            |delta| json!({ "contentBlockDelta": { "contentBlockIndex": index, "delta": delta } }),
        ));
        events.push(json!({ "contentBlockStop": { "contentBlockIndex": index } }));
    }
    let usage = json!({ "inputTokens": 40, "cacheReadInputTokens": 60, "outputTokens": 20, "totalTokens": 120 });
    events.extend([
        json!({ "messageStop": { "stopReason": stop_reason } }),
        json!({ "metadata": { "usage": usage } }),
    ]);
    events
}
