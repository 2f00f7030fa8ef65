//! OpenAI's Responses, Anthropic, Gemini and Bedrock, through `rig-core`, which is tested against
//! the hosted services and knows what each of their models takes.
//!
//! None of its types is stored, since each of its releases changes them.

#[cfg(feature = "bedrock")]
mod bedrock;
mod history;
mod http;
mod options;

use async_trait::async_trait;
use futures::StreamExt;
use outlast_engine::{Error, Result};
use rig_core::{
    DynModel,
    catalog::{Catalog, ModelSpec},
    completion::{CompletionResponse, FinishReason},
    error::ProviderError,
    operation::Completion,
    providers::{
        anthropic::wire::AnthropicConfig, gemini::GeminiConfig, openai::wire::OpenAIConfig,
    },
    streaming::{Item, StreamEvent},
};
use serde_json::json;
use tokio::sync::OnceCell;

use super::{
    Draft, Finish, Model, ModelError, Price, Reply, Request, Usage,
    providers::{Connection, Wire},
    transport::Watchdog,
};

pub(super) struct RigModel {
    connection: Connection,
    wire: Wire,
    /// Bedrock's is made at the first call, since finding AWS's settings may take I/O.
    model: OnceCell<DynModel<Completion>>,
    secrets: Vec<String>,
}

impl RigModel {
    pub fn new(connection: Connection, wire: Wire) -> Result<Self> {
        let mut secrets = Vec::from_iter(connection.key.clone());
        let model = if wire != Wire::Converse {
            Some(over_http(&connection, wire)?)
        } else if cfg!(feature = "bedrock") {
            secrets.extend(
                ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
                    .into_iter()
                    .filter_map(outlast_engine::variable),
            );
            None
        } else {
            return Err(Error::bad_request("this program was built without the feature `bedrock`"));
        };
        Ok(Self { connection, wire, model: OnceCell::new_with(model), secrets })
    }

    async fn attempt(&self, request: Request<'_>, draft: &Draft) -> Result<Reply, ModelError> {
        let mut watchdog = Watchdog::new(request.options.patience());
        #[cfg(feature = "bedrock")]
        watchdog.wait(self.model.get_or_init(|| bedrock::connect(&self.connection))).await?;
        let model =
            self.model.get().ok_or_else(|| ModelError::permanent("the provider is not set up"))?;

        let mut events = model.stream(self.request(request)?).map_err(failure)?;
        let mut calls = Vec::new();
        while let Some(item) = watchdog.wait(events.next()).await? {
            let Item::Event(event) = item.map_err(failure)? else { continue };
            match &event {
                StreamEvent::Text { text, .. } => draft.write(text),
                StreamEvent::Reasoning { text, .. } => draft.think(text),
                StreamEvent::Start { part, name: Some(name), .. } => {
                    calls.push((*part, name.to_string()))
                }
                StreamEvent::Arguments { part, json }
                    if let Some(call) = calls.iter().rposition(|(it, _)| it == part) =>
                {
                    draft.call(call, &calls[call].1, json)
                }
                _ => {}
            }
            watchdog.grew_by(match event {
                StreamEvent::Text { text, .. }
                | StreamEvent::Reasoning { text, .. }
                | StreamEvent::Arguments { json: text, .. } => text.len(),
                _ => size_of::<StreamEvent>(),
            })?;
        }
        let response = watchdog.wait(events.finish()).await?.map_err(failure)?;
        let (finish, usage) = (finish(&response)?, usage(&response));
        Ok(Reply { finish, usage, ..history::reply(response, self.name()) })
    }
}

#[async_trait]
impl Model for RigModel {
    fn name(&self) -> &str {
        &self.connection.name
    }

    async fn reply(&self, request: Request<'_>, draft: &Draft) -> Result<Reply, ModelError> {
        let attempt = self.attempt(request, draft);
        #[cfg(feature = "bedrock")]
        let attempt = bedrock::honouring_retry_after(attempt);
        attempt.await.map_err(|error| error.without(&self.secrets))
    }

    fn price(&self) -> Option<Price> {
        self.connection.listed_price()
    }

    fn context_window(&self) -> Option<u64> {
        self.connection.listed_window()
    }
}

fn over_http(connection: &Connection, wire: Wire) -> Result<DynModel<Completion>> {
    let http = http::Http(outlast_engine::http::client(connection.url()?)?);
    let (key, model) = (connection.key.clone().unwrap_or_default(), &connection.model);
    let url = connection.url()?.as_str().trim_end_matches('/');
    Ok(match wire {
        Wire::Messages => {
            let mut messages =
                AnthropicConfig::new(key).with_base_url(url).connect(http).completion(model);
            messages.wire = messages.wire.with_prompt_caching();
            // Every request must name a limit, and rig knows one only for the models that it lists.
            messages.wire.default_max_tokens.get_or_insert(8_192);
            messages.erase()
        }
        // Google's own examples give the address both with and without the version.
        Wire::Gemini => GeminiConfig::new(key)
            .with_base_url(url.trim_end_matches("/v1beta"))
            .connect(http)
            .completion(model)
            .erase(),
        _ => OpenAIConfig::new(key).with_base_url(url).connect(http).responses(model).erase(),
    })
}

/// What rig's copy of models.dev says of `provider:model`.
fn listed(name: &str) -> Option<&'static ModelSpec> {
    let (provider, model) = name.split_once(':')?;
    let vendor = match provider {
        "google" => "gcp.gemini",
        "bedrock" => "aws_bedrock",
        // Anyone can run a model of any name, at any cost.
        "ollama" | "openai-compatible" => return None,
        same => same,
    };
    Catalog::builtin().resolve(&format!("{vendor}/{model}"))
}

pub(super) fn listed_window(name: &str) -> Option<u64> {
    listed(name)?.context_window.map(Into::into)
}

pub(super) fn listed_price(name: &str) -> Option<Price> {
    let it = listed(name)?.pricing.as_ref()?;
    Some(Price {
        input: it.input,
        output: it.output,
        cache_read: it.cache_read,
        cache_write: it.cache_write,
    })
}

/// How some servers that imitate Gemini end a reply with calls. Google itself says `STOP`.
const IMITATORS_CALL: &str = "FUNCTION_CALL";

fn finish(response: &CompletionResponse) -> Result<Finish, ModelError> {
    match (response.finish_reason(), response.error.as_ref().or(response.aborted.as_ref())) {
        (Some(FinishReason::ContentFilter), _) => Ok(Finish::Filtered),
        (Some(FinishReason::Length), _) => Ok(Finish::Length),
        (_, Some(error)) => Err(ModelError::from_provider(None, error)),
        (Some(FinishReason::Other(reason)), _) if reason != IMITATORS_CALL => {
            Err(ModelError::transient(format!("the server gave up on the reply ({reason})")))
        }
        _ => Ok(Finish::Complete),
    }
}

fn usage(CompletionResponse { usage, .. }: &CompletionResponse) -> Usage {
    let counts = [
        usage.input_tokens,
        usage.output_tokens,
        usage.cached_input_tokens,
        usage.cache_creation_input_tokens,
    ];
    let [input, output, cache_read, cache_write] = counts.map(Option::unwrap_or_default);
    Usage { input, output, cache_read, cache_write, ..Usage::default() }
}

fn failure(error: ProviderError) -> ModelError {
    if let ProviderError::Http(error) = &error
        && let Some(ours) = http::our_error(error)
    {
        return ours.clone();
    }
    match (error.provider_response(), &error) {
        (Some(response), _) if response.refusal => {
            ModelError::refused(format!("the provider refused: {}", response.body))
        }
        (Some(response), _) => {
            let status =
                response.status.filter(|status| !status.is_success()).map(|status| status.as_u16());
            // Bedrock's kind of error comes apart from its words.
            let words =
                serde_json::from_str(&response.body).unwrap_or_else(|_| json!(response.body));
            ModelError::from_provider(
                status,
                &json!({ "error": words, "type": response.code }).to_string(),
            )
        }
        (_, ProviderError::Request(_) | ProviderError::UnsupportedOption(_)) => {
            ModelError::rejected(Error::from(error).message())
        }
        _ => ModelError::transient(Error::from(error).message()),
    }
}
