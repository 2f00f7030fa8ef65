//! How one server is reached, and what is allowed of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use outlast_engine::{Context, Error, Result, variable};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Refusal, ToolInfo, http, secrets};
use crate::hooks::{Hook, hook};

const MAX_ID_CHARS: usize = 64;

/// One MCP server.
///
/// Its URL, headers, command, arguments, directory and environment may hold references: `${NAME}`,
/// or `${NAME:-default}`. Those are read from the environment at each call, and never stored.
///
/// ```
/// use outlast::mcp::Server;
///
/// let search = Server::http("search", "https://search.example/mcp").header("X-Api-Key", "${SEARCH_KEY}");
/// let github = Server::stdio("github", "github-mcp-server")
///     .args(["stdio"])
///     .env("GITHUB_PERSONAL_ACCESS_TOKEN", "${GITHUB_TOKEN}")
///     .needs_approval_if(|tool| !tool.is_read_only);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Server {
    pub(super) id: String,
    pub(super) place: Place,
    pub(super) protocol: Protocol,
    pub(super) token: Option<Token>,
    token_variable: Option<String>,
    pub(super) on_refusal: Option<Hook<Context, Refusal, ()>>,
    pub(super) timeout: Duration,
    pub(super) listing_timeout: Duration,
    pub(super) is_deferred: bool,
    pub(super) is_per_turn: bool,
    pub(super) needs_approval: Arc<dyn Fn(&ToolInfo) -> bool + Send + Sync>,
    only: Option<BTreeSet<String>>,
    except: BTreeSet<String>,
    /// A setting that was made for the other kind of server.
    misplaced: Option<&'static str>,
}

type Token = Arc<dyn Fn(String) -> BoxFuture<'static, Result<String>> + Send + Sync>;

/// Where a server is, either with its references or with their values.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    Http { url: String, headers: BTreeMap<String, String> },
    Stdio(Program),
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Program {
    pub command: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: Option<String>,
}

/// Which generation of MCP to speak.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// The newest that the server knows.
    #[default]
    Auto,
    /// 2026-07-28, which has no handshake and no sessions.
    Stateless,
    /// 2024-11-05 to 2025-11-25, which start with `initialize`.
    Stateful,
}

impl Server {
    /// A server that speaks Streamable HTTP. Redirects are not followed.
    pub fn http(id: impl Into<String>, url: impl Into<String>) -> Self {
        Self::at(id.into(), Place::Http { url: url.into(), headers: BTreeMap::new() })
    }

    /// A program that speaks on its standard input and output. It is started when first needed.
    ///
    /// Of this process's environment it gets only `PATH`, `HOME` and a few like them.
    pub fn stdio(id: impl Into<String>, command: impl Into<String>) -> Self {
        Self::at(id.into(), Place::Stdio(Program { command: command.into(), ..Program::default() }))
    }

    fn at(id: String, place: Place) -> Self {
        Self {
            id,
            place,
            protocol: Protocol::Auto,
            token: None,
            token_variable: None,
            on_refusal: None,
            timeout: Duration::from_mins(1),
            listing_timeout: Duration::from_secs(20),
            is_deferred: true,
            is_per_turn: false,
            needs_approval: Arc::new(|_| false),
            only: None,
            except: BTreeSet::new(),
            misplaced: None,
        }
    }

    /// Adds arguments for the program.
    pub fn args(self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with_program("args", |program| program.args.extend(args.into_iter().map(Into::into)))
    }

    /// Sets a variable for the program.
    pub fn env(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.with_program("env", |program| drop(program.env.insert(name.into(), value.into())))
    }

    /// Starts the program in this directory.
    pub fn cwd(self, directory: impl Into<String>) -> Self {
        self.with_program("cwd", |program| program.cwd = Some(directory.into()))
    }

    fn with_program(mut self, setting: &'static str, change: impl FnOnce(&mut Program)) -> Self {
        match &mut self.place {
            Place::Stdio(program) => change(program),
            Place::Http { .. } => self.misplaced = Some(setting),
        }
        self
    }

    /// Sends this header with every request.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        match &mut self.place {
            Place::Http { headers, .. } => drop(headers.insert(name.into(), value.into())),
            Place::Stdio(_) => self.misplaced = Some("headers"),
        }
        self
    }

    /// Sends the value of this variable as a bearer token. While it is unset, nothing is sent.
    pub fn token_from_env(mut self, name: impl Into<String>) -> Self {
        let name = name.into();
        self.token_variable = Some(name.clone());
        self.token(move |_| {
            let unset = || Error::new(401, format!("the variable {name} is not set"));
            std::future::ready(variable(&name).ok_or_else(unset))
        })
    }

    /// Asks `token` for a bearer token before each listing and each call, inside the step.
    ///
    /// It is given the key of the object that is running, which in a session is the agent's id. An
    /// error with status 401 counts as a [refusal](Self::on_authorization_required).
    pub fn token<F>(mut self, token: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String>> + Send + 'static,
    {
        self.token = Some(Arc::new(move |key| token(key).boxed()));
        self
    }

    /// Awaits `authorize` when the server refuses the credentials, and then tries again: three tries
    /// in all. If it fails, the refusal stands.
    ///
    /// It is handler code, so it can wait for days. Have it wait for word that there is a new token,
    /// not for the token itself, which would then be in the journal.
    ///
    /// ```
    /// # use outlast::{Context, Result, mcp::{Refusal, Server}};
    /// # async fn token_in_vault(user: String) -> Result<String> { Ok(user) }
    /// # async fn ask_to_sign_in(user: String, then_resolve: String) -> Result<()> { Ok(()) }
    /// async fn sign_in(ctx: Context, _: Refusal) -> Result<()> {
    ///     let signed_in = ctx.awakeable::<()>();
    ///     ctx.step("ask", ask_to_sign_in(ctx.key().into(), signed_in.id().into())).await?;
    ///     signed_in.await
    /// }
    ///
    /// let crm = Server::http("crm", "https://crm.example/mcp")
    ///     .token(token_in_vault)
    ///     .on_authorization_required(sign_in);
    /// ```
    pub fn on_authorization_required<F>(
        mut self,
        authorize: impl Fn(Context, Refusal) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.on_refusal = Some(hook(authorize));
        self
    }

    /// Speaks this generation of the protocol and no other.
    pub fn protocol(self, protocol: Protocol) -> Self {
        Self { protocol, ..self }
    }

    /// How long a call may take, retries included. The default is a minute.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long a turn waits for the server to start and list its tools. The default is 20 seconds.
    ///
    /// After that the turn goes on without them. Later turns wait a second at most, until the server
    /// has answered once more.
    pub fn listing_timeout(self, listing_timeout: Duration) -> Self {
        Self { listing_timeout, ..self }
    }

    /// Offers only these tools, by the server's own names. Used twice, it leaves those in both lists.
    pub fn only_tools(self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let only = tools.into_iter().map(Into::into).filter(|name: &String| self.offers(name));
        Self { only: Some(only.collect()), ..self }
    }

    /// Leaves out these tools.
    pub fn except_tools(mut self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.except.extend(tools.into_iter().map(Into::into));
        self
    }

    /// Each call that a model makes waits until a person approves it.
    pub fn needs_approval(self) -> Self {
        self.needs_approval_if(|_| true)
    }

    /// Like [`needs_approval`](Self::needs_approval), for the tools that pass `test`.
    pub fn needs_approval_if(
        self,
        test: impl Fn(&ToolInfo) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { needs_approval: Arc::new(test), ..self }
    }

    /// Shows the model these tools in every request. By default it finds them with `searchTools`.
    pub fn always_shown(self) -> Self {
        Self { is_deferred: false, ..self }
    }

    /// Gives each turn a process or a connection of its own. Use it for a stdio server that
    /// remembers things, such as a browser, so that one agent does not see what another did.
    pub fn per_turn(self) -> Self {
        Self { is_per_turn: true, ..self }
    }

    /// How it is reached, as JSON, with nothing that could be a secret: no header, query, argument or variable.
    pub fn describe(&self) -> serde_json::Value {
        let mut described = serde_json::json!({ "id": self.id, "type": "stdio" });
        if let Place::Http { url, .. } = &self.place {
            described["type"] = "http".into();
            described["url"] = url.split(['?', '#']).next().into();
            match self.protocol {
                Protocol::Stateless => described["protocol"] = "stateless".into(),
                Protocol::Stateful => described["protocol"] = "stateful".into(),
                Protocol::Auto => {}
            }
            self.token_variable
                .iter()
                .for_each(|name| described["tokenEnv"] = name.as_str().into());
        }
        described
    }

    /// Its id, which is part of its tools' names.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn offers(&self, tool: &str) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(tool)) && !self.except.contains(tool)
    }

    pub(super) fn offers_tools(&self) -> bool {
        self.only.as_ref().is_none_or(|only| !only.is_empty())
    }

    /// Changes when the id comes to mean another server, but not when credentials do.
    pub(super) fn fingerprint(&self) -> String {
        let place = match &self.place {
            Place::Http { url, .. } => url.clone(),
            Place::Stdio(Program { command, args, .. }) => {
                [&**command, &args.join("\0")].join("\0")
            }
        };
        crate::hex(&Sha256::digest(place)[..4])
    }

    /// Says which field is wrong, and never repeats its value.
    pub(super) fn check(&self) -> Result<(), String> {
        let id = &self.id;
        if id.trim().is_empty()
            || id.chars().count() > MAX_ID_CHARS
            || id.contains(char::is_control)
        {
            return Err(format!("`id` must be one line of 1 to {MAX_ID_CHARS} characters"));
        }
        if self.timeout.is_zero() || self.listing_timeout.is_zero() {
            return Err("a timeout cannot be zero".into());
        }
        secrets::check_references(&self.place)?;
        match (&self.place, self.misplaced.or(self.token.as_ref().map(|_| "a token"))) {
            (Place::Stdio(_), Some(setting)) => {
                Err(format!("{setting} needs a server with a `url`"))
            }
            (Place::Stdio(program), None) if program.command.trim().is_empty() => {
                Err("`command` is empty".into())
            }
            (Place::Stdio(_), None) => Ok(()),
            (Place::Http { url, headers }, _) => match self.misplaced {
                Some(setting) => Err(format!("`{setting}` needs a server with a `command`")),
                None => http::check(url, headers, self.token.is_some()),
            },
        }
    }
}
