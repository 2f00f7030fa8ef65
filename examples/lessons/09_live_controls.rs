//! A stored conversation whose running turn can be steered, interrupted and asked for approvals.
//! The turn holds its object, so a second one keeps track of it and puts the controls in order.
//!
//! A steer that comes just as the turn ends is too late for it. The ready session of lesson 29
//! keeps that one for the next turn.
//!
//! ```sh
//! cargo run --example lesson -- 09
//! curl localhost:8080/AiSession/ada/doTurn --json '"Wait a minute, then deploy the API."' &
//! curl localhost:8080/AiSession/ada/steer --json '"Do not wait. Deploy the website too."'
//! curl -X POST localhost:8080/AiSession/ada/status
//! curl localhost:8080/AiSession/ada/approve --json '{"approvalId": "...", "approved": true}'
//! curl localhost:8080/AiSession/ada/interrupt --json '"That will do."'
//! curl localhost:8080/AiSession/ada/history --json '{}'
//! ```

use outlast::{
    Agent, App, Approval, Context, Engine, Error, Handler, InvocationId, KeyedHandler, Outcome,
    ProgressEvent, Result, Tool, ToolContext, ToolError,
    model::FromEnv,
    session::{History, ReadHistory, read_history},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const DO_TURN: KeyedHandler<String, Outcome> = Handler::exclusive("AiSession", "doTurn");
const HISTORY: KeyedHandler<ReadHistory, History> = Handler::shared("AiSession", "history");
const STATUS: KeyedHandler<(), Option<Turn>> = Handler::shared("AiSession", "status");
const STEER: KeyedHandler<String, ()> = Handler::shared("AiSession", "steer");
const INTERRUPT: KeyedHandler<String, ()> = Handler::shared("AiSession", "interrupt");
const APPROVE: KeyedHandler<Choice, ()> = Handler::shared("AiSession", "approve");

const SET: KeyedHandler<Option<Turn>, ()> = Handler::exclusive("AiTurn", "set").private();
const GET: KeyedHandler<(), Option<Turn>> = Handler::shared("AiTurn", "get").private();
const APPLY: KeyedHandler<Control, ()> = Handler::exclusive("AiTurn", "apply").private();

/// The turn that is running.
#[derive(Serialize, Deserialize)]
struct Turn {
    invocation: InvocationId,
    steers: u64,
    approvals: Vec<Approval>,
}

#[derive(Serialize, Deserialize)]
enum Control {
    Steer(String),
    Interrupt(String),
    Decide(Choice),
    Opened(Approval),
    Closed(String),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Choice {
    approval_id: String,
    approved: bool,
}

async fn do_turn(ctx: Context, agent: Agent, message: String) -> Result<Outcome> {
    let turn = Turn { invocation: ctx.invocation_id().clone(), steers: 0, approvals: Vec::new() };
    ctx.call(SET.key(ctx.key()), &Some(turn)).await?;
    let run = agent.run(&ctx, message).stored().on_progress(track);
    let outcome = run.steering_signal("steer").interrupt_signal("interrupt").await;
    ctx.call(SET.key(ctx.key()), &None).await?;
    outcome
}

async fn track(ctx: Context, event: ProgressEvent) -> Result<()> {
    match event {
        ProgressEvent::ApprovalOpened { approval } => control(ctx, Control::Opened(approval)).await,
        ProgressEvent::ApprovalClosed { approval_id: id, .. } => {
            control(ctx, Control::Closed(id)).await
        }
        _ => Ok(()),
    }
}

async fn control(ctx: Context, control: Control) -> Result<()> {
    ctx.call(APPLY.key(ctx.key()), &control).await
}

async fn set(ctx: Context, _: Agent, turn: Option<Turn>) -> Result<()> {
    match turn {
        Some(turn) => ctx.set("turn", &turn),
        None => ctx.clear("turn"),
    }
    Ok(())
}

async fn apply(ctx: Context, _: Agent, control: Control) -> Result<()> {
    let mut turn: Turn = ctx.get("turn").await?.ok_or(Error::new(409, "no turn is running"))?;
    match control {
        Control::Steer(message) => {
            // A signal's name carries one value, so each steer has the next number.
            ctx.send_signal(&turn.invocation, format!("steer{}", turn.steers), &message);
            turn.steers += 1;
        }
        Control::Interrupt(reason) => ctx.send_signal(&turn.invocation, "interrupt", &reason),
        Control::Decide(Choice { approval_id, approved }) => {
            let waiting = turn.approvals.iter().position(|approval| approval.id == approval_id);
            turn.approvals.remove(waiting.ok_or(Error::new(409, "that approval is not waiting"))?);
            ctx.resolve_awakeable(approval_id, &approved);
        }
        Control::Opened(approval) => turn.approvals.push(approval),
        Control::Closed(id) => turn.approvals.retain(|approval| approval.id != id),
    }
    ctx.set("turn", &turn);
    Ok(())
}

#[derive(Deserialize, JsonSchema)]
struct Deploy {
    service: String,
}

async fn deploy(_: ToolContext, Deploy { service }: Deploy) -> Result<&'static str, ToolError> {
    println!("Deployed {service}");
    Ok("Deployed.")
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let deploy = Tool::new("deploy", "Deploys a service.", deploy).needs_approval();
    let tools = [deploy, Tool::sleep(), Tool::cancel_operation()];
    App::new(Agent::builder(FromEnv).tools(tools).build()?)
        .bind(DO_TURN, do_turn)
        .bind(HISTORY, async |ctx, _, page| read_history(&ctx, page).await)
        .bind(STATUS, |ctx, _, ()| ctx.call(GET.key(ctx.key()), &()))
        .bind(STEER, |ctx, _, message| control(ctx, Control::Steer(message)))
        .bind(INTERRUPT, |ctx, _, reason| control(ctx, Control::Interrupt(reason)))
        .bind(APPROVE, |ctx, _, choice| control(ctx, Control::Decide(choice)))
        .bind(SET, set)
        .bind(GET, |ctx, _, ()| ctx.get("turn"))
        .bind(APPLY, apply)
        .serve(Engine::from_env()?)
        .await
}
