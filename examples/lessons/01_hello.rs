//! An agent inside a handler. Each reply is recorded, so a turn carries on after a crash.
//!
//! ```sh
//! cargo run --example lesson -- 01
//! curl localhost:8080/Hello/ask --json '"Why is the sky blue?"'
//! ```

use outlast::{Agent, App, Context, Engine, Handler, Result, model::FromEnv};

const ASK: Handler<String, String> = Handler::new("Hello", "ask");

async fn ask(ctx: Context, agent: Agent, question: String) -> Result<String> {
    agent.run(&ctx, question).text().await
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let agent = Agent::builder(FromEnv).instructions("Answer in one sentence.").build()?;
    App::new(agent).bind(ASK, ask).serve(Engine::from_env()?).await
}
