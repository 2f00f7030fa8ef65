//! A task is one turn of a child, awaited by one call of its parent's.
//!
//! The call is an invocation of its own, so a parent's turn that new code takes on joins it again.
//! The parent's controller lists the tasks that are running, and stops them when its turn ends,
//! however it does.

use futures::{FutureExt, select_biased};
use outlast::{
    App, Ask, Budget, Context, Ending, Error, KeyedHandler, Outcome, Problem, Result, Spent,
    TaskReport, TurnId,
    session::{Asked, DelegatedBy, Interrupt},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::ChildSpec;
use crate::agent::{Shared, check_turn, identity::Identity, internal, reading, requests::Choices};

/// Its result is kept for a parent that is slow to come back for it.
pub(crate) const RUN_TASK: KeyedHandler<Task, TaskReport> =
    reading("runTask").keep_for(std::time::Duration::from_hours(7 * 24)).private();
const BEGIN_TASK: KeyedHandler<(Task, String), Option<Running>> = internal("startSubAgentTask");
const FINISH_TASK: KeyedHandler<Running, ()> = internal("finishSubAgentTask");
const START_TURN: KeyedHandler<Delegation, TurnId> = internal("startDelegatedTurn");
const STOP_TURN: KeyedHandler<TurnId, ()> = internal("interruptDelegatedTurn");

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Task {
    pub turn_id: TurnId,
    pub call_id: String,
    pub whom: Whom,
    pub message: Option<String>,
    pub slice: Budget,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Whom {
    New(Box<ChildSpec>),
    Existing(String),
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Running {
    pub agent_id: String,
    turn_id: TurnId,
}

#[derive(Serialize, Deserialize)]
struct Delegation {
    by: DelegatedBy,
    message: String,
    slice: Budget,
    answer_to: String,
}

pub(super) fn bind(app: App<Shared>) -> App<Shared> {
    app.bind(RUN_TASK, run)
        .bind(BEGIN_TASK, begin)
        .bind(START_TURN, start_turn)
        .bind(STOP_TURN, stop_turn)
        .bind(FINISH_TASK, async |ctx, _, finished| {
            let mut identity = Identity::load(&ctx).await?;
            identity.tasks.retain(|task| *task != finished);
            identity.save(&ctx);
            Ok(())
        })
}

impl Task {
    /// A new child's follows from the call, so nothing can create it twice.
    fn agent_id(&self, parent: &str) -> String {
        match &self.whom {
            Whom::Existing(id) => id.clone(),
            Whom::New(_) => {
                let digest = Sha256::digest(
                    json!(["sub-agent", parent, self.turn_id, self.call_id]).to_string(),
                );
                digest.iter().map(|byte| format!("{byte:02x}")).collect()
            }
        }
    }
}

async fn run(ctx: Context, shared: Shared, task: Task) -> Result<TaskReport> {
    let (mut cancelled, ctx) = (ctx.cancelled().fuse(), ctx.shielded());
    let (agent_id, answer) = (task.agent_id(ctx.key()), ctx.awakeable::<Outcome>());
    let unspent = |result| Ok(TaskReport { spent: Spent::default(), result });
    let running = match ctx
        .call(BEGIN_TASK.key(ctx.key()), &(task.clone(), answer.id().to_owned()))
        .await
    {
        Ok(Some(running)) => running,
        Ok(None) => {
            let name = if let Whom::New(spec) = &task.whom { spec.name.trim() } else { "" };
            let url = shared.workshop.link_to(&agent_id);
            let child = json!({ "agentId": agent_id, "name": name, "parentAgentId": ctx.key(), "url": url, "taskSubmitted": false });
            return unspent(Ok(child));
        }
        Err(error) => {
            return unspent(Err(Problem { code: "refused".into(), message: error.to_string() }));
        }
    };

    let mut answer = answer.fuse();
    let outcome = select_biased! {
        outcome = answer => outcome,
        _ = cancelled => {
            ctx.send(STOP_TURN.key(&agent_id), &running.turn_id);
            answer.await
        }
    };
    ctx.send(FINISH_TASK.key(ctx.key()), &running);
    // With no outcome, nobody knows what it has spent, so the error leaves the slice held.
    let lost = |error: Error| {
        Error::internal(
            json!({ "agentId": agent_id, "status": "failed", "error": error.message() })
                .to_string(),
        )
    };
    let outcome = outcome.map_err(lost)?;
    let mut told = json!({ "agentId": agent_id, "turnId": outcome.turn_id, "consumedSteering": outcome.consumed_steering });
    if let (Some(told), Value::Object(ending)) = (told.as_object_mut(), json!(outcome.ending)) {
        told.extend(ending);
    }
    let result = match outcome.ending {
        Ending::Completed { .. } => Ok(told),
        _ => Err(Problem { code: "agent_stopped".into(), message: told.to_string() }),
    };
    Ok(TaskReport { spent: outcome.spent(), result })
}

/// Returns `None` if there was only a child to create.
async fn begin(
    ctx: Context,
    shared: Shared,
    (task, answer_to): (Task, String),
) -> Result<Option<Running>> {
    let ctx = &ctx.shielded();
    let (agent_id, Task { turn_id, whom, message, slice, .. }) = (task.agent_id(ctx.key()), task);
    let tool = if matches!(whom, Whom::New(_)) { "createSubAgent" } else { "messageSubAgent" };
    let brief =
        shared.session.control(ctx, async |it| check_turn(it, &turn_id, tool).await).await?;
    if message.as_ref().is_some_and(|message| message.trim().is_empty()) {
        // Found any later, it would leave a child whose id the model was never told.
        return Err(Error::bad_request("the task is empty"));
    }
    match whom {
        Whom::New(spec) => {
            let servers = shared.workshop.server_ids();
            let servers: Vec<String> = ctx.step("servers", async { Ok(servers) }).await?;
            let (identity, config) = spec.inherit(ctx.key(), brief, &servers)?;
            super::create(ctx, &agent_id, identity, config.checked(ctx, &shared.workshop).await?)
                .await?;
        }
        Whom::Existing(_)
            if super::load(ctx).await?.iter().any(|child| child.agent_id == agent_id) => {}
        Whom::Existing(_) => return Err(Error::new(404, "you have no sub-agent with that id")),
    }
    let Some(message) = message else { return Ok(None) };

    let by = DelegatedBy { agent_id: ctx.key().into(), turn_id };
    let turn_id =
        ctx.call(START_TURN.key(&agent_id), &Delegation { by, message, slice, answer_to }).await?;
    let (running, mut identity) = (Running { agent_id, turn_id }, Identity::load(ctx).await?);
    identity.tasks.push(running.clone());
    identity.save(ctx);
    Ok(Some(running))
}

async fn start_turn(ctx: Context, shared: Shared, delegation: Delegation) -> Result<TurnId> {
    let Delegation { by, message, slice, answer_to } = delegation;
    let choices = json!(Choices { budget: Some(slice), ..Choices::default() });
    let ask = Ask::new(message).delegated_by(by).choosing(choices).answer_to(answer_to);
    // The error also discards the queueing.
    let starting = shared.session.control(&ctx, async |it| match it.ask(ask).await? {
        Asked::Start { turn_id, .. } => Ok(turn_id),
        Asked::Queue { .. } => Err(Error::new(409, "that sub-agent is busy with another task")),
    });
    starting.await
}

async fn stop_turn(ctx: Context, shared: Shared, turn_id: TurnId) -> Result<()> {
    let stopping = shared.session.control(&ctx, async |it| {
        if it.status().is_live && it.status().turn_id == Some(turn_id) {
            let reason = "The agent that gave you this task no longer needs it.".into();
            it.interrupt(Interrupt { reason, message: None }).await?;
        }
        Ok(())
    });
    stopping.await
}

pub(crate) fn stop_tasks(ctx: &Context, mut identity: Identity) {
    if !identity.tasks.is_empty() {
        identity
            .tasks
            .drain(..)
            .for_each(|task| drop(ctx.send(STOP_TURN.key(task.agent_id), &task.turn_id)));
        identity.save(ctx);
    }
}
