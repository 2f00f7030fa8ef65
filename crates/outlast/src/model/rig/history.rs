//! Replies out of rig's types, and conversations back into them.
//!
//! A provider wants its own items back exactly as it sent them, signatures and all. They are kept
//! as the reply's provider data, in the provider's own JSON, and only its own model is given them.

use std::ops::Range;

use rig_core::{
    completion::CompletionResponse,
    message::{
        self, AssistantContent, AssistantMessage, CallId, Document, DocumentMediaType,
        DocumentSourceKind, Image, ImageMediaType, Message as RigMessage, MimeType, Opaque, Origin,
        Reasoning, ToolFunction, ToolName, ToolResultContent, UserContent,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::{File, Message, ModelError, ProviderData, Reply, ToolCall};

#[derive(Serialize, Deserialize)]
struct Original {
    api: String,
    provider: String,
    model: String,
    /// A digest of the instructions and tools. Some models' signatures hold only under the same ones.
    context: Value,
    /// In the provider's order, each with the provider's item if it had one.
    parts: Vec<(Part, Option<Value>)>,
}

/// Points into the reply's text, reasoning or calls.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Part {
    Text { bytes: Range<usize> },
    Reasoning { bytes: Range<usize>, redacted: bool },
    Call,
    Opaque,
}

pub(super) fn reply(response: CompletionResponse, name: &str) -> Reply {
    let (mut reply, mut parts) = (Reply::default(), Vec::new());
    for block in response.choice {
        let item = block.native_item().cloned();
        parts.push(match block {
            AssistantContent::Text(text) => {
                // OpenAI may send several messages in one reply. Other providers' blocks are one text.
                if !reply.text.is_empty()
                    && item.as_ref().is_some_and(|item| item["type"] == "message")
                {
                    reply.text += "\n\n";
                }
                (Part::Text { bytes: append(&mut reply.text, &text.text) }, item)
            }
            AssistantContent::Reasoning(Reasoning { text, redacted, .. }) => {
                (Part::Reasoning { bytes: append(&mut reply.reasoning, &text), redacted }, item)
            }
            AssistantContent::ToolCall(message::ToolCall { id, function, .. }) => {
                // Beside arguments that do not parse, rig offers its best guess. That must never run.
                let arguments = function
                    .invalid_arguments
                    .unwrap_or_else(|| Value::from(function.arguments).to_string());
                let id = id.provider().map(|id| id.as_str().to_owned()).unwrap_or_default();
                reply.calls.push(ToolCall { id, name: function.name.as_str().into(), arguments });
                (Part::Call, item)
            }
            AssistantContent::Opaque(Opaque { item, replay: true }) => (Part::Opaque, Some(item)),
            _ => continue,
        });
    }
    let Origin { api, provider, model, context, .. } = response.origin;
    let original =
        Original { api: api.to_string(), provider, model, context: json!(context), parts };
    let untagged = reply.text.len();
    reply.split_off_tagged_reasoning();
    reply.provider_data = (reply.text.len() == untagged)
        .then(|| ProviderData { model: name.into(), data: json!(original).to_string() });
    reply
}

fn append(whole: &mut String, part: &str) -> Range<usize> {
    whole.push_str(part);
    whole.len() - part.len()..whole.len()
}

pub(super) fn messages(messages: &[Message], name: &str) -> Result<Vec<RigMessage>, ModelError> {
    let (mut converted, mut calls) = (Vec::new(), [].iter());
    for message in messages {
        let mut content = match message {
            Message::Assistant(reply) => {
                calls = reply.calls.iter();
                converted.push(RigMessage::Assistant(assistant(reply, name)?));
                continue;
            }
            Message::User { text, files } => {
                files.iter().map(attachment).chain([UserContent::text(text)]).collect()
            }
            Message::Tool { call_id, content } => {
                let name = tool_name(calls.next().map_or("", |call| &call.name))?;
                vec![UserContent::tool_result(
                    CallId::from_wire(call_id),
                    name,
                    vec![ToolResultContent::text(content)],
                )]
            }
        };
        // Results and whatever follows them are one user turn.
        match converted.last_mut() {
            Some(RigMessage::User { content: earlier }) => earlier.append(&mut content),
            _ => converted.push(RigMessage::User { content }),
        }
    }
    Ok(converted)
}

fn assistant(reply: &Reply, name: &str) -> Result<AssistantMessage, ModelError> {
    let original = reply.provider_data_for(name).and_then(|data| serde_json::from_str(data).ok());
    if let Some(exact) = original.and_then(|original| restore(reply, original)) {
        return Ok(exact);
    }
    // Another model's reasoning is left out. Rig would send it as text, which Claude refuses in a tool loop.
    let text = Some(&reply.text)
        .filter(|text| !text.trim().is_empty())
        .map(|text| Ok(AssistantContent::text(text)));
    Ok(AssistantMessage::new(
        text.into_iter().chain(reply.calls.iter().map(call)).collect::<Result<_, _>>()?,
    ))
}

fn restore(
    reply: &Reply,
    Original { api, provider, model, context, parts }: Original,
) -> Option<AssistantMessage> {
    let mut calls = reply.calls.iter();
    let mut message = AssistantMessage::default();
    for (part, mut item) in parts {
        let block = match part {
            Part::Text { bytes } => AssistantContent::text(reply.text.get(bytes)?),
            Part::Reasoning { bytes, redacted } => AssistantContent::Reasoning(Reasoning {
                text: reply.reasoning.get(bytes)?.to_owned(),
                redacted,
                native: None,
            }),
            Part::Call => call(calls.next()?).ok()?,
            Part::Opaque => AssistantContent::Opaque(Opaque { item: item.take()?, replay: true }),
        };
        message.content.push(item.into_iter().fold(block, AssistantContent::with_native));
    }
    let context = serde_json::from_value(context).ok()?;
    message.origin = Some(Origin { context, ..Origin::new(api, provider, model) });
    Some(message)
}

fn call(call: &ToolCall) -> Result<AssistantContent, ModelError> {
    let function = ToolFunction::parse(tool_name(&call.name)?, &call.arguments);
    Ok(AssistantContent::ToolCall(message::ToolCall::new(CallId::from_wire(&call.id), function)))
}

fn attachment(file: &File) -> UserContent {
    let data = DocumentSourceKind::Base64(file.base64().to_owned());
    match file.is_image() {
        true => UserContent::Image(Image {
            data,
            media_type: ImageMediaType::from_mime_type(&file.media_type),
            ..Image::default()
        }),
        false => UserContent::Document(Document {
            data,
            media_type: Some(DocumentMediaType::PDF),
            ..Document::default()
        }),
    }
}

pub(super) fn tool_name(name: &str) -> Result<ToolName, ModelError> {
    ToolName::new(name).map_err(|error| ModelError::rejected(error.to_string()))
}
