//! A durable tool is handler code: it can sleep for days and call other tools. In the background,
//! it leaves the model free to go on, or to cancel it. The turn ends once nothing is pending.
//!
//! ```sh
//! cargo run --example lesson -- 22
//! curl localhost:8080/Reminders/ask --json '"In 20 seconds, remind me to stretch."'
//! ```

use std::time::Duration;

use outlast::{
    Agent, App, CallContext, Context, Engine, Handler, Result, Tool, ToolContext, ToolError,
    model::FromEnv,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const ASK: Handler<String, String> = Handler::new("Reminders", "ask");

#[derive(Serialize, Deserialize, JsonSchema)]
struct Notify {
    text: String,
}

async fn notify(_: ToolContext, Notify { text }: Notify) -> Result<&'static str, ToolError> {
    println!("Notification: {text}");
    Ok("Delivered.")
}

#[derive(Deserialize, JsonSchema)]
struct Remind {
    text: String,
    /// How long from now.
    seconds: u32,
}

async fn remind(cx: CallContext, Remind { text, seconds }: Remind) -> Result<String, ToolError> {
    cx.sleep(Duration::from_secs(seconds.into())).await?;
    // A nested call passes the same hooks, approvals and budget as one of the model's own.
    cx.call_tool("notify", &Notify { text }).await
}

async fn ask(ctx: Context, agent: Agent, request: String) -> Result<String> {
    agent.run(&ctx, request).text().await
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let remind = Tool::durable("remind", "Notifies the user later.", remind).background();
    let agent = Agent::builder(FromEnv)
        .tool("notify", "Notifies the user now.", notify)
        .tools([remind, Tool::cancel_operation()])
        .build()?;
    App::new(agent).bind(ASK, ask).serve(Engine::from_env()?).await
}
