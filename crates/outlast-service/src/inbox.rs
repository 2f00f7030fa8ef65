//! The inbox: every approval that waits for a person, an agent's or a task's. Each stays with its
//! owner, and the first decision wins.

use std::time::Duration;

use futures::future::try_join_all;
use outlast::{
    App, Approval, Context, Handler, Result,
    session::{Resolution, ResolveApproval},
};
use serde::{Deserialize, Serialize};

use crate::{
    AGENT,
    agent::{Shared, approvals::APPROVALS},
    index::{Activity, ListAgents, MAX_LIMIT, first_ids},
    tasks::gate,
};

/// Every approval that waits, each with its owner: those of up to 1,000 agents, and then the tasks'.
pub const INBOX: Handler<(), Vec<Item>> =
    Handler::new("Agents", "approvals").never_park().keep_for(Duration::ZERO);
/// Decides one, whoever owns it.
pub const DECIDE: Handler<Decide, Decided> = Handler::new("Agents", "resolveApproval")
    .never_park()
    .keep_for(Duration::from_hours(1))
    .forget_journal();
/// Is sent each approval of a task, once, when it can be decided. The Telegram bot binds it.
pub const OPENED: Handler<Item, ()> = Handler::new("Inbox", "opened").private();

/// An approval, and whose it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    /// What the person is asked. A task's question ends with the whole draft, and it has no calls.
    /// Its id is short and ASCII, and is not an awakeable's.
    #[serde(flatten)]
    pub approval: Approval,
    /// Its owner, if that is an agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_id: Option<String>,
    /// Its owner's name, if that is a task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
}

impl Item {
    /// One of an agent's.
    pub fn of_agent(agent_id: impl Into<String>, approval: Approval) -> Self {
        Self { approval, agent_id: Some(agent_id.into()), task: None }
    }

    /// Its owner, as a person reads it: an agent's id, or `task NAME`.
    pub fn owner(&self) -> String {
        let task = self.task.as_ref().map(|name| format!("task {name}"));
        task.or(self.agent_id.clone()).unwrap_or_default()
    }
}

/// The input of [`DECIDE`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Decide {
    /// Which one, and yes or no.
    #[serde(flatten)]
    pub resolve: ResolveApproval,
    /// The agent that owns it, or one above that. It spares a search of the inbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_id: Option<String>,
    /// Who decides. A task keeps it with the outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

/// The result of [`DECIDE`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decided {
    /// Whether it was waiting, so that this decision counts.
    pub accepted: bool,
    /// What holds. If this decision came too late it is known only for a task's, for 30 days.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standing: Option<Standing>,
}

/// What became of an approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the names say it")]
pub enum Standing {
    Approved,
    Rejected,
    Expired,
}

impl From<Resolution> for Standing {
    fn from(resolution: Resolution) -> Self {
        match resolution {
            Resolution::Approved => Self::Approved,
            Resolution::Rejected => Self::Rejected,
        }
    }
}

pub(crate) fn bind(app: App<Shared>) -> App<Shared> {
    app.bind(INBOX, inbox).bind(DECIDE, decide)
}

async fn inbox(ctx: Context, _: Shared, (): ()) -> Result<Vec<Item>> {
    let (agents, tasks) = futures::try_join!(of_agents(&ctx), gate::waiting(&ctx))?;
    Ok([agents, tasks].concat())
}

async fn of_agents(ctx: &Context) -> Result<Vec<Item>> {
    let query =
        ListAgents { status: Some(Activity::Waiting), limit: MAX_LIMIT, ..ListAgents::default() };
    let owners = first_ids(ctx, &query).await?;
    let lists = try_join_all(owners.iter().map(|id| ctx.call(APPROVALS.key(id), &()))).await?;
    let own = owners.iter().zip(lists).flat_map(|(owner, list)| {
        let own = list.into_iter().filter(|it| it.agent_id.is_none());
        own.map(move |it| Item::of_agent(owner, it.approval))
    });
    Ok(own.collect())
}

async fn decide(ctx: Context, _: Shared, decide: Decide) -> Result<Decided> {
    let Decide { resolve, agent_id, by } = decide;
    if gate::owns(&resolve.approval_id) {
        return gate::decide(&ctx, resolve, by).await;
    }
    let owner = match agent_id {
        Some(owner) => Some(owner),
        None => {
            let mut waiting = of_agents(&ctx).await?.into_iter();
            waiting.find(|it| it.approval.id == resolve.approval_id).and_then(|it| it.agent_id)
        }
    };
    let Some(owner) = owner else { return Ok(Decided::default()) };
    let accepted = ctx.call(AGENT.resolve_approval.key(owner), &resolve).await?;
    Ok(Decided { accepted, standing: accepted.then_some(resolve.decision.into()) })
}
