//! Choosing the models, and how they are asked.

use std::time::Duration;

use outlast::{Agent, AgentBuilder, Error, Result, model::FromEnv};

use crate::{Settings, demo};

pub(crate) fn agent_on_chosen_models(settings: &Settings) -> Result<AgentBuilder> {
    let mut agent = match first_model(settings) {
        Some(name) => Agent::builder(&*name),
        None => Agent::builder(demo::Demo),
    };
    for name in settings.fallback.iter().flatten() {
        agent = agent.fallback(&**name);
    }
    for (name, price) in settings.prices.iter().flatten() {
        agent = agent.price(name, *price);
    }
    if let Some(tokens) = settings.context_window {
        agent = agent.context_window(tokens);
    }
    if let Some(name) = settings.compactor_model.as_deref().filter(|name| !name.trim().is_empty()) {
        agent = agent.compaction_model(name);
    }
    if let Some(effort) = settings.effort {
        agent = agent.effort(effort);
    }
    if settings.show_reasoning == Some(true) {
        agent = agent.show_reasoning();
    }
    if let Some(seconds) = settings.model_timeout_seconds {
        agent = agent.model_timeout(Duration::from_secs(seconds.get().into()));
    }
    match settings.max_output_tokens {
        None => Ok(agent),
        Some(tokens @ 1024..=64_000) => Ok(agent.max_output_tokens(tokens)),
        Some(_) => Err(Error::bad_request(
            "AGENT_MODEL_MAX_OUTPUT_TOKENS, or max_output_tokens, must be from 1024 to 64000",
        )),
    }
}

/// The model that is set; or else that of the first provider with a key; or else `None`, for the stand-in.
fn first_model(settings: &Settings) -> Option<String> {
    let name =
        settings.model.clone().filter(|name| !name.trim().is_empty()).or_else(|| FromEnv.name());
    name.filter(|name| name.trim() != demo::NAME)
}
