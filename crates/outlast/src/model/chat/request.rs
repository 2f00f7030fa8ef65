//! The body of a request. It borrows the conversation, which is sent whole at every step.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ChatModel;
use crate::model::{Message, Reply, Request, ToolSpec};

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
    limit: BTreeMap<&'static str, u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_effort: Option<&'a str>,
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
        content: &'a str,
    },
    User {
        content: &'a str,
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
    pub(super) fn body<'a>(&'a self, request: Request<'a>) -> Body<'a> {
        let system = Some(request.instructions).filter(|content| !content.is_empty());
        let conversation = request.messages.iter().map(|message| match message {
            Message::User(content) => Said::User { content },
            Message::Assistant(reply) => self.assistant(reply),
            Message::Tool { call_id, content } => Said::Tool { tool_call_id: call_id, content },
        });
        Body {
            model: &self.model,
            stream: true,
            stream_options: StreamOptions { include_usage: true },
            limit: self
                .max_output_tokens
                .map(|tokens| (self.limit_field, tokens))
                .into_iter()
                .collect(),
            reasoning_effort: self.reasoning_effort,
            tools: request.tools.iter().map(|function| Tool { function }).collect(),
            messages: system
                .map(|content| Said::System { content })
                .into_iter()
                .chain(conversation)
                .collect(),
        }
    }

    fn assistant<'a>(&self, reply: &'a Reply) -> Said<'a> {
        let ours = reply.provider_data.as_ref().filter(|data| data.model == self.name);
        let mut echo: Echo =
            ours.and_then(|ours| serde_json::from_str(&ours.data).ok()).unwrap_or_default();
        let calls = reply.calls.iter().enumerate().map(|(position, call)| Call {
            id: &call.id,
            function: Function { name: &call.name, arguments: &call.arguments },
            extra_content: echo.extra_content.remove(&position),
        });
        Said::Assistant {
            content: Some(reply.text.as_str()).filter(|text| !text.trim().is_empty()),
            tool_calls: calls.collect(),
            reasoning_content: echo.reasoning_content.then_some(&reply.reasoning),
            reasoning_details: echo.reasoning_details,
        }
    }
}
