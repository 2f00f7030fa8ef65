//! Handlers as a tool. Each call is an invocation of its own, made exactly once. The rules live in
//! the service, where no prompt can talk its way round them.
//!
//! ```sh
//! cargo run --example lesson -- 10
//! curl localhost:8080/RefundAgent/ask --json '"Refund 30 dollars of order A7. It came broken."'
//! ```

use outlast::{
    Agent, App, Context, Engine, Handler, KeyedHandler, Result, Tool, ToolError, model::FromEnv,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const ASK: Handler<String, String> = Handler::new("RefundAgent", "ask");
const GET_POLICY: KeyedHandler<Order, String> = Handler::shared("Refunds", "getPolicy");
const ISSUE_REFUND: KeyedHandler<Refund, String> = Handler::exclusive("Refunds", "issueRefund");

const DOLLARS_PER_ORDER: u32 = 50;

#[derive(Serialize, Deserialize, JsonSchema)]
struct Order {
    order: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Refund {
    order: String,
    dollars: u32,
}

async fn refundable(ctx: &Context) -> Result<u32> {
    Ok(ctx.get("refundable").await?.unwrap_or(DOLLARS_PER_ORDER))
}

async fn get_policy(ctx: Context, _: Agent, _: Order) -> Result<String> {
    Ok(format!("Up to ${} of this order can still be refunded.", refundable(&ctx).await?))
}

async fn issue_refund(ctx: Context, _: Agent, refund: Refund) -> Result<String> {
    let Some(left) = refundable(&ctx).await?.checked_sub(refund.dollars) else {
        return Err(ToolError::new("over_limit", "The policy does not allow that.").into_error());
    };
    ctx.set("refundable", &left);
    Ok(format!("Refunded ${}.", refund.dollars))
}

async fn ask(ctx: Context, agent: Agent, request: String) -> Result<String> {
    agent.run(&ctx, request).text().await
}

#[tokio::main]
pub async fn main() -> Result<()> {
    // The order is the key, so two refunds of one order cannot overlap.
    let handlers = [
        Tool::object("getPolicy", "What may be refunded.", GET_POLICY, |_, it| it.order.clone()),
        Tool::object("issueRefund", "Pays a refund.", ISSUE_REFUND, |_, it| it.order.clone()),
    ];
    let refunds = Tool::service("refunds", "The refund service.", handlers);
    App::new(Agent::builder(FromEnv).tools([refunds]).build()?)
        .bind(ASK, ask)
        .bind(GET_POLICY, get_policy)
        .bind(ISSUE_REFUND, issue_refund)
        .serve(Engine::from_env()?)
        .await
}
