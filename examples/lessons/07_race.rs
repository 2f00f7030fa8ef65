//! Agents race, and the first to succeed wins. Winning does not stop the others, so they are
//! interrupted and then awaited: none of their work outlives the handler.
//!
//! ```sh
//! cargo run --example lesson -- 07
//! curl localhost:8080/RacingAgents/answer --json '"Is 1001 prime?"'
//! ```

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use outlast::{Agent, App, Context, Ending, Engine, Error, Handler, Result, Stop, model::FromEnv};
use serde::Serialize;

const ANSWER: Handler<String, Race> = Handler::new("RacingAgents", "answer");

#[derive(Serialize)]
struct Race {
    answer: String,
    losers: Vec<Ending>,
}

async fn answer(ctx: Context, racers: Vec<Agent>, question: String) -> Result<Race> {
    // Only this handler requests it, so a replay does at the same point.
    let won = Stop::default();
    let mut runs = FuturesUnordered::new();
    for agent in &racers {
        let reason = won.requested().map(|()| "Another agent answered first.".to_owned());
        runs.push(agent.run(&ctx, &question).interrupted_by(reason));
    }

    let (mut answer, mut losers) = (None, Vec::new());
    while let Some(outcome) = runs.next().await {
        match outcome.map_or_else(Ending::from, |outcome| outcome.ending) {
            Ending::Completed { response, .. } if answer.is_none() => {
                answer = Some(response);
                won.request();
            }
            ending => losers.push(ending),
        }
    }
    let answer = answer.ok_or_else(|| Error::internal(format!("nobody answered: {losers:?}")))?;
    Ok(Race { answer, losers })
}

#[tokio::main]
pub async fn main() -> Result<()> {
    // Nobody reads a loser's summary, so none is paid for.
    let racer = |style| Agent::builder(FromEnv).instructions(style).never_sum_up().build();
    let racers = vec![racer("Answer at once.")?, racer("Work it out step by step.")?];
    App::new(racers).bind(ANSWER, answer).serve(Engine::from_env()?).await
}
