//! Choosing the model.

use outlast::{
    Agent, AgentBuilder, Error, Result,
    model::{ChatModel, providers},
    variable,
};

use crate::{Settings, demo};

/// The model that is set; or else that of the first provider with a key; or else the stand-in.
pub(crate) fn agent_on_chosen_model(settings: &Settings) -> Result<AgentBuilder> {
    let keyed = providers().iter().filter(|provider| variable(provider.key_variable).is_some());
    let mut defaults =
        keyed.filter_map(|provider| Some(format!("{}:{}", provider.name, provider.default_model?)));
    let name =
        settings.model.clone().filter(|name| !name.trim().is_empty()).or_else(|| defaults.next());
    let Some(name) = name.filter(|name| name.trim() != demo::NAME) else {
        return Ok(Agent::builder(demo::Demo));
    };

    let model = ChatModel::from_env(&name)?;
    Ok(Agent::builder(match settings.max_output_tokens {
        None => model,
        Some(tokens @ 1024..=64_000) => model.max_output_tokens(tokens),
        Some(_) => {
            return Err(Error::bad_request(
                "AGENT_MODEL_MAX_OUTPUT_TOKENS, or max_output_tokens, must be from 1024 to 64000",
            ));
        }
    }))
}
