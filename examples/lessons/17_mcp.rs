//! An MCP server's tools. The agent finds the ones it needs with `searchTools`, and a handler calls
//! one as a step, with no model. The server starts when it is first needed, and every turn shares it.
//!
//! ```sh
//! npm install --global @modelcontextprotocol/server-filesystem
//! DOCS_DIR=docs cargo run --example lesson -- 17
//! curl localhost:8080/DocsGuide/ask --json '"How do I take a backup?"'
//! curl -X POST localhost:8080/DocsGuide/contents
//! ```

use outlast::{
    Agent, App, Context, Engine, Handler, Result,
    mcp::{Mcp, Server},
    model::FromEnv,
};
use serde_json::json;

const ASK: Handler<String, String> = Handler::new("DocsGuide", "ask");
const CONTENTS: Handler<(), String> = Handler::new("DocsGuide", "contents");

async fn ask(ctx: Context, (agent, _): (Agent, Mcp), question: String) -> Result<String> {
    agent.run(&ctx, question).text().await
}

async fn contents(ctx: Context, (_, mcp): (Agent, Mcp), _: ()) -> Result<String> {
    mcp.call(&ctx, "docs", "list_directory", &json!({ "path": "." })).await
}

#[tokio::main]
pub async fn main() -> Result<()> {
    // The server can write files too, but the agent is not given those tools.
    let docs = Server::stdio("docs", "mcp-server-filesystem")
        .args(["${DOCS_DIR:-docs}"])
        .only_tools(["list_directory", "read_text_file"]);
    let mcp = Mcp::new([docs])?;
    let agent = Agent::builder(FromEnv)
        .instructions("Answer from the files of the docs server, and name the file.")
        .mcp(mcp.clone())
        .build()?;
    App::new((agent, mcp)).bind(ASK, ask).bind(CONTENTS, contents).serve(Engine::from_env()?).await
}
