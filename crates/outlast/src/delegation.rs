//! Other agents as tools: a sub-agent does a task and reports back, and a handoff gives it the turn.

use std::sync::Arc;

use outlast_engine::Context;
use schemars::JsonSchema;
use serde::Deserialize;

use futures::FutureExt;

use crate::{
    Agent, Ask, CallContext, Ending, Run, Tool, ToolError, TurnContext,
    run::Above,
    schema::{self, Schema},
    tool::{Body, parse},
};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Task {
    /// What to do, with all that is needed for it. The agent sees nothing of this conversation.
    #[schemars(length(min = 1))]
    pub task: String,
}

impl Tool {
    /// A sub-agent. It takes `{task}`, starts with no history, and its answer is the result.
    ///
    /// It draws on this turn's budget, and its approvals show at the top. A steer sends it to the
    /// background. If it reaches a limit, the call fails with `agent_stopped`.
    ///
    /// ```
    /// # use outlast::{Agent, Tool};
    /// let researcher = Agent::builder("ollama:small").instructions("Find the facts.").build()?;
    /// let lead = Agent::builder("ollama:large")
    ///     .tools([Tool::agent("research", "Looks into one question.", researcher)])
    ///     .build()?;
    /// # Ok::<(), outlast::Error>(())
    /// ```
    pub fn agent(name: impl Into<String>, description: impl Into<String>, agent: Agent) -> Self {
        let shown = agent.clone();
        let delegate = move |cx: CallContext, arguments: &str| {
            let (agent, task) = (agent.clone(), parse::<Task>(arguments));
            async move {
                match agent.run(&cx, task?.task).await?.ending {
                    Ending::Stopped { reason, response, .. } => {
                        Err(ToolError::new("agent_stopped", format!("{reason} {response}")))
                    }
                    ending => Ok(ending.into_output()?),
                }
            }
            .boxed()
        };
        let mut tool = Self::declare(
            name,
            description,
            Schema::of::<Task>(),
            Body::Durable(Arc::new(delegate)),
        );
        (tool.agent, tool.traits.yields) = (Some(shown), true);
        tool
    }

    /// Gives the rest of the turn to `agent`: its model, instructions and tools take over once the
    /// batch has finished. The history, budget, output type, skills and hooks carry on.
    pub fn handoff(name: impl Into<String>, description: impl Into<String>, agent: Agent) -> Self {
        let mut tool =
            Self::declare(name, description, Schema::new(schema::object([])), Body::Handoff);
        tool.agent = Some(agent);
        tool
    }
}

/// The contexts that [`Agent::run`] takes.
pub trait RunsAgents {
    #[doc(hidden)]
    fn start<'a>(&self, agent: &Agent, ask: Ask) -> Run<'a>;
}

impl RunsAgents for Context {
    fn start<'a>(&self, agent: &Agent, ask: Ask) -> Run<'a> {
        Run::new(self, agent, ask)
    }
}

/// A hook's run is a turn of its own. See [`TurnContext::charge`].
impl RunsAgents for TurnContext {
    fn start<'a>(&self, agent: &Agent, ask: Ask) -> Run<'a> {
        Run::new(self, agent, ask)
    }
}

impl RunsAgents for CallContext {
    fn start<'a>(&self, agent: &Agent, ask: Ask) -> Run<'a> {
        // Each run has a place of its own, so that its calls' claims and keys are its own too.
        let place = self.running().inner_call("", String::new());
        Run::under(Above { cx: self.0.clone(), place }, agent, ask)
    }
}

impl<T: RunsAgents> RunsAgents for &T {
    fn start<'a>(&self, agent: &Agent, ask: Ask) -> Run<'a> {
        T::start(self, agent, ask)
    }
}
