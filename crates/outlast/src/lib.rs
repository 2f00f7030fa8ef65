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
//!     agent.run(&ctx, question).text().await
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

pub mod ag_ui;
mod agent;
mod approval;
mod asking;
mod budget;
mod compaction;
mod context;
mod conversation;
mod delegation;
pub mod discovery;
mod events;
mod hooks;
pub mod live;
mod log;
#[cfg(feature = "mcp")]
pub mod mcp;
pub mod model;
mod output;
#[cfg(feature = "sandbox")]
pub mod outside;
#[cfg(feature = "programs")]
mod program;
mod run;
#[cfg(feature = "sandbox")]
pub mod sandbox;
mod schema;
pub mod search;
#[cfg(any(feature = "mcp", feature = "sandbox"))]
mod secrets;
pub mod session;
pub mod skills;
mod sources;
#[cfg(feature = "testing")]
pub mod testing;
mod text;
mod tool;
pub mod trace;
pub mod web_search;

pub use agent::{Agent, AgentBuilder};
pub use approval::{Approval, Decision, Question};
pub use async_trait::async_trait;
pub use budget::{Budget, Spent};
pub use compaction::CompactionCause;
pub use context::{CallContext, ToolContext, TurnContext};
pub use conversation::{Conversation, ConversationStore};
pub use delegation::RunsAgents;
pub use events::ProgressEvent;
pub use hooks::{Candidate, Plan, ToolUse, Verdict};
pub use outlast_engine::*;
pub use run::{Ending, Outcome, Run, StopCause, TurnId};
pub use session::{Ask, Steer};
pub use sources::Toolset;
pub use text::fenced;
use text::{counted, hex, millis, nonce};
pub use tool::{Output, Problem, TaskReport, Tool, ToolError};
