//! Models: what one is asked, what it replies, and how to add your own.

mod chat;
mod embeddings;
mod error;
mod file;
mod gateway;
mod providers;
#[cfg(feature = "providers")]
mod rig;
mod transport;
mod usage;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use outlast_engine::{Client, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

#[cfg(feature = "mcp")]
pub(crate) use self::transport::asked_wait;
pub(crate) use self::{
    error::Cause,
    file::{load_files, store_attachments},
    usage::estimate_tokens,
};
pub use self::{
    error::ModelError,
    file::{Attachment, File},
    gateway::{Forwarded, Gateway},
    providers::{FromEnv, Provider, ProviderModel, providers},
    usage::{Price, Usage},
};

use crate::live::{Part, Writer};

/// What a role, an id or a name adds to a message.
const FRAMING_TOKENS: u64 = 8;

/// A language model. It is called inside a step, so it may do any I/O.
///
/// ```
/// use outlast::model::{Draft, Model, ModelError, Reply, Request};
///
/// struct Parrot;
///
/// #[outlast::async_trait]
/// impl Model for Parrot {
///     fn name(&self) -> &str {
///         "parrot"
///     }
///
///     async fn reply(&self, request: Request<'_>, _: &Draft) -> Result<Reply, ModelError> {
///         Ok(Reply::text(format!("You have sent {} messages.", request.messages.len())))
///     }
/// }
/// ```
#[async_trait]
pub trait Model: Send + Sync + 'static {
    /// Tells this model from others. Provider data is only sent back to the model that made it.
    fn name(&self) -> &str;

    /// Makes one attempt. A model that streams also writes its text to `draft` as it comes.
    async fn reply(&self, request: Request<'_>, draft: &Draft) -> Result<Reply, ModelError>;

    /// What its tokens cost, if that is known.
    fn price(&self) -> Option<Price> {
        None
    }

    /// How many tokens a request and its reply may have together, if that is known.
    fn context_window(&self) -> Option<u64> {
        None
    }
}

/// Something that names or is a model.
pub trait IntoModel {
    /// The model, or why there is none.
    fn into_model(self) -> Result<Arc<dyn Model>>;
}

impl<M: Model> IntoModel for M {
    fn into_model(self) -> Result<Arc<dyn Model>> {
        Ok(Arc::new(self))
    }
}

impl IntoModel for Arc<dyn Model> {
    fn into_model(self) -> Result<Arc<dyn Model>> {
        Ok(self)
    }
}

/// `provider:model`, with the key and address taken from the environment.
impl IntoModel for &str {
    fn into_model(self) -> Result<Arc<dyn Model>> {
        ProviderModel::new(self).into_model()
    }
}

/// What a model is asked.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The system prompt, which may be empty.
    pub instructions: &'a str,
    /// The conversation. Each call is followed by exactly one result.
    pub messages: &'a [Message],
    /// The tools that it may call.
    pub tools: &'a [ToolSpec],
    /// How it is to reply.
    pub options: &'a Options,
    /// The engine that the turn runs on, for a [`Gateway`].
    pub(crate) client: Option<&'a Client>,
    /// The same when a crash makes a turn ask again, and different for every other request.
    #[cfg_attr(not(feature = "testing"), expect(dead_code, reason = "a script goes by it"))]
    pub(crate) place: &'a str,
}

impl<'a> Request<'a> {
    /// A request with no instructions and no tools.
    pub fn new(messages: &'a [Message], options: &'a Options) -> Self {
        Self { instructions: "", messages, tools: &[], options, client: None, place: "" }
    }
}

/// How a model is to reply. What is unset is left to the provider.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Options {
    /// How hard it thinks.
    pub effort: Option<Effort>,
    /// Asks for its reasoning, from providers that hide it otherwise.
    pub show_reasoning: bool,
    /// Caps a reply.
    pub max_output_tokens: Option<u32>,
    /// The JSON Schema that its answer is to follow.
    pub output_schema: Option<Arc<serde_json::Value>>,
    /// See [`patience`](Self::patience).
    pub timeout: Option<Duration>,
    /// Fields of the provider's own, for the top of the request.
    #[serde(skip_serializing_if = "serde_json::Map::is_empty")]
    pub provider: serde_json::Map<String, serde_json::Value>,
}

impl Options {
    /// How long an attempt may go with nothing new. Thinking hard can be silent for minutes.
    pub fn patience(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_mins(if self.effort >= Some(Effort::High) {
            10
        } else {
            2
        }))
    }
}

/// How hard a model thinks before it replies. Not every model has every level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the names say it")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    XHigh,
    Max,
}

impl std::str::FromStr for Effort {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(name))
    }
}

/// One message of a conversation.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "lowercase")]
pub enum Message {
    /// From a person, or a labelled note from the runtime.
    User {
        /// Never empty.
        text: String,
        /// Images and PDFs.
        #[serde(default)]
        files: Vec<File>,
    },
    /// An earlier reply.
    Assistant(Reply),
    /// The result of a tool call.
    Tool {
        /// The id of the call.
        call_id: String,
        /// The output, or a JSON object that says why there is none. Never empty.
        content: String,
    },
}

impl Message {
    /// A model's message that is only text.
    pub fn assistant(text: impl Into<String>) -> Self {
        Self::Assistant(Reply::text(text))
    }

    /// A user's message that is only text.
    pub fn user(text: impl Into<String>) -> Self {
        Self::User { text: text.into(), files: Vec::new() }
    }

    /// Its text: what the user said, what the model wrote, or a call's result.
    pub fn text(&self) -> &str {
        match self {
            Self::User { text, .. } | Self::Tool { content: text, .. } => text,
            Self::Assistant(reply) => &reply.text,
        }
    }

    /// The calls that it makes.
    pub fn calls(&self) -> &[ToolCall] {
        if let Self::Assistant(reply) = self { &reply.calls } else { &[] }
    }

    /// Leaves a line in place of each file. Returns how many there were.
    pub(crate) fn withhold_files(&mut self) -> usize {
        let Self::User { text, files } = self else { return 0 };
        let count = files.len();
        text.extend(
            files
                .drain(..)
                .map(|file| format!("\n[The file {:?} could not be sent to you.]", file.name)),
        );
        count
    }

    /// A guess at how much of the model's window it takes.
    pub(crate) fn tokens(&self) -> u64 {
        match self {
            Self::User { text, files } => {
                estimate_tokens(text) + files.iter().map(File::tokens).sum::<u64>()
            }
            Self::Tool { content, .. } => estimate_tokens(content) + FRAMING_TOKENS,
            Self::Assistant(reply) => {
                let calls = reply
                    .calls
                    .iter()
                    .map(|call| estimate_tokens(&call.arguments) + 2 * FRAMING_TOKENS);
                estimate_tokens(&reply.text)
                    + estimate_tokens(&reply.reasoning)
                    + calls.sum::<u64>()
            }
        }
        .saturating_add(FRAMING_TOKENS)
    }

    /// The bytes of its text.
    pub(crate) fn text_len(&self) -> usize {
        match self {
            Self::User { text, .. } | Self::Tool { content: text, .. } => text.len(),
            Self::Assistant(reply) => reply.text_len(),
        }
    }
}

/// A tool as the model sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolSpec {
    /// What the model calls it by.
    pub name: String,
    /// What it does, and when to use it.
    pub description: String,
    /// The JSON Schema of its arguments, written out already, since every request has it.
    pub parameters: Arc<serde_json::value::RawValue>,
}

impl ToolSpec {
    pub(crate) fn tokens(&self) -> u64 {
        estimate_tokens(&self.description)
            + estimate_tokens(self.parameters.get())
            + 2 * FRAMING_TOKENS
    }
}

/// What a model said.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    /// The answer, or what it said beside its calls.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
    /// The tools that it wants run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    /// Its thinking, if it showed any. Never part of the answer.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    /// Whatever the provider wants back with this reply, such as signatures.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_data: Option<ProviderData>,
    /// Why it ends where it does.
    pub finish: Finish,
    /// What it cost. A model gives the tokens if it knows them, and the agent adds the price.
    pub usage: Usage,
    /// The [`Model::name`] of the model that made it. The agent fills this in.
    pub model: String,
}

impl Reply {
    /// A reply that is only text.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Servers with no reasoning parser leave the model's own tags at the start of the text.
    fn split_off_tagged_reasoning(&mut self) {
        if let Some(inside) = self.text.trim_start().strip_prefix("<think>") {
            let (reasoning, answer) = inside.split_once("</think>").unwrap_or((inside, ""));
            self.reasoning.push_str(reasoning.trim());
            self.text = answer.trim_start().to_owned();
        }
    }

    pub(crate) fn text_len(&self) -> usize {
        let calls = self.calls.iter().map(|call| call.name.len() + call.arguments.len());
        self.text.len() + self.reasoning.len() + calls.sum::<usize>()
    }

    /// The provider's data, if `model` made it.
    pub fn provider_data_for(&self, model: &str) -> Option<&str> {
        self.provider_data.as_ref().filter(|it| it.model == model).map(|it| &*it.data)
    }

    /// A reply that is only tool calls.
    pub fn calls(calls: impl IntoIterator<Item = ToolCall>) -> Self {
        Self { calls: calls.into_iter().collect(), ..Self::default() }
    }
}

/// A model's wish to run a tool.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ToolCall {
    /// One that is empty, odd or used before is replaced.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// JSON text, exactly as the model wrote it.
    pub arguments: String,
}

/// Part of a reply that only the model that made it understands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProviderData {
    /// The [`Model::name`] of that model.
    pub model: String,
    /// In any form that its adapter likes.
    pub data: String,
}

/// Why a reply ends where it does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finish {
    /// The model had said all that it meant to.
    #[default]
    Complete,
    /// It ran into its output limit.
    Length,
    /// The provider's content filter cut it off.
    Filtered,
    /// A steer or an interrupt stopped it.
    Stopped,
}

/// A reply so far. It is what [clients see](crate::live), and what is kept if the call is stopped.
#[derive(Default)]
pub struct Draft(Mutex<(Reply, Option<Writer>)>);

impl Draft {
    pub(crate) fn shown_by(writer: Option<Writer>) -> Self {
        Self(Mutex::new((Reply::default(), writer)))
    }

    /// Adds the next piece of the text.
    pub fn write(&self, text: &str) {
        let (reply, writer) = &mut *self.0.lock();
        reply.text.push_str(text);
        writer.iter_mut().for_each(|writer| writer.add(Part::Text, text));
    }

    /// Adds the next piece of the reasoning.
    pub fn think(&self, reasoning: &str) {
        let (reply, writer) = &mut *self.0.lock();
        reply.reasoning.push_str(reasoning);
        writer.iter_mut().for_each(|writer| writer.add(Part::Reasoning, reasoning));
    }

    /// Adds the next piece of the arguments of a call, which are counted from 0.
    pub fn call(&self, call: usize, name: &str, arguments: &str) {
        if let Some(writer) = &mut self.0.lock().1 {
            writer.add(Part::Arguments { call, name: name.to_owned() }, arguments);
        }
    }

    /// The text and the reasoning that have been added since this was last called.
    pub fn take(&self) -> Reply {
        let mut reply = std::mem::take(&mut self.0.lock().0);
        reply.split_off_tagged_reasoning();
        reply
    }

    /// Withdraws all that has been added.
    pub(crate) fn restart(&self) {
        let (reply, writer) = &mut *self.0.lock();
        *reply = Reply::default();
        writer.iter_mut().for_each(Writer::restart);
    }
}
