//! An agent as another's tool. Each task starts with no history, and all draw on the lead's budget.
//! A turn that reaches a limit is stopped, names the limit, and sums up what it has.
//!
//! ```sh
//! cargo run --example lesson -- 23
//! curl localhost:8080/TripPlanner/plan --json '"Two days each in Porto, Lyon and Ghent."'
//! ```

use std::time::Duration;

use outlast::{
    Agent, App, Budget, Context, Engine, Handler, Outcome, Result, Tool, model::FromEnv,
};

const PLAN: Handler<String, Outcome> = Handler::new("TripPlanner", "plan");

async fn plan(ctx: Context, lead: Agent, trip: String) -> Result<Outcome> {
    // Unlike `text()`, the outcome tells how the turn ended, and what the whole tree has used.
    lead.run(&ctx, trip).await
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let guide = Agent::builder(FromEnv).instructions("You are a local guide. Be brief.").build()?;
    let lead = Agent::builder(FromEnv)
        .instructions("Plan the trip. Ask a guide about each city.")
        .tools([Tool::agent("askGuide", "Asks a guide about one city.", guide)])
        .budget(Budget::new().steps(6).tokens(50_000).time(Duration::from_mins(10)))
        .build()?;
    App::new(lead).bind(PLAN, plan).serve(Engine::from_env()?).await
}
