//! The tools of MCP servers, over stdio or Streamable HTTP. It needs the feature `mcp`.
//!
//! ```
//! use outlast::{Agent, mcp::{Mcp, Server}};
//!
//! let mcp = Mcp::new([
//!     Server::stdio("files", "mcp-server-filesystem").args(["/srv/reports"]),
//!     Server::http("crm", "https://crm.example/mcp").token_from_env("CRM_TOKEN").needs_approval(),
//! ])?;
//! let agent = Agent::builder("ollama:qwen3").mcp(mcp).build()?;
//! # Ok::<(), outlast::Error>(())
//! ```
//!
//! Each turn lists the servers' tools in one step. A server that is dead, slow or wrong costs only
//! its own tools, and the model is told. A call is sent at most once, unless its server says that the
//! tool only reads or is idempotent. Secrets are read inside steps, and are taken out of whatever a
//! server says before it is recorded.
//!
//! A server is trusted to describe its own tools truthfully. A stdio server is not sandboxed.

mod authorization;
mod call;
mod catalogue;
mod config;
mod connection;
mod failure;
mod http;
mod output;
mod pool;
mod schema;
mod secrets;
mod server;
mod stdio;
mod toolset;

use std::{collections::BTreeMap, sync::Arc};

use futures::future::join_all;
use outlast_engine::{Context, Error, Result};
use serde::{Serialize, de::DeserializeOwned};

pub use self::{
    authorization::Refusal,
    catalogue::ToolInfo,
    server::{Protocol, Server},
};
use self::{
    call::Call,
    pool::{Caller, Link},
};
use crate::{AgentBuilder, Output, ToolError, Toolset, TurnContext};

/// Some MCP servers, and the connections to them. Its clones share those.
///
/// Nothing is started or contacted until it is needed.
#[derive(Clone, Default)]
#[must_use]
pub struct Mcp {
    links: BTreeMap<String, Link>,
}

impl Mcp {
    /// These servers. It fails if one is wrongly described, or if two have one id.
    pub fn new(servers: impl IntoIterator<Item = Server>) -> Result<Self> {
        let mut links = BTreeMap::new();
        for server in servers {
            let wrong = |why| Error::bad_request(format!("the MCP server `{}`: {why}", server.id));
            server.check().map_err(wrong)?;
            if links.contains_key(&server.id) {
                return Err(wrong("`id` is that of another server too".into()));
            }
            links.insert(server.id.clone(), Link::new(server));
        }
        Ok(Self { links })
    }

    /// Its servers, in the order of their ids.
    pub fn servers(&self) -> impl Iterator<Item = &Server> {
        self.links.values().map(|link| &*link.server)
    }

    /// Keeps only the servers whose ids pass `keep`. See [`tools`](Self::tools).
    pub fn only_servers(mut self, keep: impl Fn(&str) -> bool) -> Self {
        self.links.retain(|id, _| keep(id));
        self
    }

    /// Narrows one server to these tools, by its own names for them. With none left, the server is
    /// left out. An unknown server or tool is ignored.
    pub fn only_tools(
        mut self,
        server: &str,
        tools: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        if let Some(link) = self.links.get_mut(server) {
            link.server = Arc::new(Server::clone(&link.server).only_tools(tools));
        }
        self.links.retain(|_, link| link.server.offers_tools());
        self
    }

    /// Every server's tools for this turn, and a note that tells the model which servers answered.
    ///
    /// [`AgentBuilder::mcp`] calls this. Call it yourself to choose for each turn:
    ///
    /// ```
    /// # use outlast::{Agent, mcp::Mcp};
    /// # let mcp = Mcp::default();
    /// let agent = Agent::builder("ollama:qwen3").tools_from(move |cx| {
    ///     let mcp = match cx.key() {
    ///         "admin" => mcp.clone(),
    ///         _ => mcp.clone().only_servers(|id| id == "crm").only_tools("crm", ["find"]),
    ///     };
    ///     async move { mcp.tools(&cx).await }
    /// });
    /// ```
    pub async fn tools(&self, cx: &TurnContext) -> Result<Toolset> {
        toolset::for_turn(cx, &self.links).await
    }

    /// One server's tools, in the order of their names, as a step.
    pub async fn list(&self, ctx: &Context, server: &str) -> Result<Vec<ToolInfo>> {
        let links = BTreeMap::from([(server.to_owned(), self.link(server)?.clone())]);
        let listed = catalogue::record(ctx, &links, &Caller::handler(ctx)).await?;
        let catalogues = listed.into_values().collect::<Result<Vec<_>, _>>();
        let catalogues = catalogues.map_err(|it| it.for_tool(server, true).into_error())?;
        Ok(catalogues.into_iter().flat_map(|it| it.tools).map(|entry| entry.info).collect())
    }

    /// Calls a tool from a handler, as one step and with no model. `tool` is the server's own name
    /// for it. Nobody is asked for approval.
    ///
    /// The result is read as an `O`: a `String` for text, or your own type for JSON. An error
    /// converts to a [`ToolError`] with its code, such as `outcome_unknown`.
    ///
    /// ```
    /// use {outlast::{Context, Result, mcp::Mcp}, serde_json::json};
    ///
    /// async fn announce(ctx: Context, mcp: Mcp, text: String) -> Result<String> {
    ///     mcp.call(&ctx, "chat", "post_message", &json!({ "channel": "news", "text": text })).await
    /// }
    /// ```
    pub async fn call<O: DeserializeOwned>(
        &self,
        ctx: &Context,
        server: &str,
        tool: &str,
        arguments: &(impl Serialize + Sync),
    ) -> Result<O> {
        let call = Call {
            link: self.link(server).cloned().map_err(|_| failure::Failure::not_configured()),
            server: server.to_owned(),
            tool: tool.to_owned(),
            arguments: serde_json::to_value(arguments)?,
            caller: Caller::handler(ctx),
            idempotency_key: format!("{}:{:016x}", ctx.invocation_id(), ctx.random::<u64>()),
            is_repeatable: None,
        };
        read(&call.in_steps(ctx).await?)
    }

    /// Ends every session and stops every process, and waits for that. Dropping the last clone does
    /// the same without waiting. A later call connects again.
    pub async fn close(&self) {
        join_all(self.links.values().map(Link::close)).await;
    }

    fn link(&self, id: &str) -> Result<&Link> {
        self.links.get(id).ok_or_else(|| Error::new(404, format!("there is no MCP server `{id}`")))
    }
}

/// Many servers send their JSON as text, and some send their text as JSON too.
fn read<O: DeserializeOwned>(result: &serde_json::Value) -> Result<O> {
    let output = Output::new(result).map_err(ToolError::into_error)?;
    let the_other_way = || Output::of(output.text(), !output.is_json()).parse();
    output.parse().or_else(|error| the_other_way().map_err(|_| error))
}

impl AgentBuilder {
    /// Adds the tools of these servers, as they are at the start of each turn.
    pub fn mcp(self, mcp: Mcp) -> Self {
        if mcp.links.is_empty() {
            return self;
        }
        self.tools_from(move |cx| {
            let mcp = mcp.clone();
            async move { mcp.tools(&cx).await }
        })
    }
}
