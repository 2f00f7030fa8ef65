//! A turn that must end with a value. Prose does not end it: the model has to call `finish`, or a
//! tool that ends the turn, whose output is then the answer.
//!
//! ```sh
//! cargo run --example lesson -- 26
//! curl localhost:8080/ExpenseCheck/decide --json '"Team dinner, 640 dollars, no receipt."'
//! ```

use outlast::{
    Agent, App, Context, Engine, Handler, Result, Tool, ToolContext, ToolError, model::FromEnv,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const DECIDE: Handler<String, Ruling> = Handler::new("ExpenseCheck", "decide");

#[derive(Serialize, Deserialize, JsonSchema)]
struct Ruling {
    pay: bool,
    reason: String,
}

#[derive(Deserialize, JsonSchema)]
struct Escalate {
    /// What a person should look into.
    doubt: String,
}

async fn escalate(_: ToolContext, Escalate { doubt }: Escalate) -> Result<Ruling, ToolError> {
    println!("For the finance team: {doubt}");
    Ok(Ruling { pay: false, reason: "The finance team will be in touch.".into() })
}

async fn decide(ctx: Context, agent: Agent, claim: String) -> Result<Ruling> {
    agent.run(&ctx, claim).value().await
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let agent = Agent::builder(FromEnv)
        .instructions("Pay work expenses of up to $200 that have a receipt. Escalate larger ones.")
        .tools([Tool::new("escalate", "Passes the claim to a person.", escalate).ends_turn()])
        .require_finish()
        .build()?;
    App::new(agent).bind(DECIDE, decide).serve(Engine::from_env()?).await
}
