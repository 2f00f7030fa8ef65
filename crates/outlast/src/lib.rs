//! AI agents that survive crashes, deploys and week-long waits.
//!
//! An [`Agent`] is a model and some tools. Run it inside any handler, and each reply and each tool
//! result is recorded as it lands, so a turn that is cut off carries on where it was.
//!
//! ```no_run
//! use outlast::{Agent, App, Context, Engine, Handler, Result, ToolContext, ToolError};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Refund {
//!     order: u64,
//! }
//!
//! async fn refund(_: ToolContext, Refund { order }: Refund) -> Result<String, ToolError> {
//!     Ok(format!("Refunded order {order}."))
//! }
//!
//! const ASK: Handler<String, String> = Handler::new("Support", "ask");
//!
//! async fn ask(ctx: Context, agent: Agent, question: String) -> Result<String> {
//!     agent.run(&ctx, question).await?.into_text()
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<()> {
//!     let agent = Agent::builder("openai:gpt-5.6-luna").tool("refund", "Refunds an order.", refund).build()?;
//!     App::new(agent).bind(ASK, ask).serve(Engine::from_env()?).await
//! }
//! ```
//!
//! For a conversation that keeps its history and can be steered, see [`session`].

#![warn(missing_docs)]

mod agent;
mod log;
pub mod model;
mod run;
pub mod session;
mod tool;
pub mod trace;

pub use agent::{Agent, AgentBuilder};
pub use async_trait::async_trait;
pub use outlast_engine::*;
pub use run::{Ending, Outcome, StopCause, TurnId};
pub use session::Ask;
pub use tool::{Tool, ToolContext, ToolError};

/// Text that nothing else has had, or will. Not for handler code.
#[expect(clippy::disallowed_methods, reason = "called by steps and clients")]
fn nonce() -> String {
    format!("{:032x}", rand::random::<u128>())
}
