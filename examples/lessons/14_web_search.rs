//! `webSearch` asks Tavily, with `TAVILY_API_KEY` if you have one. Results are recorded, so after a
//! crash the answer rests on the same pages. A hook sends back a source that no search returned.
//!
//! ```sh
//! cargo run --example lesson -- 14
//! curl localhost:8080/WebResearch/answer --json '"What is new in the latest Rust release?"'
//! ```

use outlast::{
    Agent, App, Candidate, Context, Engine, Handler, Output, Result, TurnContext, Verdict,
    model::{FromEnv, Message},
    web_search::{Found, WebSearch},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const ANSWER: Handler<String, Research> = Handler::new("WebResearch", "answer");

#[derive(Serialize, Deserialize, JsonSchema)]
struct Research {
    answer: String,
    /// The addresses of the pages that it rests on.
    sources: Vec<String>,
}

async fn check_sources(cx: TurnContext, candidate: Candidate) -> Result<Verdict<Output>> {
    if candidate.is_summary {
        return Ok(Verdict::Allow);
    }
    let research: Research = candidate.output.parse()?;
    let results = cx.messages().iter().filter(|message| matches!(message, Message::Tool { .. }));
    let searches = results.flat_map(|result| serde_json::from_str::<Found>(result.text()));
    let found = Vec::from_iter(searches.flat_map(|search| search.results).map(|page| page.url));
    Ok(match research.sources.iter().find(|source| !found.contains(source)) {
        Some(source) => Verdict::reject(format!("No search returned {source}.")),
        None => Verdict::Allow,
    })
}

async fn answer(ctx: Context, agent: Agent, question: String) -> Result<Research> {
    agent.run(&ctx, question).value().await
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let agent = Agent::builder(FromEnv)
        .instructions("Search before you answer. If the search fails, say so.")
        .tools([WebSearch::from_env()?.tool()])
        // The hook reads results as the model saw them, so they must be whole.
        .without_previews()
        .after_run(check_sources)
        .build()?;
    App::new(agent).bind(ANSWER, answer).serve(Engine::from_env()?).await
}
