//! A conversation for each key. An object's exclusive handlers run one at a time, so turns never
//! interleave. Restart the program between the two requests, and it still remembers.
//!
//! ```sh
//! cargo run --example lesson -- 03
//! curl localhost:8080/ChatSession/ada/ask --json '"My cat is called Turing."'
//! curl localhost:8080/ChatSession/ada/ask --json '"What is my cat called?"'
//! ```

use outlast::{Agent, App, Context, Engine, Handler, KeyedHandler, Result, model::FromEnv};

const ASK: KeyedHandler<String, String> = Handler::exclusive("ChatSession", "ask");

async fn ask(ctx: Context, agent: Agent, message: String) -> Result<String> {
    agent.run(&ctx, message).stored().text().await
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let agent = Agent::builder(FromEnv).build()?;
    App::new(agent).bind(ASK, ask).serve(Engine::from_env()?).await
}
