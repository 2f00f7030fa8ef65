//! More than fits in the model's window. A large result is stored, and the model gets a preview and
//! the tool `readToolResult`. As the window fills, older messages give way to a summary.
//!
//! Both are on by default. The window here is small so that you can watch them work.
//!
//! ```sh
//! cargo run --example lesson -- 25
//! curl localhost:8080/LogAnalyst/ask --json '"Read the whole log. Which requests failed?"'
//! ```

use outlast::{
    Agent, App, Context, Engine, Handler, ProgressEvent, Result, ToolContext, ToolError,
    model::FromEnv,
};

const ASK: Handler<String, String> = Handler::new("LogAnalyst", "ask");

/// Makes up a log of about 12,000 tokens.
async fn fetch_log(_: ToolContext, (): ()) -> Result<String, ToolError> {
    let status = |request| if request % 300 == 0 { "FAILED" } else { "served" };
    Ok((1..=2_000)
        .map(|request| format!("request {request:04} was {}\n", status(request)))
        .collect())
}

async fn announce(ctx: Context, event: ProgressEvent) -> Result<()> {
    let ProgressEvent::Compacted { cause, .. } = event else { return Ok(()) };
    // A replay gives a listener every event again, but skips the steps that it has taken.
    let print = async move {
        println!("Compacted: {cause:?}");
        Ok(())
    };
    ctx.step("announce", print).await
}

async fn ask(ctx: Context, agent: Agent, question: String) -> Result<String> {
    agent.run(&ctx, question).on_progress(announce).text().await
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let agent = Agent::builder(FromEnv)
        .tool("fetchLog", "Gives today's request log.", fetch_log)
        .context_window(16_000)
        .preview_results_over(1_000)
        .compact_at(0.5)
        .build()?;
    App::new(agent).bind(ASK, ask).serve(Engine::from_env()?).await
}
