//! A handoff gives the rest of the turn to another agent, with its own instructions and tools. The
//! history carries on, and so do the first agent's hooks.
//!
//! ```sh
//! cargo run --example lesson -- 24
//! curl localhost:8080/FrontDesk/ask --json '"You overcharged me by 12 dollars."'
//! ```

use outlast::{
    Agent, App, Context, Engine, Handler, Result, Tool, ToolContext, ToolError, Verdict,
    model::FromEnv,
};
use schemars::JsonSchema;
use serde::Deserialize;

const ASK: Handler<String, String> = Handler::new("FrontDesk", "ask");

#[derive(Deserialize, JsonSchema)]
struct Credit {
    dollars: u32,
}

async fn credit(_: ToolContext, Credit { dollars }: Credit) -> Result<&'static str, ToolError> {
    println!("Credited ${dollars}");
    Ok("Credited.")
}

async fn ask(ctx: Context, agent: Agent, question: String) -> Result<String> {
    agent.run(&ctx, question).text().await
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let billing = Agent::builder(FromEnv)
        .instructions("You put billing mistakes right.")
        .tool("credit", "Credits the customer's account.", credit)
        .build()?;
    let front_desk = Agent::builder(FromEnv)
        .instructions("You greet customers, and answer simple questions.")
        .tools([Tool::handoff("toBilling", "For anything to do with money.", billing)])
        .before_tool(async |_, call| {
            Ok(match call.input["dollars"].as_f64() {
                Some(100.0..) => Verdict::reject("From $100 up, only a manager can do that."),
                _ => Verdict::Allow,
            })
        })
        .build()?;
    App::new(front_desk).bind(ASK, ask).serve(Engine::from_env()?).await
}
