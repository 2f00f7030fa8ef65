//! Two agents in an ordinary loop: one writes and one reviews, for three rounds at most. The writer
//! keeps its conversation, and the reviewer sees each draft afresh.
//!
//! ```sh
//! cargo run --example lesson -- 05
//! curl localhost:8080/CodeReview/generate --json '"The median of a slice of f64, in Rust."'
//! ```

use outlast::{Agent, App, Context, Conversation, Engine, Handler, Result, model::FromEnv};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const GENERATE: Handler<String, Reviewed> = Handler::new("CodeReview", "generate");
const MAX_ROUNDS: u32 = 3;

#[derive(Clone)]
struct Team {
    writer: Agent,
    reviewer: Agent,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Review {
    approved: bool,
    /// What must change, if anything.
    feedback: String,
}

#[derive(Serialize)]
struct Reviewed {
    code: String,
    review: Review,
    rounds: u32,
}

async fn generate(ctx: Context, team: Team, task: String) -> Result<Reviewed> {
    let (mut drafts, mut request, mut rounds) = (Conversation::default(), task.clone(), 0);
    loop {
        rounds += 1;
        let code = team.writer.run(&ctx, request).continuing(&mut drafts).text().await?;
        let submission = format!("Task: {task}\n\nCode:\n{code}");
        let review: Review = team.reviewer.run(&ctx, submission).value().await?;
        if review.approved || rounds == MAX_ROUNDS {
            return Ok(Reviewed { code, review, rounds });
        }
        request = format!("Revise it. The reviewer says: {}", review.feedback);
    }
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let agent = |instructions| Agent::builder(FromEnv).instructions(instructions).build();
    let team = Team {
        writer: agent("Write the code that is asked for. Reply with the code alone.")?,
        reviewer: agent("Review the code. Approve it only if it is right in every edge case.")?,
    };
    App::new(team).bind(GENERATE, generate).serve(Engine::from_env()?).await
}
