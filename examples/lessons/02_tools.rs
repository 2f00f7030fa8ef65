//! A tool is an async function, and its schema comes from its argument's type. It runs at most
//! once for each call, unless it is declared safe to repeat: then it is retried.
//!
//! ```sh
//! cargo run --example lesson -- 02
//! curl localhost:8080/TicketLookup/ask --json '"What is the state of ticket 41?"'
//! ```

use std::{
    io,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use outlast::{
    Agent, App, Context, Engine, Handler, Result, Retry, Tool, ToolContext, ToolError,
    model::FromEnv,
};
use schemars::JsonSchema;
use serde::Deserialize;

const ASK: Handler<String, String> = Handler::new("TicketLookup", "ask");

#[derive(Deserialize, JsonSchema)]
struct Lookup {
    /// The ticket's number.
    ticket: u32,
}

async fn lookup(_: ToolContext, Lookup { ticket }: Lookup) -> Result<&'static str, ToolError> {
    // An error from `?` is retried. One with a code of its own goes straight to the model.
    let state = query_tracker(ticket)?;
    state.ok_or_else(|| ToolError::new("not_found", "There is no such ticket."))
}

/// Stands in for a ticket tracker on a bad day: two queries in three fail.
fn query_tracker(ticket: u32) -> io::Result<Option<&'static str>> {
    static QUERIES: AtomicU32 = AtomicU32::new(0);
    println!("Querying ticket {ticket}");
    match (QUERIES.fetch_add(1, Relaxed) % 3, ticket) {
        (0 | 1, _) => Err(io::ErrorKind::ConnectionReset.into()),
        (_, 41) => Ok(Some("Open. A new printer is on order.")),
        _ => Ok(None),
    }
}

async fn ask(ctx: Context, agent: Agent, question: String) -> Result<String> {
    agent.run(&ctx, question).text().await
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let retry = Retry::attempts(5).first_delay(Duration::from_millis(50));
    let lookup = Tool::new("lookup", "Finds a ticket's state.", lookup).safe_to_repeat_with(retry);
    let agent = Agent::builder(FromEnv).tools([lookup]).build()?;
    App::new(agent).bind(ASK, ask).serve(Engine::from_env()?).await
}
