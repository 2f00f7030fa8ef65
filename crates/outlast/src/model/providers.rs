//! The providers that a `provider:model` name can pick.

use outlast_engine::{Error, Result, variable};

use super::ChatModel;

/// A service that speaks Chat Completions.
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
}

const fn provider(
    name: &'static str,
    [key_variable, url_variable]: [&'static str; 2],
    url: Option<&'static str>,
    default_model: Option<&'static str>,
) -> Provider {
    Provider { name, key_variable, url_variable, default_model, url }
}

/// All providers, in the order in which their keys are looked for.
pub fn providers() -> &'static [Provider] {
    const PROVIDERS: &[Provider] = &[
        provider(
            "openai",
            ["OPENAI_API_KEY", "OPENAI_BASE_URL"],
            Some("https://api.openai.com/v1"),
            Some("gpt-5.6-luna"),
        ),
        provider(
            "anthropic",
            ["ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"],
            Some("https://api.anthropic.com/v1"),
            Some("claude-sonnet-4-6"),
        ),
        provider(
            "google",
            ["GOOGLE_GENERATIVE_AI_API_KEY", "GOOGLE_GENERATIVE_AI_BASE_URL"],
            Some("https://generativelanguage.googleapis.com/v1beta/openai"),
            Some("gemini-3.5-flash"),
        ),
        provider(
            "xai",
            ["XAI_API_KEY", "XAI_BASE_URL"],
            Some("https://api.x.ai/v1"),
            Some("grok-4.5"),
        ),
        provider(
            "deepseek",
            ["DEEPSEEK_API_KEY", "DEEPSEEK_BASE_URL"],
            Some("https://api.deepseek.com"),
            Some("deepseek-v4-flash"),
        ),
        provider(
            "openrouter",
            ["OPENROUTER_API_KEY", "OPENROUTER_BASE_URL"],
            Some("https://openrouter.ai/api/v1"),
            Some("anthropic/claude-sonnet-4.6"),
        ),
        provider(
            "ollama",
            ["OLLAMA_API_KEY", "OLLAMA_BASE_URL"],
            Some("http://127.0.0.1:11434/v1"),
            None,
        ),
        provider(
            "openai-compatible",
            ["OPENAI_COMPATIBLE_API_KEY", "OPENAI_COMPATIBLE_BASE_URL"],
            None,
            None,
        ),
    ];
    PROVIDERS
}

impl ChatModel {
    /// The model named `provider:model`, with its key and address from the environment.
    pub fn from_env(name: &str) -> Result<Self> {
        let name = name.trim();
        let wrong =
            |why: String| Error::bad_request(format!("cannot use the model `{name}`: {why}"));
        let (provider, model) = name.split_once(':').unwrap_or((name, ""));
        let provider =
            providers().iter().find(|known| known.name == provider).filter(|_| !model.is_empty());
        let Some(provider) = provider else {
            let known = Vec::from_iter(providers().iter().map(|provider| provider.name)).join(", ");
            return Err(wrong(format!(
                "write it as provider:model, where the provider is one of {known}"
            )));
        };

        let key = variable(provider.key_variable);
        if key.is_none() && provider.default_model.is_some() {
            return Err(wrong(format!("set {}", provider.key_variable)));
        }
        let url = variable(provider.url_variable).or(provider.url.map(str::to_owned));
        let url = url.ok_or_else(|| {
            wrong(format!("set {}, for example to http://127.0.0.1:8000/v1", provider.url_variable))
        })?;
        let mut chat = Self::new(&url, model)
            .map_err(|error| wrong(format!("{} is {error}", provider.url_variable)))?;
        if let Some(key) = key {
            chat = chat
                .api_key(&key)
                .map_err(|error| wrong(format!("{}: {error}", provider.key_variable)))?;
        }
        chat.name = name.to_owned();
        if provider.name == "openai" {
            chat.limit_field = "max_completion_tokens";
            // On this route, OpenAI refuses tools from this family unless reasoning is off.
            chat.reasoning_effort = model.starts_with("gpt-5.6").then_some("none");
        }
        Ok(chat)
    }
}
