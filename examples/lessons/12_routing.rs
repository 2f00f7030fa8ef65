//! Classify, then route. The model picks a variant, and a `match` does the rest. To let the model
//! pass a turn on by itself, see lesson 24.
//!
//! ```sh
//! cargo run --example lesson -- 12
//! curl localhost:8080/SupportRouter/answer --json '"The app crashes when I open it."'
//! ```

use outlast::{Agent, App, Context, Engine, Handler, Result, model::FromEnv};
use schemars::JsonSchema;
use serde::Deserialize;

const ANSWER: Handler<String, String> = Handler::new("SupportRouter", "answer");

#[derive(Deserialize, JsonSchema)]
enum Topic {
    Billing,
    Technical,
    Other,
}

#[derive(Clone)]
struct Desks {
    router: Agent,
    billing: Agent,
    technical: Agent,
}

async fn answer(ctx: Context, desks: Desks, question: String) -> Result<String> {
    let desk = match desks.router.run(&ctx, &question).value().await? {
        Topic::Billing => desks.billing,
        Topic::Technical => desks.technical,
        Topic::Other => return Ok("We can help with billing and technical questions.".into()),
    };
    desk.run(&ctx, question).text().await
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let agent = |instructions| Agent::builder(FromEnv).instructions(instructions).build();
    let desks = Desks {
        router: agent("Say what this question is about.")?,
        billing: agent("You explain invoices and payments.")?,
        technical: agent("You help people fix the app, one step at a time.")?,
    };
    App::new(desks).bind(ANSWER, answer).serve(Engine::from_env()?).await
}
