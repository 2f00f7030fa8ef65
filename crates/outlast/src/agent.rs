//! An agent's definition. It holds no state: any number of turns can share one.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use outlast_engine::{Context, Error, Result};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Ask, Outcome, Tool, ToolContext, ToolError,
    model::{Effort, IntoModel, Model, Options, Price},
    run,
    trace::{Tracer, Tracing},
};

/// A model, its instructions and its tools. Cloning is cheap.
#[derive(Clone)]
pub struct Agent(pub(crate) Arc<Definition>);

#[derive(Default)]
pub(crate) struct Definition {
    /// The first, and then its fallbacks.
    pub models: Vec<Arc<dyn Model>>,
    pub options: Options,
    pub prices: BTreeMap<String, Price>,
    pub tracing: Tracing,
    pub instructions: String,
    pub max_steps: u32,
    /// Sorted, so that the start of each request is the same from one run to the next.
    pub tools: BTreeMap<String, Tool>,
}

impl Agent {
    /// Begins an agent on a model: `"provider:model"`, or a [`Model`] of your own.
    pub fn builder(model: impl IntoModel) -> AgentBuilder {
        let definition = Definition { max_steps: 50, ..Definition::default() };
        AgentBuilder { definition, models: vec![model.into_model()], tools: Vec::new() }
    }

    /// Works on one message until the model answers, with no earlier history.
    ///
    /// After a crash no recorded model call or tool runs again. It is an error if the model cannot
    /// be reached or the invocation is cancelled; a tool's failure goes to the model instead.
    pub async fn run(&self, ctx: &Context, message: impl Into<Ask>) -> Result<Outcome> {
        run::alone(ctx, self, message.into()).await
    }

    /// The model's name, such as `openai:gpt-5.6-luna`.
    pub fn model_name(&self) -> &str {
        self.0.models[0].name()
    }
}

/// An [`Agent`] in the making.
#[must_use]
pub struct AgentBuilder {
    definition: Definition,
    models: Vec<Result<Arc<dyn Model>>>,
    tools: Vec<Tool>,
}

impl AgentBuilder {
    /// Sets the system prompt.
    pub fn instructions(mut self, instructions: impl Into<String>) -> Self {
        self.definition.instructions = instructions.into();
        self
    }

    /// How many model calls a turn gets before it must stop and sum up. The default is 50.
    pub fn max_steps(mut self, steps: u32) -> Self {
        self.definition.max_steps = steps;
        self
    }

    /// Adds a model to ask when those before it have failed, even in mid-turn. The turn then stays with it.
    pub fn fallback(mut self, model: impl IntoModel) -> Self {
        self.models.push(model.into_model());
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

    /// Has the provider hold the answer to a JSON Schema.
    pub fn output_schema(mut self, schema: serde_json::Value) -> Self {
        self.definition.options.output_schema = Some(Arc::new(schema));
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
        self.definition.tracing.tracers.push(Box::new(tracer));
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
        A: DeserializeOwned + JsonSchema,
        O: Serialize,
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
    {
        self.tools([Tool::new(name, description, run)])
    }

    /// Adds tools that have settings of their own.
    pub fn tools(mut self, tools: impl IntoIterator<Item = Tool>) -> Self {
        self.tools.extend(tools);
        self
    }

    /// Checks the definition. An error names what is wrong with it.
    pub fn build(self) -> Result<Agent> {
        let Definition { max_steps, options, prices, .. } = &self.definition;
        if *max_steps == 0 || options.max_output_tokens == Some(0) || options.patience().is_zero() {
            return Err(Error::bad_request(
                "max_steps, max_output_tokens and model_timeout cannot be zero",
            ));
        } else if options.output_schema.as_ref().is_some_and(|schema| !schema.is_object()) {
            return Err(Error::bad_request("output_schema must be a JSON object"));
        } else if let Some((model, _)) = prices.iter().find(|(_, price)| !price.is_valid()) {
            return Err(Error::bad_request(format!(
                "the price of `{model}` is negative or not a number"
            )));
        }
        let mut tools = BTreeMap::new();
        for tool in self.tools {
            let name = tool.name().to_owned();
            tool.check().map_err(|why| Error::bad_request(format!("the tool `{name}` {why}")))?;
            if tools.insert(name.clone(), tool).is_some() {
                return Err(Error::bad_request(format!("there are two tools named `{name}`")));
            }
        }
        let models = self.models.into_iter().collect::<Result<_>>()?;
        Ok(Agent(Arc::new(Definition { models, tools, ..self.definition })))
    }
}
