//! An agent that you already have, as a durable step. Each stage's answer is recorded, so a crash
//! loses at most the stage that was running. An error that Hermes prints is never taken for an answer.
//!
//! It needs Hermes (`pip install hermes-agent`), set up with a model. For any other program, use
//! `OutsideAgent::command(["my-agent", "--ask={prompt}"])`.
//!
//! ```sh
//! cargo run --example lesson -- 31
//! curl localhost:8080/Essay/write --json '"Why bridges hum"'
//! ```

use std::time::Duration;

use outlast::{
    App, Context, Engine, Handler, Result,
    outside::{Hermes, OutsideAgent},
};

const WRITE: Handler<String, String> = Handler::new("Essay", "write");

async fn write(ctx: Context, hermes: OutsideAgent, topic: String) -> Result<String> {
    let outline = hermes.run(&ctx, "outline", format!("Outline an essay on: {topic}")).await?.text;
    Ok(hermes.run(&ctx, "essay", format!("Write it from this outline: {outline}")).await?.text)
}

#[tokio::main]
pub async fn main() -> Result<()> {
    // By default it has no tool that touches anything, so a second attempt does no harm.
    let hermes = OutsideAgent::hermes(Hermes::default())?;
    let hermes = hermes.timeout(Duration::from_mins(10)).attempts(2);
    App::new(hermes).bind(WRITE, write).serve(Engine::from_env()?).await
}
