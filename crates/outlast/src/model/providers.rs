//! The providers that a `provider:model` name can pick.

use std::sync::Arc;

use outlast_engine::{Error, Result, http, variable};
use reqwest::Url;

use super::{
    IntoModel, Model, Price,
    chat::{ChatModel, Dialect},
};

/// A service that hosts models.
#[non_exhaustive]
pub struct Provider {
    /// The part of a model's name before the first colon.
    pub name: &'static str,
    /// The environment variable that holds its key.
    pub key_variable: &'static str,
    /// The environment variable that changes its address.
    pub url_variable: &'static str,
    /// The model to use when all that is known is a key. Only providers that need a key have one.
    pub default_model: Option<&'static str>,
    url: Option<&'static str>,
    wire: Wire,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wire {
    Chat(Dialect),
    Responses,
    Messages,
    Gemini,
    Converse,
}

macro_rules! provider {
    ($name:literal, $prefix:literal, $wire:expr, $url:expr, $model:expr) => {
        Provider {
            name: $name,
            key_variable: concat!($prefix, "_API_KEY"),
            url_variable: concat!($prefix, "_BASE_URL"),
            default_model: $model,
            url: $url,
            wire: $wire,
        }
    };
}

const CHAT: Wire = Wire::Chat(Dialect::Standard);

#[rustfmt::skip]
const PROVIDERS: &[Provider] = &[
    provider!("openai", "OPENAI", Wire::Responses, Some("https://api.openai.com/v1"), Some("gpt-5.6-luna")),
    provider!("anthropic", "ANTHROPIC", Wire::Messages, Some("https://api.anthropic.com"), Some("claude-sonnet-4-6")),
    provider!("google", "GOOGLE_GENERATIVE_AI", Wire::Gemini, Some("https://generativelanguage.googleapis.com"), Some("gemini-3.5-flash")),
    provider!("xai", "XAI", CHAT, Some("https://api.x.ai/v1"), Some("grok-4.5")),
    provider!("deepseek", "DEEPSEEK", Wire::Chat(Dialect::DeepSeek), Some("https://api.deepseek.com"), Some("deepseek-v4-flash")),
    provider!("openrouter", "OPENROUTER", Wire::Chat(Dialect::OpenRouter), Some("https://openrouter.ai/api/v1"), Some("anthropic/claude-sonnet-4.6")),
    provider!("ollama", "OLLAMA", CHAT, Some("http://127.0.0.1:11434/v1"), None),
    provider!("openai-compatible", "OPENAI_COMPATIBLE", CHAT, None, None),
    Provider { key_variable: "AWS_BEARER_TOKEN_BEDROCK", ..provider!("bedrock", "BEDROCK", Wire::Converse, None, None) },
];

/// All providers, in the order in which their keys are looked for.
pub fn providers() -> &'static [Provider] {
    PROVIDERS
}

/// The model that `AGENT_MODEL` names, or else the default one of the first provider with a key.
#[derive(Clone, Copy)]
pub struct FromEnv;

impl FromEnv {
    /// Its name, if there is one.
    pub fn name(self) -> Option<String> {
        let keyed = PROVIDERS.iter().filter(|provider| variable(provider.key_variable).is_some());
        let mut defaults = keyed
            .filter_map(|provider| Some(format!("{}:{}", provider.name, provider.default_model?)));
        variable("AGENT_MODEL").or_else(|| defaults.next())
    }
}

impl IntoModel for FromEnv {
    fn into_model(self) -> Result<Arc<dyn Model>> {
        let unset = "set AGENT_MODEL to provider:model, or a provider's key such as OPENAI_API_KEY";
        self.name().ok_or_else(|| Error::bad_request(unset))?.into_model()
    }
}

/// A model named `provider:model`. Its key and address come from the environment, unless set here.
///
/// ```
/// use outlast::{Agent, model::ProviderModel};
///
/// let local = ProviderModel::new("openai-compatible:qwen3:32b").base_url("http://127.0.0.1:8000/v1");
/// let agent = Agent::builder(local).build().unwrap();
/// ```
#[derive(Clone)]
#[must_use]
pub struct ProviderModel {
    name: String,
    base_url: Option<String>,
    key: Option<String>,
}

/// All that an adapter needs in order to reach one model.
pub(super) struct Connection {
    /// `provider:model`
    pub name: String,
    pub model: String,
    pub url: Option<Url>,
    pub key: Option<String>,
}

impl ProviderModel {
    /// The name is split at its first colon.
    pub fn new(name: &str) -> Self {
        Self { name: name.trim().to_owned(), base_url: None, key: None }
    }

    /// Another address for the provider.
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.base_url = Some(url.into());
        self
    }

    /// The key. It is never stored, and is cut out of error messages.
    pub fn api_key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    pub(super) fn locate(self) -> Result<(Connection, Wire)> {
        let (provider, model) = self.name.split_once(':').unwrap_or((&self.name, ""));
        let Some(provider) =
            PROVIDERS.iter().find(|known| known.name == provider && !model.is_empty())
        else {
            let known = Vec::from_iter(PROVIDERS.iter().map(|provider| provider.name)).join(", ");
            return Err(Error::bad_request(format!(
                "write it as provider:model, where the provider is one of {known}"
            )));
        };
        let Provider { key_variable, url_variable, wire, .. } = *provider;

        let key = self.key.filter(|key| !key.is_empty()).or_else(|| variable(key_variable));
        if key.is_none() && provider.default_model.is_some() {
            return Err(Error::bad_request(format!("set {key_variable}")));
        } else if key.as_ref().is_some_and(|key| !key.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(Error::bad_request(format!(
                "{key_variable} holds a character that no key has"
            )));
        }
        let url =
            self.base_url.or_else(|| variable(url_variable)).or(provider.url.map(str::to_owned));
        let url = url
            .map(|url| http::base_url(&url))
            .transpose()
            .map_err(|error| error.context(url_variable))?;
        if url.is_none() && wire != Wire::Converse {
            return Err(Error::bad_request(format!(
                "set {url_variable}, for example to http://127.0.0.1:8000/v1"
            )));
        }

        Ok((Connection { model: model.to_owned(), name: self.name, url, key }, wire))
    }

    fn connect(self) -> Result<Arc<dyn Model>> {
        let (connection, wire) = self.locate()?;
        match wire {
            Wire::Chat(dialect) => ChatModel::new(connection, dialect)?.into_model(),
            #[cfg(feature = "providers")]
            wire => super::rig::RigModel::new(connection, wire)?.into_model(),
            #[cfg(not(feature = "providers"))]
            _ => Err(Error::bad_request("this program was built without the feature `providers`")),
        }
    }
}

impl IntoModel for ProviderModel {
    fn into_model(self) -> Result<Arc<dyn Model>> {
        let doing = format!("cannot use the model `{}`", self.name);
        self.connect().map_err(|error| error.context(doing))
    }
}

impl Connection {
    /// The address, which every provider but Bedrock has by now.
    pub fn url(&self) -> Result<&Url> {
        self.url.as_ref().ok_or_else(|| Error::internal("the provider has no address"))
    }

    pub fn listed_window(&self) -> Option<u64> {
        #[cfg(feature = "providers")]
        return super::rig::listed_window(&self.name);
        #[cfg(not(feature = "providers"))]
        None
    }

    pub fn listed_price(&self) -> Option<Price> {
        #[cfg(feature = "providers")]
        return super::rig::listed_price(&self.name);
        #[cfg(not(feature = "providers"))]
        None
    }
}
