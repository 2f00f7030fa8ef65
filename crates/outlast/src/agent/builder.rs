//! Defining an agent. Each feature adds its own settings, in its own module.

use std::{sync::Arc, time::Duration};

use outlast_engine::{Error, Result};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

use super::{Agent, Definition};
use crate::{
    Tool, ToolContext, ToolError, TurnContext,
    hooks::hook,
    model::{Effort, IntoModel, Model, Price},
    trace::Tracer,
};

/// An [`Agent`] in the making.
#[must_use]
pub struct AgentBuilder {
    pub(crate) definition: Definition,
    /// The first thing that was wrong with it.
    pub(crate) flaw: Option<Error>,
}

impl AgentBuilder {
    pub(crate) fn accept(&mut self, model: impl IntoModel) -> Option<Arc<dyn Model>> {
        model.into_model().map_err(|error| self.flaw.get_or_insert(error)).ok()
    }

    /// Sets the system prompt.
    pub fn instructions(mut self, instructions: impl Into<String>) -> Self {
        self.definition.instructions = instructions.into();
        self
    }

    /// Adds to the system prompt at each step. It is handler code. Text that changes from one step
    /// to the next defeats the provider's cache.
    pub fn instructions_with<F>(
        mut self,
        write: impl Fn(TurnContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<String>> + Send + 'static,
    {
        self.definition.instructions_with = Some(hook(move |cx, ()| write(cx)));
        self
    }

    /// Sets the model, in place of the one that it had. Fallbacks stay.
    pub fn model(mut self, model: impl IntoModel) -> Self {
        if let (Some(model), Some(first)) = (self.accept(model), self.definition.models.first_mut())
        {
            *first = model;
        }
        self
    }

    /// Adds a model to ask when those before it have failed, even in mid-turn. The turn then stays with it.
    pub fn fallback(mut self, model: impl IntoModel) -> Self {
        let model = self.accept(model);
        self.definition.models.extend(model);
        self
    }

    /// Asks the fallbacks even when a provider has refused the content. By default the turn fails.
    pub fn fall_back_on_refusal(mut self) -> Self {
        self.definition.falls_back_on_refusal = true;
        self
    }

    /// Adds a field of the provider's own to the top of each request, such as `temperature`. Every
    /// model of the agent is sent it.
    pub fn provider_option(
        mut self,
        name: impl Into<String>,
        value: impl Into<serde_json::Value>,
    ) -> Self {
        self.definition.options.provider.insert(name.into(), value.into());
        self
    }

    /// How hard the model thinks. By default the provider decides.
    pub fn effort(mut self, effort: Effort) -> Self {
        self.definition.options.effort = Some(effort);
        self
    }

    /// Asks OpenAI and Google for summaries of the reasoning, which they otherwise keep to themselves.
    pub fn show_reasoning(mut self) -> Self {
        self.definition.options.show_reasoning = true;
        self
    }

    /// Caps each reply. By default the provider decides.
    pub fn max_output_tokens(mut self, tokens: u32) -> Self {
        self.definition.options.max_output_tokens = Some(tokens);
        self
    }

    /// How long a model call may go with nothing new: by default two minutes, or ten at high effort.
    pub fn model_timeout(mut self, timeout: Duration) -> Self {
        self.definition.options.timeout = Some(timeout);
        self
    }

    /// Sets the price of the model with this name, in place of any that is listed.
    pub fn price(mut self, model: impl Into<String>, price: Price) -> Self {
        self.definition.prices.insert(model.into(), price);
        self
    }

    /// Sends a span for each turn, model call and tool call to `tracer`, as well as to any others.
    pub fn trace(mut self, tracer: impl Tracer) -> Self {
        self.definition.tracing.tracers.push(Arc::new(tracer));
        self
    }

    /// Puts prompts, replies, arguments and results into spans too.
    pub fn trace_content(mut self) -> Self {
        self.definition.tracing.content = true;
        self
    }

    /// Adds a tool that runs at most once for each call. See [`Tool::new`].
    pub fn tool<A, O, F>(
        self,
        name: impl Into<String>,
        description: impl Into<String>,
        run: impl Fn(ToolContext, A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        O: Serialize,
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
    {
        self.tools([Tool::new(name, description, run)])
    }

    /// Adds tools that have settings of their own.
    pub fn tools(mut self, tools: impl IntoIterator<Item = Tool>) -> Self {
        self.definition.own_tools.extend(tools.into_iter().map(Arc::new));
        self
    }

    /// Checks the definition. An error names what is wrong with it.
    pub fn build(self) -> Result<Agent> {
        self.flaw.map_or(Ok(self.definition), Err)?.complete()
    }
}
