//! An answer that is a Rust value. The model is given the type's schema, and an answer that does
//! not fit goes back to it.
//!
//! ```sh
//! cargo run --example lesson -- 04
//! curl localhost:8080/TicketTriage/classify --json '"I was charged twice this month!"'
//! ```

use outlast::{Agent, App, Context, Engine, Handler, Result, model::FromEnv};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const CLASSIFY: Handler<String, Triage> = Handler::new("TicketTriage", "classify");

#[derive(Serialize, Deserialize, JsonSchema)]
struct Triage {
    category: Category,
    /// From 1, which can wait, to 5, which cannot.
    #[schemars(range(min = 1, max = 5))]
    urgency: u8,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Category {
    Billing,
    Bug,
    Question,
}

async fn classify(ctx: Context, agent: Agent, ticket: String) -> Result<Triage> {
    agent.run(&ctx, ticket).value().await
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let agent = Agent::builder(FromEnv).instructions("Triage this support ticket.").build()?;
    App::new(agent).bind(CLASSIFY, classify).serve(Engine::from_env()?).await
}
