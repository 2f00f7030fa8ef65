//! The service's settings. Flags come first, then the environment, then `outlast.toml`.

use std::{
    collections::BTreeMap,
    fmt::Display,
    fs,
    net::SocketAddr,
    num::{NonZeroU32, NonZeroU64},
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use outlast::{
    Budget, Client, Error, Result,
    model::{Effort, Price},
    variable,
};
use serde::Deserialize;

use crate::{SandboxSettings, agent::profile::Guardrail};

const DEFAULT_FILE: &str = "outlast.toml";

/// What one source says. Secrets are not here: they come from the environment alone.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// `provider:model`, or `demo`.
    pub model: Option<String>,
    /// Added to the service's own instructions.
    pub instructions: Option<String>,
    /// How many model calls a turn gets.
    pub max_steps: Option<NonZeroU32>,
    /// How many tool calls a turn gets.
    pub max_tool_calls: Option<NonZeroU64>,
    /// How many tokens it may read and write.
    pub max_tokens: Option<NonZeroU64>,
    /// How many US dollars it may cost.
    pub max_dollars: Option<f64>,
    /// How long it may take, waits included.
    pub max_seconds: Option<NonZeroU64>,
    /// How many tokens the model can take.
    pub context_window: Option<u64>,
    /// The model that summarises long conversations.
    pub compactor_model: Option<String>,
    /// Whether programs are the model's only way to call tools.
    pub code_mode: Option<bool>,
    /// The model that checks guardrails. By default it is the agent's own.
    pub guardrail_model: Option<String>,
    /// They hold for every agent, beside its own.
    pub guardrails: Option<Vec<Guardrail>>,
    /// How deep sub-agents may nest.
    pub max_sub_agent_depth: Option<u32>,
    /// The origin at which people reach the service, if that is not where it listens.
    pub public_url: Option<String>,
    /// A folder of skills.
    pub skills: Option<PathBuf>,
    /// A JSON file of MCP servers.
    pub mcp_servers: Option<PathBuf>,
    /// Caps each reply.
    pub max_output_tokens: Option<u32>,
    /// The models to ask, in order, when the first fails.
    pub fallback: Option<Vec<String>>,
    /// How hard the model thinks.
    pub effort: Option<Effort>,
    /// Whether to ask OpenAI and Google for summaries of the reasoning.
    pub show_reasoning: Option<bool>,
    /// How long a model call may go with nothing new.
    pub model_timeout_seconds: Option<NonZeroU32>,
    /// By model name, in place of the listed ones.
    pub prices: Option<BTreeMap<String, Price>>,
    /// Where to append a line for each span.
    pub trace_file: Option<PathBuf>,
    /// Whether spans hold prompts, replies, arguments and results.
    pub trace_content: Option<bool>,
    /// Where agents keep files and run commands.
    #[serde(default)]
    pub sandbox: SandboxSettings,
    /// The data directory.
    pub data: Option<PathBuf>,
    /// Where `/api` is served.
    pub listen: Option<SocketAddr>,
    /// Where the embedded engine answers Restate's routes.
    pub ingress: Option<SocketAddr>,
    /// The ingress URL of a Restate to run on, in place of the embedded engine.
    pub restate: Option<String>,
    /// The URL of its admin API, with which the endpoint is registered.
    pub restate_admin: Option<String>,
    /// Where to listen for Restate.
    pub endpoint: Option<SocketAddr>,
    /// The URL at which Restate reaches that, if it is not the same.
    pub advertise: Option<String>,
}

impl Settings {
    /// Fills in what is unset from the environment, and then from `file` or `outlast.toml`.
    pub fn complete(self, file: Option<&Path>) -> Result<Self> {
        let from_file = match file.or(Some(Path::new(DEFAULT_FILE)).filter(|file| file.exists())) {
            Some(file) => Self::from_file(file).map_err(|error| error.context(file.display()))?,
            None => Self::default(),
        };
        Ok(self.or(Self::from_env()?).or(from_file))
    }

    fn from_file(file: &Path) -> Result<Self> {
        let text = read_text(file)?;
        let mut settings: Self = toml::from_str(&text).map_err(|error| {
            let line = error.span().map_or(0, |span| text[..span.start].matches('\n').count());
            let content =
                text.lines().nth(line).and_then(|line| line.split('=').next()).unwrap_or("").trim();
            Error::bad_request(format!("line {}, `{content}`: {}", line + 1, error.message()))
        })?;
        for path in [
            &mut settings.data,
            &mut settings.trace_file,
            &mut settings.skills,
            &mut settings.mcp_servers,
        ]
        .into_iter()
        .flatten()
        {
            *path = file.with_file_name("").join(&path);
        }
        settings.sandbox.relative_to(&file.with_file_name(""));
        Ok(settings)
    }

    fn from_env() -> Result<Self> {
        Ok(Self {
            model: variable("AGENT_MODEL"),
            instructions: None,
            max_steps: parsed("AGENT_MAX_STEPS")?,
            max_tool_calls: parsed("AGENT_MAX_TOOL_CALLS")?,
            max_tokens: parsed("AGENT_MAX_TOKENS")?,
            max_dollars: parsed("AGENT_MAX_DOLLARS")?,
            max_seconds: parsed("AGENT_MAX_SECONDS")?,
            context_window: parsed("AGENT_CONTEXT_WINDOW")?,
            compactor_model: variable("COMPACTOR_MODEL"),
            code_mode: parsed("AGENT_CODE_MODE")?,
            skills: parsed("AGENT_SKILLS")?,
            guardrail_model: variable("GUARDRAIL_MODEL"),
            guardrails: None,
            max_sub_agent_depth: parsed("AGENT_MAX_SUB_AGENT_DEPTH")?,
            public_url: variable("APP_PUBLIC_URL"),
            mcp_servers: parsed("MCP_SERVERS_FILE")?,
            max_output_tokens: parsed("AGENT_MODEL_MAX_OUTPUT_TOKENS")?,
            fallback: variable("AGENT_FALLBACK_MODELS")
                .map(|names| names.split_terminator(',').map(Into::into).collect()),
            effort: parsed("AGENT_REASONING_EFFORT")?,
            show_reasoning: parsed("AGENT_SHOW_REASONING")?,
            model_timeout_seconds: parsed("AGENT_MODEL_TIMEOUT_SECONDS")?,
            prices: None,
            trace_file: parsed("OUTLAST_TRACE_FILE")?,
            trace_content: parsed("OUTLAST_TRACE_CONTENT")?,
            sandbox: SandboxSettings::from_env()?,
            data: parsed("OUTLAST_DATA")?,
            listen: parsed("OUTLAST_LISTEN")?,
            ingress: parsed("OUTLAST_INGRESS")?,
            restate: variable("RESTATE_INGRESS_URL"),
            restate_admin: variable("RESTATE_ADMIN_URL"),
            endpoint: parsed("OUTLAST_ENDPOINT")?,
            advertise: variable("OUTLAST_ADVERTISE"),
        })
    }

    fn or(self, weaker: Self) -> Self {
        Self {
            // Naming an ingress of our own chooses the embedded engine.
            restate: self.restate.or(weaker.restate.filter(|_| self.ingress.is_none())),
            model: self.model.or(weaker.model),
            instructions: self.instructions.or(weaker.instructions),
            max_steps: self.max_steps.or(weaker.max_steps),
            max_tool_calls: self.max_tool_calls.or(weaker.max_tool_calls),
            max_tokens: self.max_tokens.or(weaker.max_tokens),
            max_dollars: self.max_dollars.or(weaker.max_dollars),
            max_seconds: self.max_seconds.or(weaker.max_seconds),
            context_window: self.context_window.or(weaker.context_window),
            compactor_model: self.compactor_model.or(weaker.compactor_model),
            code_mode: self.code_mode.or(weaker.code_mode),
            skills: self.skills.or(weaker.skills),
            guardrail_model: self.guardrail_model.or(weaker.guardrail_model),
            guardrails: self.guardrails.or(weaker.guardrails),
            max_sub_agent_depth: self.max_sub_agent_depth.or(weaker.max_sub_agent_depth),
            public_url: self.public_url.or(weaker.public_url),
            mcp_servers: self.mcp_servers.or(weaker.mcp_servers),
            max_output_tokens: self.max_output_tokens.or(weaker.max_output_tokens),
            fallback: self.fallback.or(weaker.fallback),
            effort: self.effort.or(weaker.effort),
            show_reasoning: self.show_reasoning.or(weaker.show_reasoning),
            model_timeout_seconds: self.model_timeout_seconds.or(weaker.model_timeout_seconds),
            prices: self.prices.or(weaker.prices),
            trace_file: self.trace_file.or(weaker.trace_file),
            trace_content: self.trace_content.or(weaker.trace_content),
            sandbox: self.sandbox.or(weaker.sandbox),
            data: self.data.or(weaker.data),
            listen: self.listen.or(weaker.listen),
            ingress: self.ingress.or(weaker.ingress),
            restate_admin: self.restate_admin.or(weaker.restate_admin),
            endpoint: self.endpoint.or(weaker.endpoint),
            advertise: self.advertise.or(weaker.advertise),
        }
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

    /// Where the other replicas reach this one's `/api`.
    pub(crate) fn replica_url(&self) -> String {
        variable("OUTLAST_REPLICA_URL").unwrap_or_else(|| format!("http://{}", self.listen()))
    }

    /// What links to the service's pages start with.
    pub(crate) fn site(&self) -> String {
        self.public_url
            .as_ref()
            .map_or(format!("http://{}", self.listen()), |url| url.trim_end_matches('/').into())
    }

    pub(crate) fn listen(&self) -> SocketAddr {
        self.listen.unwrap_or(([127, 0, 0, 1], 3000).into())
    }

    pub(crate) fn ingress(&self) -> SocketAddr {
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

    /// Adds the variables in `.env`, if there is one, to the environment. Those already set stand.
    /// Call it before starting any thread.
    pub fn load_dotenv() -> Result<()> {
        let file = Path::new(".env");
        if !file.is_file() {
            return Ok(());
        }
        dotenvy::from_read(read_text(file)?.as_bytes()).map_err(|error| match error {
            // The rest of the line may be a secret.
            dotenvy::Error::LineParse(line, _) => {
                let name = line.split(['=', ' ', ':']).next().unwrap_or("");
                Error::bad_request(format!(
                    ".env: cannot read the line that starts `{name:.24}`; write NAME=\"value\""
                ))
            }
            error => Error::from(error).context(".env"),
        })
    }
}

pub(crate) fn token() -> Option<String> {
    variable("OUTLAST_TOKEN")
}

pub(crate) fn parsed<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>> {
    let parse = |text: String| {
        text.parse().map_err(|why| Error::bad_request(format!("{name} cannot be `{text}`: {why}")))
    };
    variable(name).map(parse).transpose()
}

/// Reads UTF-8, or the UTF-16 with a byte-order mark that Windows tools write.
pub(crate) fn read_text(file: &Path) -> Result<String> {
    match encoding_rs::UTF_8.decode(&fs::read(file)?) {
        (text, _, false) => Ok(text.into_owned()),
        (_, _, true) => Err(Error::bad_request("the file is not UTF-8; save it as that")),
    }
}
