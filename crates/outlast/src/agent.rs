//! An agent's definition. It holds no state: any number of turns can share one.

use std::{collections::BTreeMap, sync::Arc};

use outlast_engine::{Context, Error, Result};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Outcome, Tool, ToolContext, ToolError,
    model::{IntoModel, Model},
    run,
};

/// A model, its instructions and its tools. Cloning is cheap.
#[derive(Clone)]
pub struct Agent(pub(crate) Arc<Definition>);

pub(crate) struct Definition {
    pub model: Arc<dyn Model>,
    pub instructions: String,
    pub max_steps: u32,
    /// Sorted, so that the start of each request is the same from one run to the next.
    pub tools: BTreeMap<String, Tool>,
}

impl Agent {
    /// Begins an agent on a model: `"provider:model"`, or a [`Model`] of your own.
    pub fn builder(model: impl IntoModel) -> AgentBuilder {
        AgentBuilder {
            model: model.into_model(),
            instructions: String::new(),
            max_steps: 50,
            tools: Vec::new(),
        }
    }

    /// Works on one message until the model answers, with no earlier history.
    ///
    /// After a crash no recorded model call or tool runs again. It is an error if the model cannot
    /// be reached or the invocation is cancelled; a tool's failure goes to the model instead.
    pub async fn run(&self, ctx: &Context, message: impl Into<String>) -> Result<Outcome> {
        run::alone(ctx, self, message.into()).await
    }

    /// The model's name, such as `openai:gpt-5.6-luna`.
    pub fn model_name(&self) -> &str {
        self.0.model.name()
    }
}

/// An [`Agent`] in the making.
#[must_use]
pub struct AgentBuilder {
    model: Result<Arc<dyn Model>>,
    instructions: String,
    max_steps: u32,
    tools: Vec<Tool>,
}

impl AgentBuilder {
    /// Sets the system prompt.
    pub fn instructions(mut self, instructions: impl Into<String>) -> Self {
        self.instructions = instructions.into();
        self
    }

    /// How many model calls a turn gets before it must stop and sum up. The default is 50.
    pub fn max_steps(mut self, steps: u32) -> Self {
        self.max_steps = steps;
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
        if self.max_steps == 0 {
            return Err(Error::bad_request("max_steps must be at least 1"));
        }
        let mut tools = BTreeMap::new();
        for tool in self.tools {
            let name = tool.name().to_owned();
            tool.check().map_err(|why| Error::bad_request(format!("the tool `{name}` {why}")))?;
            if tools.insert(name.clone(), tool).is_some() {
                return Err(Error::bad_request(format!("there are two tools named `{name}`")));
            }
        }
        let Self { model, instructions, max_steps, .. } = self;
        Ok(Agent(Arc::new(Definition { model: model?, instructions, max_steps, tools })))
    }
}
