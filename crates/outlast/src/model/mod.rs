//! Models: what one is asked, what it replies, and how to add your own.

mod chat;
mod providers;

use std::{fmt, ops::AddAssign, sync::Arc, time::Duration};

use async_trait::async_trait;
use outlast_engine::{Result, Transient};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::{
    chat::ChatModel,
    providers::{Provider, providers},
};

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

/// `provider:model`, with the key and address taken from the environment.
impl IntoModel for &str {
    fn into_model(self) -> Result<Arc<dyn Model>> {
        ChatModel::from_env(self)?.into_model()
    }
}

/// What a model is asked.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Request<'a> {
    /// The system prompt, which may be empty.
    pub instructions: &'a str,
    /// The conversation. Each call is followed by exactly one result.
    pub messages: &'a [Message],
    /// The tools that it may call.
    pub tools: &'a [ToolSpec],
}

impl<'a> Request<'a> {
    /// A request with no instructions and no tools.
    pub fn new(messages: &'a [Message]) -> Self {
        Self { instructions: "", messages, tools: &[] }
    }
}

/// One message of a conversation.
#[derive(Clone, Debug)]
pub enum Message {
    /// From a person, or a labelled note from the runtime.
    User(String),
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

/// A tool as the model sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolSpec {
    /// What the model calls it by.
    pub name: String,
    /// What it does, and when to use it.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: serde_json::Value,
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
    /// What it cost.
    pub usage: Usage,
}

impl Reply {
    /// A reply that is only text.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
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

/// Tokens, as the provider counted them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    /// Read by the model, cached ones included.
    pub input: u64,
    /// Written by it, reasoning included.
    pub output: u64,
    /// The part of `input` that came from the provider's cache.
    pub cache_read: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input = self.input.saturating_add(more.input);
        self.output = self.output.saturating_add(more.output);
        self.cache_read = self.cache_read.saturating_add(more.cache_read);
    }
}

/// The text of a reply so far. It is what is kept if the call is stopped.
#[derive(Default)]
pub struct Draft(Mutex<String>);

impl Draft {
    /// Adds the next piece.
    pub fn write(&self, text: &str) {
        self.0.lock().push_str(text);
    }

    pub(crate) fn take(&self) -> String {
        std::mem::take(&mut self.0.lock())
    }
}

/// Why an attempt brought no reply.
#[derive(Clone, Debug)]
pub struct ModelError {
    message: String,
    retry_after: Option<Duration>,
}

impl ModelError {
    /// A failure that may pass, such as a lost connection. The call is tried again.
    pub fn transient(message: impl Into<String>) -> Self {
        Self { message: message.into(), retry_after: Some(Duration::ZERO) }
    }

    /// A failure that will not, such as a wrong key. The turn fails.
    pub fn permanent(message: impl Into<String>) -> Self {
        Self { message: message.into(), retry_after: None }
    }

    /// Asks for at least this long before any next attempt, up to a minute.
    #[must_use]
    pub fn wait(mut self, time: Duration) -> Self {
        self.retry_after = self.retry_after.map(|_| time.min(Duration::from_mins(1)));
        self
    }
}

impl Transient for ModelError {
    fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}

impl fmt::Display for ModelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ModelError {}
