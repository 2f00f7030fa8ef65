//! An agent as one turn has it.
//!
//! What shapes the turn's decisions is recorded at its start, so that new configuration cannot break
//! a replay. The model is not among that. Its replies are recorded, so a turn that resumes under
//! another model simply goes on with that one.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    future::pending,
    ops::Deref,
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{
    StreamExt,
    future::{Either, select},
    stream::FuturesUnordered,
};
use outlast_engine::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::{Halt, Host, Turn};
use crate::{
    Agent, Budget, Tool, TurnId,
    agent::{Definition, Tools},
    compaction::Window,
    log::Record,
    model::{Options, ToolSpec, estimate_tokens},
    search::search_tool,
    tool::{Kind, Sizes, Traits},
};

const SOURCE_GRACE: Duration = Duration::from_secs(1);
const SEARCH: &str = "searchTools";
const WITHDRAWN: &str = "What earlier notes said of your tools and your set-up no longer holds.";

#[derive(Clone)]
pub(crate) struct Role {
    pub agent: Agent,
    /// The agent's, and those that its sources brought.
    pub tools: Arc<Tools>,
    pub settings: Settings,
    /// The deferred tools that it offers, and the names that those were loaded by.
    found: Vec<ToolSpec>,
    found_by: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Settings {
    /// For a turn that has no invocation of its own to be named after.
    pub fresh_id: TurnId,
    pub at: SystemTime,
    pub is_traced: bool,
    pub options: Options,
    pub instructions: String,
    /// The list that follows the instructions, or why the turn cannot have one.
    pub skills: Result<String>,
    pub budget: Budget,
    pub window: Window,
    pub sizes: Sizes,
    pub sums_up: bool,
    is_in_code_mode: bool,
    /// Deferred tools are recorded when they are found, so thousands cost nothing here.
    tools: Vec<ToolSpec>,
    pub traits: BTreeMap<String, Traits>,
    tokens: u64,
}

impl Deref for Role {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        &self.agent.0
    }
}

impl Role {
    pub fn record(ctx: &Context, agent: &Agent) -> impl Future<Output = Result<Self>> + use<> {
        let settings = ctx.step("settings", Settings::of(agent.clone(), ctx.clock()));
        let (agent, tools) = (agent.clone(), agent.0.tools.clone());
        async move {
            Ok(Self {
                agent,
                tools,
                settings: settings.await?,
                found: Vec::new(),
                found_by: Vec::new(),
            })
        }
    }

    /// As recorded, or else as defined: a tool may call one that the model has never been offered.
    pub fn traits(&self, name: &str) -> Option<&Traits> {
        self.settings.traits.get(name).or_else(|| Some(&self.tools.get(name)?.traits))
    }

    /// Whether the model may call it.
    pub fn offers(&self, name: &str) -> bool {
        let is_direct = |it: &Traits| {
            !self.settings.is_in_code_mode || it.runs_code || it.kind == Kind::Handoff
        };
        self.settings.traits.get(name).is_some_and(is_direct)
    }

    /// What to tell a model that has called a tool that it may not.
    pub fn how_to_call_others(&self) -> &str {
        match self.settings.traits.contains_key(SEARCH) {
            _ if self.settings.is_in_code_mode => " Call tools from a program.",
            true => " Load it with searchTools first.",
            false => "",
        }
    }

    pub fn offered(&self) -> Cow<'_, [ToolSpec]> {
        if self.found.is_empty() && !self.settings.is_in_code_mode {
            return Cow::Borrowed(&self.settings.tools);
        }
        let all = self.settings.tools.iter().chain(&self.found).cloned();
        let (mut offered, indirect): (Vec<_>, Vec<_>) =
            all.partition(|spec| self.offers(&spec.name));
        for program in offered.iter_mut().filter(|spec| self.settings.traits[&spec.name].runs_code)
        {
            for ToolSpec { name, description, parameters } in &indirect {
                program.description +=
                    &format!("\n\ntools[{name:?}]: {description}\nIt takes {parameters}");
            }
        }
        offered.into()
    }

    /// A guess at what the instructions and tools add to each request.
    pub fn tokens(&self) -> u64 {
        self.settings.tokens + self.found.iter().map(ToolSpec::tokens).sum::<u64>()
    }

    /// Whether a call of this tool might leave a claim in the side store.
    pub fn may_leave_claims(&self, tool: &str) -> bool {
        self.traits(tool).is_none_or(|it| matches!(it.kind, Kind::AtMostOnce | Kind::Durable))
    }

    fn add(&mut self, tool: Arc<Tool>) {
        if self.tools.contains_key(tool.name()) || self.settings.traits.contains_key(tool.name()) {
            tracing::warn!("left out a second tool named `{}`", tool.name());
        } else if self.withholds(&tool) {
            Arc::make_mut(&mut self.tools).insert(tool.name().to_owned(), tool);
            if !self.tools.contains_key(SEARCH) {
                self.add(Arc::new(search_tool()));
            }
        } else if let Err(error) = tool.check() {
            tracing::warn!("left out a tool: {error}");
        } else {
            self.settings.add(&tool);
            Arc::make_mut(&mut self.tools).insert(tool.name().to_owned(), tool);
        }
    }
}

impl Settings {
    async fn of(Agent(agent): Agent, clock: outlast_engine::Clock) -> Result<Self> {
        let skills = agent.skills.listing().await;
        let mut options = agent.options.clone();
        options.output_schema = agent.expected.for_provider();
        let mut settings = Self {
            fresh_id: TurnId(format!("turn_{}", crate::nonce())),
            at: clock.now(),
            is_traced: !agent.tracing.tracers.is_empty(),
            options,
            tokens: estimate_tokens(&agent.instructions)
                + skills.as_deref().map_or(0, estimate_tokens),
            instructions: agent.instructions.clone(),
            skills,
            budget: agent.budget,
            window: agent.window(),
            sizes: agent.sizes(),
            sums_up: !agent.never_sums_up,
            is_in_code_mode: agent.is_in_code_mode,
            tools: Vec::new(),
            traits: BTreeMap::new(),
        };
        agent
            .tools
            .values()
            .filter(|tool| !agent.withholds(tool))
            .for_each(|tool| settings.add(tool));
        Ok(settings)
    }

    fn add(&mut self, tool: &Tool) {
        let spec = tool.spec();
        self.tokens += spec.tokens();
        self.tools.insert(self.tools.partition_point(|it| it.name < spec.name), spec);
        self.traits.insert(tool.name().to_owned(), tool.traits.clone());
    }
}

impl<H: Host> Turn<H> {
    /// The agent that has the turn now.
    pub(super) fn role(&self) -> &Arc<Role> {
        self.roles.last().expect("a turn begins with one")
    }

    /// Makes ready each agent that the log says the turn has been handed to.
    pub(super) async fn follow_handoffs(&mut self) {
        while let Some(tool) = self.progress.handoffs.get(self.roles.len() - 1) {
            let target = self.role().tools.get(tool).and_then(|tool| tool.agent.as_ref());
            let gone =
                || Error::internal(format!("the turn was handed off by `{tool}`, which is gone"));
            let role =
                match target.ok_or_else(gone).and_then(|it| self.roles[0].agent.handing_off_to(it))
                {
                    Ok(agent) => Role::record(&self.ctx, &agent).await,
                    Err(error) => Err(error),
                };
            match role {
                Ok(role) => self.roles.push(Arc::new(role)),
                Err(error) => return self.halt(Halt::Failed(error)),
            }
            self.equip().await;
        }
    }

    pub(super) fn has_tools_to_load(&self) -> bool {
        self.role().found_by != self.progress.found
    }

    /// Records and offers the tools that searches have found.
    pub(super) async fn load_found_tools(&mut self) {
        if !self.has_tools_to_load() {
            return;
        }
        let (role, names) = (self.role(), &self.progress.found);
        let tools = names
            .iter()
            .filter_map(|name| role.tools.get(name).filter(|tool| role.withholds(tool)));
        let tools = Vec::from_iter(tools.map(|tool| (tool.spec(), tool.traits.clone())));
        let mut role = Role { found_by: names.clone(), found: Vec::new(), ..Role::clone(role) };
        match self.ctx.step("tools", async { Ok(tools) }).await {
            Err(error) => self.halt(Halt::Failed(error)),
            Ok(tools) => {
                for (spec, traits) in tools {
                    role.settings.traits.insert(spec.name.clone(), traits);
                    role.found.push(spec);
                }
            }
        }
        self.replace_role(role);
    }

    fn replace_role(&mut self, role: Role) {
        self.roles.pop();
        self.roles.push(Arc::new(role));
    }

    /// Adds what the newest agent's sources bring.
    pub(super) async fn equip(&mut self) {
        if let Err(error) = &self.role().settings.skills {
            self.halt(Halt::Failed(error.clone()));
        }
        let asking = self.role().sources.iter().map(|source| source(self.context(), ()));
        let asking = FuturesUnordered::from_iter(
            asking.enumerate().map(|(place, it)| async move { (place, it.await) }),
        );
        if asking.is_empty() {
            return;
        }
        let (mut role, mut notes) = (Role::clone(self.role()), Vec::new());
        let (mut asking, mut toolsets) = (asking, BTreeMap::new());
        let mut grace = None;
        loop {
            // A source may be waiting for a server or a person. One that is quick may have something to release.
            if self.halt.is_some() {
                grace.get_or_insert_with(|| self.ctx.sleep(SOURCE_GRACE));
            }
            let out_of_time = async {
                match &mut grace {
                    Some(timer) => drop(timer.await),
                    None => pending().await,
                }
            };
            match self.next_event(select(asking.next(), pin!(out_of_time))).await {
                Some(Either::Left((Some((place, toolset)), _))) => {
                    drop(toolsets.insert(place, toolset))
                }
                Some(_) => break,
                None => {}
            }
        }
        for toolset in toolsets.into_values() {
            match toolset {
                Ok(toolset) => {
                    toolset.tools.into_iter().for_each(|tool| role.add(tool));
                    notes.extend(toolset.note);
                    self.at_end.extend(toolset.at_end);
                }
                Err(error) => self.halt(Halt::Failed(error)),
            }
        }
        self.replace_role(role);
        let earlier = self.view.briefing();
        let text = if notes.is_empty() { WITHDRAWN.into() } else { notes.join("\n") };
        if earlier.unwrap_or(WITHDRAWN) != text {
            self.record(Record::Briefed { text });
        }
    }
}
