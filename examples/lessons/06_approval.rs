//! A call that waits for a person, for days if need be, and through any restart. Several can wait
//! at once. Each is decided by its id, and only once.
//!
//! ```sh
//! cargo run --example lesson -- 06
//! curl localhost:8080/TicketApproval/desk/ask --json '"Close tickets 41 and 42."' &
//! curl -X POST localhost:8080/TicketApproval/desk/status
//! curl localhost:8080/TicketApproval/desk/approve --json '{"approvalId": "...", "approved": true}'
//! ```

use outlast::{
    Agent, App, Approval, Context, Engine, Error, Handler, KeyedHandler, ProgressEvent, Result,
    Tool, ToolContext, ToolError, model::FromEnv,
};
use schemars::JsonSchema;
use serde::Deserialize;

// `ask` is shared, so that it does not hold the object while it waits for `approve`.
const ASK: KeyedHandler<String, String> = Handler::shared("TicketApproval", "ask");
const STATUS: KeyedHandler<(), Vec<Approval>> = Handler::shared("TicketApproval", "status");
const APPROVE: KeyedHandler<Choice, ()> = Handler::exclusive("TicketApproval", "approve");
const OPEN: KeyedHandler<Approval, ()> = Handler::exclusive("TicketApproval", "open").private();
const CLOSE: KeyedHandler<String, bool> = Handler::exclusive("TicketApproval", "close").private();

#[derive(Deserialize, JsonSchema)]
struct Ticket {
    number: u32,
}

async fn close_ticket(_: ToolContext, ticket: Ticket) -> Result<&'static str, ToolError> {
    println!("Closed ticket {}", ticket.number);
    Ok("Closed.")
}

async fn ask(ctx: Context, agent: Agent, request: String) -> Result<String> {
    agent.run(&ctx, request).on_progress(track).text().await
}

/// An approval also closes with no decision, as when the turn is cancelled.
async fn track(ctx: Context, event: ProgressEvent) -> Result<()> {
    match event {
        ProgressEvent::ApprovalOpened { approval } => {
            ctx.call(OPEN.key(ctx.key()), &approval).await
        }
        ProgressEvent::ApprovalClosed { approval_id, .. } => {
            ctx.call(CLOSE.key(ctx.key()), &approval_id).await.map(drop)
        }
        _ => Ok(()),
    }
}

async fn pending(ctx: &Context) -> Result<Vec<Approval>> {
    Ok(ctx.get("pending").await?.unwrap_or_default())
}

async fn open(ctx: Context, _: Agent, approval: Approval) -> Result<()> {
    ctx.set("pending", &[pending(&ctx).await?, vec![approval]].concat());
    Ok(())
}

/// Returns whether it was still waiting.
async fn close(ctx: &Context, id: &str) -> Result<bool> {
    let mut pending = pending(ctx).await?;
    let closed = pending.extract_if(.., |approval| approval.id == id).count();
    ctx.set("pending", &pending);
    Ok(closed > 0)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Choice {
    approval_id: String,
    approved: bool,
}

async fn approve(ctx: Context, _: Agent, choice: Choice) -> Result<()> {
    if !close(&ctx, &choice.approval_id).await? {
        return Err(Error::new(409, "that approval is not waiting"));
    }
    ctx.resolve_awakeable(choice.approval_id, &choice.approved);
    Ok(())
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let close_ticket = Tool::new("closeTicket", "Closes a ticket.", close_ticket).needs_approval();
    App::new(Agent::builder(FromEnv).tools([close_ticket]).build()?)
        .bind(ASK, ask)
        .bind(STATUS, async |ctx, _, ()| pending(&ctx).await)
        .bind(APPROVE, approve)
        .bind(OPEN, open)
        .bind(CLOSE, async |ctx, _, id| close(&ctx, &id).await)
        .serve(Engine::from_env()?)
        .await
}
