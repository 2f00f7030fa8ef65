//! The service's settings. Flags come first, then the environment, then `outlast.toml`.

mod checks;
mod files;
pub(crate) mod table;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    num::{NonZeroU32, NonZeroU64},
    path::{Path, PathBuf},
    time::Duration,
};

use outlast::{
    Budget, Client, Result,
    model::{Effort, Price},
    variable,
};

use self::table::{beside, commas, table};
pub(crate) use self::{checks::named, files::read_text};
use crate::{
    SandboxSettings,
    agent::profile::Guardrail,
    tasks::{self, tasks_beside},
    telegram::TelegramSettings,
};

const DEFAULT_FILE: &str = "outlast.toml";

table! {
    /// What one source says. Secrets are not here: they come from the environment alone.
    Settings {
        /// `provider:model`, or `demo`.
        model: String = "AGENT_MODEL";
        /// Added to the service's own instructions.
        instructions: String;
        /// How many model calls a turn gets.
        max_steps: NonZeroU32 = "AGENT_MAX_STEPS";
        /// How many tool calls a turn gets.
        max_tool_calls: NonZeroU64 = "AGENT_MAX_TOOL_CALLS";
        /// How many tokens it may read and write.
        max_tokens: NonZeroU64 = "AGENT_MAX_TOKENS";
        /// How many US dollars it may cost.
        max_dollars: f64 = "AGENT_MAX_DOLLARS";
        /// How long it may take, waits included.
        max_seconds: NonZeroU64 = "AGENT_MAX_SECONDS";
        /// How many tokens the model can take.
        context_window: u64 = "AGENT_CONTEXT_WINDOW";
        /// The model that summarises long conversations.
        compactor_model: String = "COMPACTOR_MODEL";
        /// Whether programs are the model's only way to call tools.
        code_mode: bool = "AGENT_CODE_MODE";
        /// The model that checks guardrails. By default it is the service's `model`.
        guardrail_model: String = "GUARDRAIL_MODEL";
        /// They hold for every agent, beside its own.
        guardrails: Vec<Guardrail>;
        /// How deep sub-agents may nest.
        max_sub_agent_depth: u32 = "AGENT_MAX_SUB_AGENT_DEPTH";
        /// The origin at which people reach the service, if that is not where it listens.
        public_url: String = "APP_PUBLIC_URL";
        /// Other values of `Host` that a proxy at that origin sends.
        allowed_hosts: Vec<String> = "APP_ALLOWED_HOSTS" by commas;
        /// Whether `/metrics` is served. By default it is.
        metrics: bool = "OUTLAST_METRICS";
        /// The model with which tools and memories are searched by meaning.
        embedding_model: String = "EMBEDDING_MODEL";
        /// A folder of skills.
        skills: PathBuf = "AGENT_SKILLS" => beside;
        /// A JSON file of MCP servers.
        mcp_servers: PathBuf = "MCP_SERVERS_FILE" => beside;
        /// More of them, by id, each with the fields that it would have in that file.
        mcp: BTreeMap<String, serde_json::Value>;
        /// Long and recurring work, by name.
        tasks: BTreeMap<String, tasks::TaskSettings> => tasks_beside;
        /// Caps each reply.
        max_output_tokens: u32 = "AGENT_MODEL_MAX_OUTPUT_TOKENS";
        /// The models to ask, in order, when the first fails.
        fallback: Vec<String> = "AGENT_FALLBACK_MODELS" by commas;
        /// How hard the model thinks.
        effort: Effort = "AGENT_REASONING_EFFORT";
        /// Whether to ask OpenAI and Google for summaries of the reasoning.
        show_reasoning: bool = "AGENT_SHOW_REASONING";
        /// How long a model call may go with nothing new.
        model_timeout_seconds: NonZeroU32 = "AGENT_MODEL_TIMEOUT_SECONDS";
        /// By model name, in place of the listed ones.
        prices: BTreeMap<String, Price>;
        /// Where to append a line for each span.
        trace_file: PathBuf = "OUTLAST_TRACE_FILE" => beside;
        /// Whether spans hold prompts, replies, arguments and results.
        trace_content: bool = "OUTLAST_TRACE_CONTENT";
        /// The data directory.
        data: PathBuf = "OUTLAST_DATA" => beside;
        /// Where `/api` is served.
        listen: SocketAddr = "OUTLAST_LISTEN";
        /// Where the embedded engine answers Restate's routes.
        ingress: SocketAddr = "OUTLAST_INGRESS";
        /// The ingress URL of a Restate to run on, in place of the embedded engine.
        restate: String = "RESTATE_INGRESS_URL";
        /// The URL of its admin API, with which the endpoint is registered.
        restate_admin: String = "RESTATE_ADMIN_URL";
        /// Where to listen for Restate.
        endpoint: SocketAddr = "OUTLAST_ENDPOINT";
        /// The URL at which Restate reaches that, if it is not the same.
        advertise: String = "OUTLAST_ADVERTISE";
        /// The URL at which other replicas reach this one's `/api`, if not where it listens.
        replica_url: String = "OUTLAST_REPLICA_URL";
    }
    /// Where agents keep files and run commands.
    [sandbox]: SandboxSettings;
    /// The Telegram bot.
    [telegram]: TelegramSettings;
}

impl Settings {
    /// Takes these as flags, and fills in what is unset from the environment, and then from `file`
    /// or `outlast.toml`.
    pub fn complete(mut self, file: Option<&Path>) -> Result<Self> {
        for key in Self::KEYS {
            self.origins.note(key, format!("--{}", key.replace('_', "-")));
        }
        let from_file = match file.or(Some(Path::new(DEFAULT_FILE)).filter(|file| file.exists())) {
            Some(file) => Self::from_file(file).map_err(|error| error.context(file.display()))?,
            None => Self::default(),
        };
        Ok(self.over(Self::from_env()?).over(from_file))
    }

    fn over(self, mut weaker: Self) -> Self {
        // Naming an ingress of our own chooses the embedded engine.
        weaker.restate.take_if(|_| self.ingress.is_some());
        self.or(weaker)
    }

    pub(crate) fn budget(&self) -> Budget {
        let budget = Budget::new();
        let budget = self.max_steps.map_or(budget, |steps| budget.steps(steps.get()));
        let budget = self.max_tool_calls.map_or(budget, |calls| budget.tool_calls(calls.get()));
        let budget = self.max_tokens.map_or(budget, |tokens| budget.tokens(tokens.get()));
        let budget = self.max_dollars.map_or(budget, |dollars| budget.dollars(dollars));
        self.max_seconds.map_or(budget, |seconds| budget.time(Duration::from_secs(seconds.get())))
    }

    /// The data directory, or its default.
    pub fn data(&self) -> &Path {
        self.data.as_deref().unwrap_or(Path::new(".outlast"))
    }

    pub(crate) fn max_sub_agent_depth(&self) -> u32 {
        self.max_sub_agent_depth.unwrap_or(3)
    }

    pub(crate) fn replica_url(&self) -> String {
        self.replica_url.clone().unwrap_or_else(|| format!("http://{}", self.listen()))
    }

    /// What links to the service's pages start with.
    pub(crate) fn site(&self) -> String {
        self.public_url
            .as_ref()
            .map_or(format!("http://{}", self.listen()), |url| url.trim_end_matches('/').into())
    }

    /// Where `/api` is served, or the default.
    pub fn listen(&self) -> SocketAddr {
        self.listen.unwrap_or(([127, 0, 0, 1], 3000).into())
    }

    /// Where the embedded engine answers, or the default.
    pub fn ingress(&self) -> SocketAddr {
        self.ingress.unwrap_or(([127, 0, 0, 1], 8080).into())
    }

    pub(crate) fn endpoint(&self) -> SocketAddr {
        self.endpoint.unwrap_or(([127, 0, 0, 1], 9080).into())
    }

    /// A client of the service that these settings describe.
    pub fn client(&self) -> Result<Client> {
        let Some(url) = &self.restate else {
            return Client::connect(&format!("http://{}", self.ingress()), token().as_deref());
        };
        let token = variable("RESTATE_AUTH_TOKEN");
        match &self.restate_admin {
            Some(admin) => {
                let admin_token = variable("RESTATE_ADMIN_TOKEN").or(token.clone());
                Client::connect_with_admin(url, token.as_deref(), admin, admin_token.as_deref())
            }
            None => Client::connect(url, token.as_deref()),
        }
    }
}

pub(crate) fn token() -> Option<String> {
    variable("OUTLAST_TOKEN")
}
