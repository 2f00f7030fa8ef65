//! Images and PDFs. An `Ask` is a message with its attachments, whose types are read from their
//! content. The conversation keeps one copy of each, and later turns still show it to the model.
//!
//! ```sh
//! cargo run --example lesson -- 27
//! printf '{"message": "What is the total?", "attachments": [{"data": "%s"}]}' \
//!   "$(base64 < receipt.png | tr -d '\n')" | curl localhost:8080/Receipts/ada/ask --json @-
//! curl localhost:8080/Receipts/ada/ask --json '{"message": "And the date?"}'
//! ```

use outlast::{Agent, App, Ask, Context, Engine, Handler, KeyedHandler, Result, model::FromEnv};

const ASK: KeyedHandler<Ask, String> = Handler::exclusive("Receipts", "ask");

/// In Rust, a caller builds one with `Ask::new(text).attach(Attachment::new(name, bytes))`.
async fn ask(ctx: Context, agent: Agent, ask: Ask) -> Result<String> {
    agent.run(&ctx, ask).stored().text().await
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let agent = Agent::builder(FromEnv).instructions("You read receipts.").build()?;
    App::new(agent).bind(ASK, ask).serve(Engine::from_env()?).await
}
