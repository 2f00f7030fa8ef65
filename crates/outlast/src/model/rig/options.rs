//! Everything in a request but the conversation.

use rig_core::{
    completion::{
        self, CacheRetention, CompletionRequest, GenerationOptions, OnUnsupported, Reasoning,
        ToolDefinition,
    },
    message::Message as RigMessage,
};
use serde_json::json;

use super::{RigModel, history, listed};
use crate::model::{Effort, Message, Model, ModelError, Request, providers::Wire};

impl RigModel {
    pub(super) fn request(&self, request: Request<'_>) -> Result<CompletionRequest, ModelError> {
        let options = request.options;
        let system =
            Some(request.instructions).filter(|text| !text.is_empty()).map(RigMessage::system);
        let mut built = CompletionRequest::new("");
        built.chat_history =
            system.into_iter().chain(history::messages(request.messages, self.name())?).collect();
        for tool in request.tools {
            built.tools.push(ToolDefinition::new(
                history::tool_name(&tool.name)?,
                &tool.description,
                json!(tool.parameters),
            ));
        }
        let most =
            listed(self.name()).and_then(|model| model.max_output_tokens).unwrap_or(u32::MAX);
        built.max_tokens = options.max_output_tokens.map(|tokens| tokens.min(most).into());
        built.output_schema =
            options.output_schema.as_deref().and_then(|schema| schema.clone().try_into().ok());

        // A fallback model may lack what the first one has.
        built.options = GenerationOptions::new().on_unsupported(OnUnsupported::Ignore);
        built.options.reasoning = options
            .effort
            .filter(|_| self.can_think(request.messages))
            .map(|effort| self.reasoning(effort));
        built.options.cache = (self.wire == Wire::Converse).then_some(CacheRetention::Short);
        built.additional_params = match (self.wire, options.show_reasoning) {
            (Wire::Responses, false) => Some(json!({ "store": false })),
            (Wire::Responses, true) => {
                Some(json!({ "store": false, "reasoning": { "summary": "auto" } }))
            }
            (Wire::Gemini, true) => Some(
                json!({ "generationConfig": { "thinkingConfig": { "includeThoughts": true } } }),
            ),
            _ => None,
        };
        for (name, value) in &options.provider {
            built.additional_params.get_or_insert_default()[name] = value.clone();
        }
        Ok(built)
    }

    /// With thinking on, Claude refuses a tool loop whose last call does not begin with its own.
    fn can_think(&self, messages: &[Message]) -> bool {
        let last_reply = messages.iter().rev().find_map(|message| match message {
            Message::Assistant(reply) => Some(reply),
            _ => None,
        });
        let is_foreign_call = last_reply.is_some_and(|reply| {
            !reply.calls.is_empty() && reply.provider_data_for(self.name()).is_none()
        });
        !(is_foreign_call && matches!(self.wire, Wire::Messages | Wire::Converse))
    }

    fn reasoning(&self, effort: Effort) -> Reasoning {
        let (level, tokens) = match effort {
            Effort::None => return Reasoning::Off,
            Effort::Minimal => (completion::Effort::Minimal, 1_024),
            Effort::Low => (completion::Effort::Low, 2_048),
            Effort::Medium => (completion::Effort::Medium, 8_192),
            Effort::High => (completion::Effort::High, 16_384),
            Effort::XHigh => (completion::Effort::XHigh, 24_576),
            Effort::Max => (completion::Effort::Max, 24_576),
        };
        // Older models take a number of tokens in place of a level.
        match listed(self.name()).map(|model| &model.reasoning) {
            Some(takes) if takes.levels.is_empty() && takes.budget.is_some() => {
                Reasoning::Budget { tokens }
            }
            _ => Reasoning::Effort(level),
        }
    }
}
