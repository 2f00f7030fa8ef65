//! The model writes JavaScript that calls its tools. Here that is a hundred lookups in one step,
//! and only the total enters its context. Each call is still recorded, checked and counted.
//!
//! With `code_mode()` in place of `programs()`, that is its only way to call tools.
//!
//! ```sh
//! cargo run --example lesson -- 20
//! curl localhost:8080/Bookkeeper/ask --json '"What do invoices 1 to 100 come to, unpaid ones only?"'
//! ```

use outlast::{
    Agent, App, Context, Engine, Handler, Result, Tool, ToolContext, ToolError, model::FromEnv,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const ASK: Handler<String, String> = Handler::new("Bookkeeper", "ask");

#[derive(Deserialize, JsonSchema)]
struct Lookup {
    number: u32,
}

#[derive(Serialize)]
struct Invoice {
    cents: u64,
    paid: bool,
}

async fn invoice(_: ToolContext, Lookup { number }: Lookup) -> Result<Invoice, ToolError> {
    Ok(Invoice { cents: 100 * u64::from(number), paid: number % 10 != 0 })
}

async fn ask(ctx: Context, agent: Agent, question: String) -> Result<String> {
    agent.run(&ctx, question).text().await
}

#[tokio::main]
pub async fn main() -> Result<()> {
    // A program is written before any result is seen, so the description gives their shape.
    let invoice = Tool::new("invoice", "One invoice, as {cents, paid}.", invoice).safe_to_repeat();
    let agent = Agent::builder(FromEnv).tools([invoice]).programs().build()?;
    App::new(agent).bind(ASK, ask).serve(Engine::from_env()?).await
}
