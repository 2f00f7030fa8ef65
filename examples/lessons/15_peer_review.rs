//! Agents as services that call one another: a draft, two reviews side by side, and one revision.
//! On Restate each could be deployed and scaled by itself.
//!
//! ```sh
//! cargo run --example lesson -- 15
//! curl localhost:8080/PeerReview/answer --json '"How does a write-ahead log work?"'
//! ```

use outlast::{Agent, App, Context, Engine, Handler, Result, model::FromEnv};
use serde::{Deserialize, Serialize};

const ANSWER: Handler<String, String> = Handler::new("PeerReview", "answer");
const WRITE: Handler<String, String> = Handler::new("PeerAuthor", "write");
const REVIEW: Handler<Submission, String> = Handler::new("PeerReviewer", "review");

#[derive(Serialize, Deserialize)]
struct Submission {
    text: String,
    focus: String,
}

async fn answer(ctx: Context, _: Agent, question: String) -> Result<String> {
    let draft = ctx.call(WRITE, &question).await?;
    let text = format!("Question: {question}\n\nDraft: {draft}");

    // A call starts when it is made, so these two overlap.
    let [accuracy, clarity] = ["accuracy", "clarity"]
        .map(|focus| ctx.call(REVIEW, &Submission { text: text.clone(), focus: focus.into() }));
    let reviews = format!("On accuracy: {}\n\nOn clarity: {}", accuracy.await?, clarity.await?);

    ctx.call(WRITE, &format!("{text}\n\n{reviews}\n\nWrite the final answer.")).await
}

async fn write(ctx: Context, agent: Agent, brief: String) -> Result<String> {
    agent.run(&ctx, brief).text().await
}

async fn review(ctx: Context, agent: Agent, submission: Submission) -> Result<String> {
    let instructions = format!("Review the draft for {} alone. Be brief.", submission.focus);
    agent.run(&ctx, submission.text).with(|agent| agent.instructions(instructions)).text().await
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let agent = Agent::builder(FromEnv).instructions("Explain things to an engineer.").build()?;
    let app = App::new(agent).bind(ANSWER, answer).bind(WRITE, write).bind(REVIEW, review);
    app.serve(Engine::from_env()?).await
}
