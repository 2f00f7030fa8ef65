//! MCP: against the official servers, and against ones that misbehave as real ones do.

mod authorization;
mod catalogues;
mod conformance;
mod faults;
mod official;
mod processes;
pub mod remote;
mod service;
mod settings;

use std::path::PathBuf;

use outlast::{
    Agent, AgentBuilder, App, Context, Error, Handler, ToolError,
    mcp::{Mcp, Server, ToolInfo},
    testing::Script,
};
use serde_json::{Value, json};

use crate::support::{Backend, app::Served, process::tools};

const ASK: Handler<(), String> = Handler::new("Mcp", "ask");
const LIST: Handler<String, Vec<ToolInfo>> = Handler::new("Mcp", "list");
const CALL: Handler<(String, String, Value), Value> = Handler::new("Mcp", "call");

/// A handler that runs a turn, one that lists a server's tools, and one that calls a tool.
fn app(agent: AgentBuilder, mcp: &Mcp) -> App<Mcp> {
    let agent = agent.build().unwrap();
    App::new(mcp.clone())
        .bind(ASK, move |ctx: Context, _, ()| {
            let agent = agent.clone();
            async move { agent.run(&ctx, "Go").text().await }
        })
        .bind(LIST, async |ctx: Context, mcp: Mcp, server: String| mcp.list(&ctx, &server).await)
        .bind(CALL, async |ctx: Context, mcp: Mcp, (server, tool, arguments)| {
            mcp.call(&ctx, &server, &tool, &arguments).await
        })
}

/// An agent that is shown every tool of these servers.
struct Rig {
    served: Served,
    mcp: Mcp,
    model: Script,
}

impl Rig {
    async fn new(servers: impl IntoIterator<Item = Server>) -> Self {
        Self::on(Backend::Sqlite, servers).await
    }

    async fn on(backend: Backend, servers: impl IntoIterator<Item = Server>) -> Self {
        let (mcp, model) = (shown(servers), Script::new());
        let app = app(Agent::builder(model.clone()).mcp(mcp.clone()), &mcp);
        Self { served: Served::start(backend, app).await, mcp, model }
    }

    /// Crashes, and starts again with these servers and no connections.
    async fn restart(&mut self, servers: impl IntoIterator<Item = Server>) {
        self.mcp = shown(servers);
        let agent = Agent::builder(self.model.clone()).mcp(self.mcp.clone());
        self.served.restart(app(agent, &self.mcp)).await;
    }

    /// Runs a turn in which the model makes these calls, one after another. Returns what it got.
    async fn turn(&self, calls: &[(&str, Value)]) -> Vec<String> {
        self.script(calls);
        let before = self.model.requests().len();
        assert_eq!(self.served.call(ASK, &()).await.unwrap(), "Done.");
        self.model.requests()[before + 1..].iter().map(|seen| seen.results().concat()).collect()
    }

    fn script(&self, calls: &[(&str, Value)]) {
        let call = |model: Script, (name, input): &(&str, Value)| model.calls(name, input.clone());
        drop(calls.iter().fold(self.model.clone(), call).says("Done."));
    }

    async fn call(&self, server: &str, tool: &str, arguments: Value) -> Result<Value, Error> {
        self.served.call(CALL, &(server.into(), tool.into(), arguments)).await
    }

    async fn failure(&self, server: &str, tool: &str) -> ToolError {
        self.call(server, tool, json!({})).await.unwrap_err().into()
    }

    fn offered(&self) -> Vec<String> {
        let names = self.model.last_request().tools.into_iter().map(|tool| tool.name);
        names.filter(|name| name.starts_with("mcp__")).collect()
    }

    /// What the model was last told about the servers.
    fn note(&self) -> String {
        let seen = self.model.last_request();
        let mut texts = seen.messages.iter().map(|message| message.text());
        texts.rfind(|text| text.contains("MCP servers")).unwrap().to_owned()
    }
}

fn shown(servers: impl IntoIterator<Item = Server>) -> Mcp {
    Mcp::new(servers.into_iter().map(Server::always_shown)).unwrap()
}

/// The program of one of the official servers.
fn official(name: &str) -> String {
    let path = format!("node_modules/@modelcontextprotocol/server-{name}/dist/index.js");
    tools().join(path).display().to_string()
}

fn odd_server() -> String {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../tests/mcp/odd_server.mjs");
    path.display().to_string()
}

async fn is_running(pid: &Value) -> bool {
    let mut ps = tokio::process::Command::new("ps");
    let state = ps.args(["-o", "stat=", "-p", &pid.to_string()]).output().await.unwrap().stdout;
    state.trim_ascii().first().is_some_and(|state| *state != b'Z')
}
