//! An agent's definition. It holds no state: any number of turns can share one.

mod builder;

use std::{collections::BTreeMap, sync::Arc};

use outlast_engine::{Error, Result};

pub use self::builder::AgentBuilder;
use crate::{
    Ask, Budget, Run, RunsAgents, Tool, Toolset, TurnContext,
    compaction::Window,
    hooks::{Hook, Hooks},
    live::Live,
    model::{IntoModel, Model, Options, Price},
    output::Expected,
    search::{Meaning, search_tool},
    skills::Shelf,
    tool::{Kind, Sizes},
    trace::Tracing,
};

/// A model, its instructions and its tools. Cloning is cheap.
///
/// ```
/// use outlast::{Agent, Context, Result};
///
/// async fn ask(ctx: Context, agent: Agent, question: String) -> Result<String> {
///     agent.run(&ctx, question).text().await
/// }
///
/// let agent = Agent::builder("ollama:qwen3").instructions("Be brief.").build()?;
/// # Ok::<(), outlast::Error>(())
/// ```
#[derive(Clone)]
pub struct Agent(pub(crate) Arc<Definition>);

/// Sorted, so that the start of each request is the same from one run to the next.
pub(crate) type Tools = BTreeMap<String, Arc<Tool>>;

#[derive(Clone, Default)]
pub(crate) struct Definition {
    /// The first, and then its fallbacks.
    pub models: Vec<Arc<dyn Model>>,
    pub options: Options,
    pub prices: BTreeMap<String, Price>,
    pub tracing: Tracing,
    pub live: Option<Live>,
    pub instructions: String,
    pub instructions_with: Option<Hook<TurnContext, (), String>>,
    pub budget: Budget,
    pub expected: Expected,
    pub hooks: Hooks,
    pub sizes: Sizes,
    pub window: Window,
    pub compaction_model: Option<Arc<dyn Model>>,
    pub summary_model: Option<Arc<dyn Model>>,
    pub never_sums_up: bool,
    pub falls_back_on_refusal: bool,
    pub skills: Shelf,
    pub program_tool: Option<Arc<Tool>>,
    pub is_in_code_mode: bool,
    pub shows_all_tools: bool,
    pub meaning: Option<Meaning>,
    pub own_tools: Vec<Arc<Tool>>,
    /// Given to one run. They carry on through a handoff.
    pub run_tools: Vec<Arc<Tool>>,
    pub sources: Vec<Hook<TurnContext, (), Toolset>>,
    /// All of those that are known by now, and the ones that its settings bring with them.
    pub tools: Arc<Tools>,
}

impl Agent {
    /// Begins an agent on a model: `"provider:model"`, [`FromEnv`](crate::model::FromEnv), or a
    /// [`Model`] of your own.
    pub fn builder(model: impl IntoModel) -> AgentBuilder {
        AgentBuilder { definition: Definition::default(), flaw: None }.fallback(model)
    }

    /// Begins another agent that is like this one.
    pub fn to_builder(&self) -> AgentBuilder {
        AgentBuilder { definition: Definition::clone(&self.0), flaw: None }
    }

    /// A turn that works on one message until the model answers. Await it.
    ///
    /// After a crash no recorded model call or tool runs again. It is an error if the model cannot
    /// be reached or the invocation is cancelled; a tool's failure goes to the model instead.
    ///
    /// Given a durable tool's [`CallContext`](crate::CallContext), it runs as a sub-agent of that call.
    pub fn run<'a>(&self, ctx: &impl RunsAgents, message: impl Into<Ask>) -> Run<'a> {
        ctx.start(self, message.into())
    }

    /// The model's name, such as `openai:gpt-5.6-luna`.
    pub fn model_name(&self) -> &str {
        self.0.models[0].name()
    }

    /// The tools that it has before any turn begins, by name.
    pub fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.0.tools.values().map(|tool| &**tool)
    }

    /// `target`, with all that carries on when this agent hands the turn to it.
    pub(crate) fn handing_off_to(&self, target: &Self) -> Result<Self> {
        let (ours, theirs) = (&*self.0, &*target.0);
        Definition {
            budget: ours.budget,
            live: ours.live.clone(),
            expected: ours.expected.clone(),
            hooks: ours.hooks.around(&theirs.hooks),
            skills: ours.skills.with(&theirs.skills),
            run_tools: ours.run_tools.clone(),
            ..theirs.clone()
        }
        .complete()
    }
}

impl Definition {
    /// Checks it, and works out its tools.
    fn complete(mut self) -> Result<Agent> {
        self.check()?;
        let given = self.own_tools.iter().chain(&self.run_tools).chain(&self.program_tool).cloned();
        let mut implied = Vec::from_iter(self.skills.tools());
        if given.clone().count() + implied.len() + self.sources.len() > 0 {
            implied.extend(self.sizes().reader());
        }
        implied.extend(self.expected.finish_tool());
        implied.extend(given.clone().any(|tool| self.withholds(&tool)).then(search_tool));

        let mut tools = Tools::new();
        for tool in given.chain(implied.into_iter().map(Arc::new)) {
            tool.check()?;
            if let Some(twin) = tools.insert(tool.name().to_owned(), tool) {
                return Err(Error::bad_request(format!(
                    "there are two tools named `{}`",
                    twin.name()
                )));
            }
        }
        self.tools = Arc::new(tools);
        if self.budget.limits_money() {
            self.check_prices()?;
        }

        let agent = Agent(Arc::new(self));
        for tool in agent.tools().filter(|tool| tool.traits.kind == Kind::Handoff) {
            let target = tool.agent.as_ref().map(|target| agent.handing_off_to(target));
            target.transpose().map_err(|it| it.context(format_args!("after `{}`", tool.name())))?;
        }
        Ok(agent)
    }

    fn check(&self) -> Result<()> {
        let zeros = [
            ("max_output_tokens", self.options.max_output_tokens == Some(0)),
            ("model_timeout", self.options.patience().is_zero()),
            ("preview_results_over", self.sizes.preview_over == Some(0)),
            ("max_output_chars", self.sizes.max_chars == 0),
        ];
        let wrong = if let Some((name, _)) = zeros.into_iter().find(|(_, is_zero)| *is_zero) {
            format!("{name} cannot be zero")
        } else if let Some(Err(why)) = self.expected.schema.as_ref().map(|it| it.validator()) {
            format!("output_schema is unusable: {why}")
        } else if let Some((model, _)) = self.prices.iter().find(|(_, price)| !price.is_valid()) {
            format!("the price of `{model}` is negative or not a number")
        } else {
            return self.budget.check().and(self.window.check());
        };
        Err(Error::bad_request(wrong))
    }

    /// A limit on money holds only if every model that might be asked has a price.
    pub fn check_prices(&self) -> Result<()> {
        let mut models =
            self.models.iter().chain(&self.compaction_model).chain(&self.summary_model);
        if let Some(model) = models.find(|model| self.price_of(&***model).is_none()) {
            return Err(Error::bad_request(format!(
                "the budget limits dollars, but `{}` has no known price; give it one with `price`",
                model.name()
            )));
        }
        let mut agents = self.tools.values().filter_map(|tool| tool.agent.as_ref());
        agents.try_for_each(|agent| agent.0.check_prices())
    }

    pub fn withholds(&self, tool: &Tool) -> bool {
        tool.is_deferred && !self.shows_all_tools
    }

    pub fn price_of(&self, model: &dyn Model) -> Option<Price> {
        self.prices.get(model.name()).copied().or_else(|| model.price())
    }

    pub fn window(&self) -> Window {
        self.window.of(&*self.models[0], &self.options)
    }

    pub fn sizes(&self) -> Sizes {
        self.sizes.for_window(self.window().tokens())
    }
}
