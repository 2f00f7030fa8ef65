//! The body of a request. It borrows the conversation, which is sent whole at every step.

use std::{borrow::Cow, collections::BTreeMap};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{ChatModel, Dialect};
use crate::model::{Effort, File, Message, Model, Options, Reply, Request, ToolSpec};

/// What a provider wants back with a reply, kept as its [`ProviderData`](crate::model::ProviderData).
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Echo {
    /// The reasoning came in this field, so it goes back in it. DeepSeek insists.
    pub reasoning_content: bool,
    /// OpenRouter's signed or encrypted reasoning.
    pub reasoning_details: Vec<Value>,
    /// Gemini's signatures, by the position of their call.
    pub extra_content: BTreeMap<usize, Value>,
}

#[derive(Serialize)]
pub(super) struct Body<'a> {
    model: &'a str,
    stream: bool,
    stream_options: StreamOptions,
    #[serde(flatten)]
    options: Map<String, Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    messages: Vec<Said<'a>>,
}

#[derive(Serialize)]
struct StreamOptions {
    include_usage: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    function: &'a ToolSpec,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "lowercase")]
enum Said<'a> {
    System {
        content: Cow<'a, str>,
    },
    User {
        content: &'a str,
    },
    #[serde(rename = "user")]
    UserWithFiles {
        content: Vec<Value>,
    },
    Assistant {
        content: Option<&'a str>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<Call<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning_content: Option<&'a str>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        reasoning_details: Vec<Value>,
    },
    Tool {
        tool_call_id: &'a str,
        content: &'a str,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Call<'a> {
    id: &'a str,
    function: Function<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<Value>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    arguments: &'a str,
}

impl ChatModel {
    /// With `alternate`, a filler reply goes before each user message that follows no reply.
    pub(super) fn body<'a>(&'a self, request: Request<'a>, alternate: bool) -> Body<'a> {
        let mut instructions = Cow::from(request.instructions);
        if let (Dialect::DeepSeek, Some(schema)) = (self.dialect, &request.options.output_schema) {
            // It can be told to write JSON, but takes no schema.
            *instructions.to_mut() +=
                &format!("\n\nAnswer with JSON that fits this schema: {schema}");
        }
        let mut messages = Vec::with_capacity(request.messages.len() + 1);
        messages
            .extend((!instructions.is_empty()).then_some(Said::System { content: instructions }));
        for message in request.messages {
            let follows_no_reply = !matches!(
                messages.last(),
                None | Some(Said::System { .. } | Said::Assistant { .. })
            );
            if alternate && follows_no_reply && matches!(message, Message::User { .. }) {
                messages.push(Said::Assistant {
                    content: Some("(Noted.)"),
                    tool_calls: Vec::new(),
                    reasoning_content: None,
                    reasoning_details: Vec::new(),
                });
            }
            messages.push(match message {
                Message::User { text, files } if files.is_empty() => Said::User { content: text },
                Message::User { text, files } => {
                    let text = json!({ "type": "text", "text": text });
                    Said::UserWithFiles { content: files.iter().map(part).chain([text]).collect() }
                }
                Message::Assistant(reply) => self.assistant(reply),
                Message::Tool { call_id, content } => Said::Tool { tool_call_id: call_id, content },
            });
        }
        Body {
            model: &self.connection.model,
            stream: true,
            stream_options: StreamOptions { include_usage: true },
            options: self.options(request.options),
            tools: request.tools.iter().map(|function| Tool { function }).collect(),
            messages,
        }
    }

    fn options(&self, options: &Options) -> Map<String, Value> {
        let effort = options.effort.map(|effort| match (self.dialect, effort) {
            (Dialect::OpenRouter, _) => ("reasoning", json!({ "effort": effort })),
            (Dialect::DeepSeek, Effort::None) => ("thinking", json!({ "type": "disabled" })),
            _ => ("reasoning_effort", json!(effort)),
        });
        let format = options.output_schema.as_ref().map(|schema| match self.dialect {
            Dialect::DeepSeek => json!({ "type": "json_object" }),
            _ => json!({ "type": "json_schema", "json_schema": { "name": "answer", "schema": schema } }),
        });
        // Claude caches only when asked to.
        let is_claude =
            self.dialect == Dialect::OpenRouter && self.connection.model.starts_with("anthropic/");
        let fields = [
            effort,
            format.map(|format| ("response_format", format)),
            options.max_output_tokens.map(|tokens| ("max_tokens", json!(tokens))),
            is_claude.then(|| ("cache_control", json!({ "type": "ephemeral" }))),
        ];
        let ours = fields.into_iter().flatten().map(|(name, value)| (name.to_owned(), value));
        ours.chain(options.provider.clone()).collect()
    }

    fn assistant<'a>(&self, reply: &'a Reply) -> Said<'a> {
        let ours = reply.provider_data_for(self.name());
        let mut echo: Echo =
            ours.and_then(|ours| serde_json::from_str(ours).ok()).unwrap_or_default();
        let calls = reply.calls.iter().enumerate().map(|(position, call)| Call {
            id: &call.id,
            function: Function { name: &call.name, arguments: &call.arguments },
            extra_content: echo.extra_content.remove(&position),
        });
        // DeepSeek refuses a call with no such field, even if another model made the call.
        let no_reasoning =
            (self.dialect == Dialect::DeepSeek && !reply.calls.is_empty()).then_some("");
        Said::Assistant {
            content: Some(reply.text.as_str()).filter(|text| !text.trim().is_empty()),
            tool_calls: calls.collect(),
            reasoning_content: echo.reasoning_content.then_some(&*reply.reasoning).or(no_reasoning),
            reasoning_details: echo.reasoning_details,
        }
    }
}

fn part(file: &File) -> Value {
    let url = format!("data:{};base64,{}", file.media_type, file.base64());
    match file.is_image() {
        true => json!({ "type": "image_url", "image_url": { "url": url } }),
        false => json!({ "type": "file", "file": { "filename": file.name, "file_data": url } }),
    }
}
